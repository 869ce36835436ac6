import bz2
import gzip
import io
import json
import os
import tempfile
import tracemalloc
import zipfile
from functools import partial
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from finetune_api.reasons import JobError
from finetune_api.spec import Data
from finetune_api.tasks import CAUSAL_LM, TEXT_CLASSIFICATION
from finetune_runtime.data.file import MAX_ROW_LENGTH
from finetune_runtime.data.rows import SkipStats, is_data, read_rows
from finetune_runtime.data.schema import Schema
from finetune_runtime.data.sources import Source
from finetune_runtime.storage import storage_path
from tests.samples import write_csv

NAMED = {"text": "text", "label": "label"}
NUMBERED = {"text": 1, "label": 2}
ROWS = [("Hello, world", "no"), ("NA", "007"), ("#1 fan's café", "null")]
CLEAN = 'text,label\n"Hello, world",no\nNA,007\n#1 fan\'s café,null\n'


AS_OBJECTS = [{"text": text, "label": label} for text, label in ROWS]


@pytest.fixture
def read(tmp_path):
    def read(content, name="rows.csv", wanted=NAMED, **settings):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return pairs(tmp_path / name, wanted, **settings)

    return read


def pairs(path, wanted=NAMED, skips=None, **settings):
    schema = Schema(TEXT_CLASSIFICATION, Data(train="rows", columns=wanted, **settings))
    return [(row["text"], row["label"]) for row in rows_in(path, schema, skips)]


def rows_in(path, schema, skips=None):
    scratch = Path(tempfile.mkdtemp(dir=next(each for each in path.parents if each.is_dir()), prefix="."))
    source = Source("train", "spec.data.train", storage_path(path), partial(is_data, schema), scratch)
    return list(read_rows(source, schema, skips or SkipStats()))


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def archive(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, text in files.items():
            zipped.writestr(name, text)
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (CLEAN, "rows.csv"),
        (CLEAN, "rows [final]*.CSV"),
        ("\ufeff" + CLEAN, "rows.csv"),
        (CLEAN.replace("\n", "\r\n"), "rows.csv"),
        (CLEAN.replace("\n", "\r"), "rows.csv"),
        (CLEAN.rstrip(), "rows.csv"),
        (CLEAN.replace("\n", "\r\n", 1), "rows.csv"),
        ('label, text\nno, "Hello, world"\n007, NA\nnull, #1 fan\'s café', "rows.csv"),
        (CLEAN.replace("\n", "\n\n,\n"), "rows.csv"),
        (CLEAN.replace("\n", ",,\n"), "rows.csv"),
        ("Tickets, March\n\n" + CLEAN, "rows.csv"),
        (CLEAN.replace("text,label", " Text , LABEL"), "rows.csv"),
        ("text;label\nHello, world;no\nNA;007\n#1 fan's café;null\n", "rows.csv"),
        ("id\tlabel\ttext\n1\tno\tHello, world\n2\t007\tNA\n3\tnull\t#1 fan's café\n", "rows.tsv"),
        ("\ufeff" + "\r\n\r\n".join(json.dumps({"text": t, "label": c}) for t, c in ROWS), "rows.jsonl"),
        (json.dumps(AS_OBJECTS, indent=2), "rows.json"),
        (json.dumps(AS_OBJECTS), "rows.jsonl"),
        ("\n".join(map(json.dumps, AS_OBJECTS)), "rows.json"),
        (gzip.compress(CLEAN.encode()), "rows.csv.gz"),
        (CLEAN.encode(), "unpacked-by-a-bucket.csv.gz"),
        (bz2.compress(CLEAN.encode()), "rows.csv.bz2"),
        (pa.compress(CLEAN.encode(), "zstd", asbytes=True), "rows.CSV.zst"),
        (archive({"rows/a.csv": CLEAN, "__MACOSX/rows/._a.csv": "\0"}), "rows.zip"),
        (
            workbook(
                notes=[["Hello"]],
                rows=[["Tickets"], [], [None, "Text", "label "], *([None, *row] for row in ROWS)],
            ),
            "rows.xlsx",
        ),
    ],
    ids=range(24),
)
def test_files_as_people_save_them(read, content, name):
    assert read(content, name) == ROWS


@pytest.mark.parametrize("encoding", ["windows-1252", "utf-16"])
def test_another_encoding_is_refused_until_it_is_named(read, encoding):
    with pytest.raises(JobError, match=r"is not utf-8 near .* Set spec\.data\.encoding"):
        read(CLEAN.encode(encoding))
    assert read(CLEAN.encode(encoding), encoding=encoding) == ROWS


def test_of_two_sheets_one_must_be_chosen(read):
    content = workbook(a=[["text", "label"], [1.5, 7]], b=[["text", "label"], ["x", True]])
    with pytest.raises(JobError, match=r"Set spec\.data\.sheet"):
        read(content, "rows.xlsx")
    assert read(content, "rows.xlsx", sheet="a") == [("1.5", "7")]
    assert read(content, "rows.xlsx", sheet="b") == [("x", "TRUE")]


def test_folders_and_patterns_are_read_in_order_and_other_files_counted(tmp_path):
    folder = tmp_path / "rows [1]"
    (folder / "more/.ipynb_checkpoints").mkdir(parents=True)
    for name, rows in (("b.csv", ROWS[1:2]), ("a.csv", ROWS[:1]), ("more/c.csv", ROWS[2:])):
        write_csv(folder / name, rows)
    write_csv(folder / "more/.ipynb_checkpoints/c.csv", ROWS)
    (folder / "notes.md").touch()
    skips = SkipStats()

    assert pairs(folder, skips=skips) == pairs(folder / "**/*.csv") == ROWS
    assert skips.files == [f"{folder}/notes.md"]
    assert pairs(folder / "*.csv") == ROWS[:2]


def test_running_text_keeps_its_lines_and_empty_documents_are_counted(tmp_path):
    text = " = Title = \n \nOne line\x85 of many.\n" * 5000
    (tmp_path / "a.txt").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    (tmp_path / "b.jsonl").write_text('{"text": " "}\n{"text": "last"}\n{"text": null}')
    skips = SkipStats()

    rows = rows_in(tmp_path, Schema(CAUSAL_LM, Data(train=".")), skips)

    assert len(rows) == 3
    assert "".join(row["text"] for row in rows) == text + "last"
    assert skips.empty_rows == 2


def test_a_hub_data_sets_class_numbers_become_its_names(tmp_path):
    features = json.dumps({"info": {"features": {"label": {"names": ["neg", "pos"], "_type": "ClassLabel"}}}})
    table = pa.table({"text": ["a", "b", "c"], "label": [1, 0, -1]}, metadata={"huggingface": features})
    pq.write_table(table[:2], tmp_path / "rows.parquet")
    assert pairs(tmp_path / "rows.parquet") == [("a", "pos"), ("b", "neg")]
    pq.write_table(table, tmp_path / "rows.parquet")
    skips = SkipStats()
    assert pairs(tmp_path / "rows.parquet", skips=skips) == [("a", "pos"), ("b", "neg")]
    assert skips.unlabelled_rows == 1


def test_a_stray_cell_far_out_costs_no_memory_and_is_named(tmp_path):
    book = openpyxl.Workbook()
    for row in (("text", "label"), *ROWS):
        book.active.append(row)
    book.active["XFD5000"], book.active["D3"] = " ", "see above"
    book.save(tmp_path / "rows.xlsx")
    skips = SkipStats()

    tracemalloc.start()
    found, peak = pairs(tmp_path / "rows.xlsx", skips=skips), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert (found, list(skips.columns)) == (ROWS, ["unnamed column 4"])
    assert peak < 20e6


def test_an_address_may_go_into_an_archive_and_only_data_is_unpacked(tmp_path):
    files = {"all/train/a.csv": CLEAN, "all/train/big.bin": "0" * 1000, "all/train2/b.csv": CLEAN}
    (tmp_path / "rows.zip").write_bytes(archive(files))
    skips = SkipStats()

    assert pairs(tmp_path / "rows.zip/all/train", skips=skips) == ROWS
    assert skips.files == [f"{tmp_path}/rows.zip/all/train/big.bin"]
    assert not list(tmp_path.rglob("*.bin"))
    with pytest.raises(JobError, match="there is no file at all/test in it"):
        pairs(tmp_path / "rows.zip/all/test")


def test_an_archive_that_would_fill_the_disk_is_refused(read, monkeypatch):
    monkeypatch.setattr("finetune_runtime.data.archives.ALWAYS_UNPACKED_BYTES", 1000)
    with pytest.raises(JobError, match="over 200 times its size"):
        read(archive({"a.csv": CLEAN + "\n" * 10**6}), "rows.zip")


def test_a_pipe_is_refused_by_name_and_passed_over_in_a_folder(tmp_path):
    write_csv(tmp_path / "a.csv", ROWS)
    os.mkfifo(tmp_path / "b.csv")
    assert pairs(tmp_path) == ROWS
    with pytest.raises(JobError, match="is a pipe or a device"):
        pairs(tmp_path / "b.csv")


def test_quotes_in_a_tsv(read):
    assert read('text\tlabel\n"open\ta\nshut"\tb\n', "rows.tsv") == [('"open', "a"), ('shut"', "b")]
    assert read('text\tlabel\n"Hi" he said\ta\n"open\tb\n', "bare.tsv") == [
        ('"Hi" he said', "a"),
        ('"open', "b"),
    ]
    assert read('text\tlabel\n"say ""hi"""\ta\n', "quoted.tsv") == [('say "hi"', "a")]


def test_apostrophes_are_not_quotes(read):
    assert read("text,label\n'tis,a\nthe dogs',b\n") == [("'tis", "a"), ("the dogs'", "b")]


def test_commas_in_the_texts_of_a_file_with_another_separator(read):
    assert read("text;label\na, b, c, d;x\ne, f, g;y\n") == [("a, b, c, d", "x"), ("e, f, g", "y")]
    assert read("a, b, c\tx\ne, f, g\ty\n", "rows.tsv", NUMBERED) == [("a, b, c", "x"), ("e, f, g", "y")]


def test_numbers_and_booleans_are_read_as_written(read, tmp_path):
    assert read('{"text": 1.50, "label": 1}\n{"text": "a", "label": true}', "rows.jsonl") == [
        ("1.50", "1"),
        ("a", "true"),
    ]
    pq.write_table(
        pa.table({"text": ["a", "b"], "label": [1.0, 0.0], "other": [[1], [2]]}), tmp_path / "rows.parquet"
    )
    assert pairs(tmp_path / "rows.parquet") == [("a", "1"), ("b", "0")]


cells = st.text("ab ,;\t|\"'#\\\né\x85", min_size=1, max_size=12).filter(str.strip)


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=8))
def test_whatever_a_csv_writer_writes_is_read_back(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    write_csv(path, rows)
    assert [(a.lstrip(" "), b.lstrip(" ")) for a, b in pairs(path)] == [
        (a.lstrip(" "), b.lstrip(" ")) for a, b in rows
    ]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "rows.csv", "there are no rows"),
        ("text,label\na,b\nc, d,e\n", "rows.csv", "row 3: there are more than 2 cells"),
        ("text,label\na,b\nc\n", "rows.csv", "row 3: column 'label' is empty"),
        ("text,label\n ,b\n", "rows.csv", "row 2: column 'text' is empty"),
        ('text,label\n"open,b\nc,d\n', "rows.csv", "row 2: a quote is never closed"),
        ("text,label\na,b\ntext,label\n", "rows.csv", "row 3: the header stands here again"),
        ("text,label,label\na,b,c\n", "rows.csv", "2 columns are named 'label'"),
        ("a,b\nc,d\n", "rows.csv", "or to a number if the file has no header"),
        (
            '{"text": "a", "label": "b"}\n{"text": "a"',
            "rows.jsonl",
            "row 2: each line should be one whole JSON",
        ),
        ('[{"text": "a", "label": "b"},]', "rows.json", "not one valid JSON array"),
        ('[["a", "b"]]', "rows.json", "row 1: should be a JSON object"),
        (gzip.compress(CLEAN.encode() + b"a,b\n" * 9999)[:-20], "rows.csv.gz", "is damaged"),
        (pa.compress(CLEAN.encode(), "zstd", asbytes=True)[:-5], "rows.csv.zst", "is damaged"),
        (CLEAN, "rows.xlsx", "not a readable workbook"),
        (CLEAN, "rows.zip", "not a readable zip"),
        ("{" + " " * MAX_ROW_LENGTH, "rows.jsonl", "line 1 is over 10,000,000 characters"),
        ('{"text": "a", "label": "b"}\n{"text": "a"}', "rows.jsonl", "row 2: there is no column 'label'"),
        ('{"text": "a", "label": ["b"]}', "rows.jsonl", "one text or number"),
        ('{"text": "a", "label": NaN}', "rows.jsonl", "column 'label' is empty"),
        ("text,label\n", "rows.parquet", "not a readable Parquet file"),
        ("text,label\n", "rows.txt", "should end in one of"),
        ("label,text,,\na,b,,\nc,d, e,\n", "rows.csv", "row 3: there are more than 2 cells"),
        ('{"text": "a", "label": "b", "c": ' + "[" * 99 + "]" * 99 + "}", "rows.jsonl", "over 64 deep"),
        (archive({"a.csv": CLEAN}).replace(b"a.csv+", b"a.csv\xff"), "rows.zip", "not a readable zip"),
    ],
    ids=range(24),
)
def test_what_cannot_be_read_for_sure_is_refused(read, content, name, message):
    with pytest.raises(JobError, match=message):
        read(content, name)
