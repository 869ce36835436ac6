import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from finetune import FineTuneJob
from tests.client.test_commands import finetune
from tests.samples import sample_rows, write_csv, write_json_lines

ROWS = sample_rows(60)


def init(data, *options):
    done = finetune("init", data, data.parent / "job.yaml", *options)
    assert done.exit_code == 0, done.stderr
    return FineTuneJob.from_file(data.parent / "job.yaml").spec


@pytest.mark.parametrize(
    ("name", "header", "line", "columns"),
    [
        ("a.csv", "id,Message,Topic\n", "{number},{text},{label}\n", {"text": "Message", "label": "Topic"}),
        (
            "a.csv",
            "\ufeffExport of May;\r\n\r\ny;1e3\r\n",
            "{label};{text}, really\r\n",
            {"text": "1e3", "label": "y"},
        ),
        ("a.tsv", "", "src\t{label}\t\t{text}\n", {"text": 4, "label": 2}),
        (
            "a.jsonl",
            "",
            '{{"intent": "{label}", "utterance": "{text}"}}\n',
            {"text": "utterance", "label": "intent"},
        ),
    ],
)
def test_it_names_the_columns_so_that_check_reads_every_row(workspace, name, header, line, columns):
    lines = (line.format(number=number, text=text, label=label) for number, (text, label) in enumerate(ROWS))
    (workspace / name).write_text(header + "".join(lines), newline="")

    spec = init(workspace / name, "--model", workspace / "model")

    assert (spec.task, spec.data.columns.to_json()) == ("text-classification", columns)
    found = json.loads(finetune("check", workspace / "job.yaml", "--json").stdout)
    assert (sum(found["rows"].values()), set(found["labels"])) == (60, {"fruit", "tool", "bird"})


@pytest.mark.parametrize(
    ("data", "task", "validation"),
    [
        ("train.jsonl", "sft", "dev"),
        ("train.txt", "causal-lm", "dev"),
        ("train-images", "image-classification", None),
        ("train-tags.csv", "multi-label-classification", None),
    ],
)
def test_it_tells_the_task(workspace, data, task, validation):
    spec = init(workspace / data)
    assert (spec.task, spec.data.train) == (task, data)
    assert spec.data.validation == (validation and data.replace("train", validation))


def test_a_folder_gives_both_splits_and_the_jobs_name(tmp_path):
    (tmp_path / "My Maths").mkdir()
    for split in ("train", "test"):
        write_json_lines(tmp_path / f"My Maths/{split}.jsonl", [{"question": "1+1", "answer": "2"}])

    spec = init(tmp_path / "My Maths")

    assert (spec.data.train, spec.data.validation) == ("My Maths/train.jsonl", "My Maths/test.jsonl")
    assert spec.data.columns.to_json() == {"prompt": "question", "completion": "answer"}
    assert FineTuneJob.from_file(tmp_path / "job.yaml").name == "my-maths"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("absent.csv", None),
        ("a.csv", b""),
        ("a.csv", b"t,l\n\xe9,a"),
        ("a.csv.gz", b"no"),
        ("a.json", b"[1]"),
        ("a.pdf", b""),
    ],
)
def test_data_that_it_cannot_read_gives_one_line(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    done = finetune("init", tmp_path / name, tmp_path / "job.yaml")
    assert (done.exit_code, done.stderr.count("\n"), (tmp_path / "job.yaml").exists()) == (2, 1, False)


def test_an_empty_file_is_called_that(tmp_path):
    (tmp_path / "a.csv").write_text(",\n")
    assert "a.csv: there are no rows" in finetune("init", tmp_path / "a.csv", tmp_path / "job.yaml").stderr


def test_it_overwrites_nothing(tmp_path):
    write_csv(tmp_path / "a.csv", ROWS)
    (tmp_path / "job.yaml").write_text("mine")
    assert finetune("init", tmp_path / "a.csv", tmp_path / "job.yaml").exit_code == 2
    assert (tmp_path / "job.yaml").read_text() == "mine"


def test_it_reads_what_check_reads(workspace):
    text = "".join(f"{text} café;{label}\n" for text, label in [("Text", "Label"), *ROWS])
    (data := workspace / "a.csv.gz").write_bytes(gzip.compress(text.encode("windows-1252")))

    assert "Set --encoding" in finetune("init", data, workspace / "job.yaml").stderr
    init(data, "--encoding", "windows-1252", "--model", workspace / "model")

    found = json.loads(finetune("check", workspace / "job.yaml", "--json").stdout)
    assert sum(found["rows"].values()) == 60


@pytest.mark.parametrize(
    ("header", "row", "task", "columns"),
    [
        (
            None,
            lambda n, text, _: (f"{text} a b", f"{text} c d", n % 20 / 4),
            "text-regression",
            {"text": 1, "textPair": 2, "label": 3},
        ),
        (
            ("id", "review", "helpfulness"),
            lambda n, text, _: (n, text, {3: "n/a", 7: "", 11: "NaN"}.get(n, n % 20 / 4)),
            "text-regression",
            {"text": "review", "label": "helpfulness"},
        ),
        (
            None,
            lambda n, text, _: (text, f"{n % 5},{n % 3 + 5}" if n % 6 == 0 else n % 8, f"id{n}"),
            "multi-label-classification",
            {"text": 1, "labels": 2},
        ),
        (
            ("id", "comment", "rude", "spam"),
            lambda n, text, _: (n, text, n % 2, int(n % 3 == 0)),
            "multi-label-classification",
            {"text": "comment", "labels": ["rude", "spam"]},
        ),
        (
            ("id", "comment", "topic"),
            lambda n, text, label: (n, text, f"{label}, other" if label == "tool" else label),
            "text-classification",
            {"text": "comment", "label": "topic"},
        ),
        (
            ("", "review", "sentiment", "price", "verified", "edited"),
            lambda n, text, label: (n, text, label, n + 0.5, n % 2, n % 3 == 0),
            "text-classification",
            {"text": "review", "label": "sentiment"},
        ),
        (
            ("hypothesis", "label"),
            lambda n, text, label: (text, label),
            "text-classification",
            {"text": "hypothesis", "label": "label"},
        ),
        (
            ("text", "label", "is_duplicate", "is_verified"),
            lambda n, text, label: (text, label, n % 2, 1),
            "text-classification",
            {"text": "text", "label": "label"},
        ),
    ],
)
def test_it_tells_numbers_and_sets_of_labels_from_classes(tmp_path, header, row, task, columns):
    write_csv(tmp_path / "a.csv", [row(n, *each) for n, each in enumerate(ROWS)], header)
    spec = init(tmp_path / "a.csv")
    assert (spec.task, spec.data.columns.to_json()) == (task, columns)


def test_it_finds_embedded_images_beside_types_that_no_task_reads(tmp_path):
    ids = pa.array([bytes([200 + n] * 16) for n in range(4)], pa.uuid())
    table = pa.table({"id": ids, "img": [{"bytes": b"\x89PNG"}] * 4, "fine": [1, 2, 1, 2]})
    pq.write_table(table, tmp_path / "a.parquet")
    spec = init(tmp_path / "a.parquet", "--task", "image-classification")
    assert spec.data.columns.to_json() == {"image": "img", "label": "fine"}


def test_it_passes_over_a_readme_in_a_folder(tmp_path):
    (tmp_path / "books").mkdir()
    for name in ("README.md", "a.txt"):
        (tmp_path / "books" / name).write_text("Some words.")
    assert init(tmp_path / "books").task == "causal-lm"
