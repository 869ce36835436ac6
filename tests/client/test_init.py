import gzip
import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from finetune import FineTuneJob
from tests.client.test_commands import finetune
from tests.data.test_tables import workbook
from tests.samples import chat, sample_rows, write_csv, write_images, write_json_lines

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
        ("train-images", "image-classification", "dev"),
        ("train-tags.csv", "multi-label-classification", "dev"),
    ],
)
def test_it_tells_the_task(workspace, data, task, validation):
    spec = init(workspace / data)
    assert (spec.task, spec.data.train) == (task, data)
    assert spec.data.validation == (validation and data.replace("train", validation))


def test_a_folder_gives_both_splits_and_the_jobs_name(tmp_path):
    (tmp_path / "My Maths").mkdir()
    for split in ("train", "test", "val"):
        write_json_lines(tmp_path / f"My Maths/{split}.jsonl", [{"question": "1+1", "answer": "2"}])

    spec = init(tmp_path / "My Maths")

    assert (spec.data.train, spec.data.validation) == ("My Maths/train.jsonl", "My Maths/val.jsonl")
    assert spec.data.columns.to_json() == {"prompt": "question", "completion": "answer"}
    assert FineTuneJob.from_file(tmp_path / "job.yaml").name == "my-maths"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("absent.csv", None),
        ("a.csv", b""),
        ("a.csv", b"t,l\n\xe9,a"),
        ("a.csv.gz", b"\x1f\x8bno"),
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


def said(data, *options):
    done = finetune("init", data, data.parent / "job.yaml", *options)
    return done.exit_code, done.stderr


def test_it_never_validates_on_test_data_and_says_what_it_left_out(tmp_path):
    for split in ("train", "test"):
        write_csv(
            tmp_path / f"{split}.csv", [(n, *row) for n, row in enumerate(ROWS)], ("id", "text", "label")
        )

    _, remarks = said(tmp_path / "train.csv")

    assert FineTuneJob.from_file(tmp_path / "job.yaml").spec.data.validation is None
    assert "test.csv: test data must not choose" in remarks
    assert "Left out the columns: id." in remarks


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("names", [("Train", "Valid", "TEST"), ("seg_train", "seg_val", "seg_test")])
def test_split_folders_are_found_in_any_case_and_in_an_archive(workspace, names, zipped):
    for name, count in zip(names, (8, 6, 4), strict=True):
        write_images(workspace / "all/photos" / name, count)
    data = workspace / "all"
    if zipped:
        data = workspace / shutil.make_archive(data, "zip", data)

    init(data, "--model", workspace / "resnet")

    found = json.loads(finetune("check", workspace / "job.yaml", "--json").stdout)
    assert found["rows"] == {"train": 8, "validation": 6}
    whole = finetune("check", workspace / "job.yaml", "--set", f"data.train={data.name}").stderr
    assert (
        f"holds several splits. Set spec.data.train to one of them, such as {data}/photos/{names[0]}."
        in whole
    )


def test_a_class_named_train_is_no_split(workspace):
    (workspace / "dev-images/red").rename(workspace / "dev-images/train")
    shutil.copytree(workspace / "dev-images/blue", workspace / "dev-images/test tube")
    init(workspace / "dev-images", "--model", workspace / "resnet")
    found = json.loads(finetune("check", workspace / "job.yaml", "--json").stdout)
    assert list(found["labels"]) == ["blue", "test tube", "train"]


def test_a_splits_shards_become_a_pattern(tmp_path):
    (tmp_path / "data").mkdir()
    for name in ("train-00000-of-00002", "train-00001-of-00002", "validation-00000-of-00001"):
        write_csv(tmp_path / f"data/{name}.csv", ROWS)
    assert init(tmp_path / "data").data.splits == {
        "train": {"data.train": "data/train-*.csv"},
        "validation": {"data.validation": "data/validation-00000-of-00001.csv"},
    }


def test_it_passes_over_a_cover_sheet(tmp_path):
    (tmp_path / "a.xlsx").write_bytes(workbook(cover=[["Exported"], ["today"]], rows=[("a", "b"), *ROWS]))
    assert init(tmp_path / "a.xlsx").data.columns.to_json() == {"text": "a", "label": "b"}


def records(**columns):
    return [{name: cell(n, text) for name, cell in columns.items()} for n, (text, _) in enumerate(ROWS)]


def prose(n, text):
    return f"{text} {n}"


@pytest.mark.parametrize(
    ("rows", "task", "columns", "as_chat"),
    [
        (records(instruction=prose, input=prose, output=prose), "sft", "instruction output input", True),
        (
            records(instruction=prose, context=prose, response=prose, category=lambda n, _: n % 3),
            "sft",
            "instruction response context",
            True,
        ),
        (records(input=prose, output=prose), "sft", "input output", True),
        (
            records(prompt=lambda _, t: f"[INST]{t}[/INST]", completion=prose),
            "sft",
            "prompt completion",
            False,
        ),
        (records(id=prose, talk=lambda _, t: [{"from": "human", "value": t}]), "sft", "talk", False),
        (
            records(prompt=lambda _, t: chat(t), completion=lambda _, t: chat(t, t)[1:]),
            "sft",
            "prompt completion",
            False,
        ),
        (records(prompt=prose, messages=lambda _, t: chat(t, t)), "sft", "messages", False),
        (
            records(question1=prose, question2=prose, same=lambda n, _: n % 2),
            "text-classification",
            "question1 question2 same",
            False,
        ),
        (
            records(sentence1=prose, sentence2=prose, label=lambda n, _: n % 11 / 2),
            "text-regression",
            "sentence1 sentence2 label",
            False,
        ),
        (records(text=prose, score=lambda n, _: n * n % 101), "text-regression", "text score", False),
        (records(text=prose, score=lambda n, _: n % 5), "text-regression", "text score", False),
        (
            records(text=prose, labels=lambda n, _: [n % 4]),
            "multi-label-classification",
            "text labels",
            False,
        ),
    ],
    ids=range(12),
)
def test_it_knows_published_shapes(tmp_path, rows, task, columns, as_chat):
    write_json_lines(tmp_path / "a.jsonl", rows)
    spec = init(tmp_path / "a.jsonl")
    assert (spec.task, spec.data.as_chat) == (task, as_chat)
    assert sorted(spec.data.columns.to_json().values()) == sorted(columns.split())


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (records(prompt=prose, chosen=prose, rejected=prose), "preferences"),
        (records(prompt=prose, completion=prose, label=lambda n, _: n % 2 == 0), "marked as good or bad"),
        (
            records(tokens=lambda _, t: t.split(), ner_tags=lambda _, t: [0] * len(t.split())),
            "tags for each token",
        ),
        (records(anchor=prose, positive=prose), "an embedding model"),
        (records(sentence=prose, path=lambda n, _: f"{n}.wav"), "speech"),
        (records(dialogue=prose, summary=prose, topic=lambda n, _: n % 3), "summaries"),
        (records(one=prose, other=prose), "Say what to learn with --task"),
        (records(id=lambda n, _: n, body=prose), "Say what to learn with --task"),
    ],
    ids=range(8),
)
def test_it_names_a_shape_that_it_has_no_task_for_or_asks(tmp_path, rows, message):
    write_json_lines(tmp_path / "a.jsonl", rows)
    code, answer = said(tmp_path / "a.jsonl")
    assert (code, message in answer, (tmp_path / "job.yaml").exists()) == (2, True, False)
