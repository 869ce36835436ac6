import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from finetune_api.reasons import JobError
from finetune_workloads.data.classes import class_names, numbered
from finetune_workloads.data.tables import read_table
from tests.samples import write_csv

NAMED = {"text": "text", "label": "label"}
NUMBERED = {"text": 1, "label": 2}
ROWS = [("Hello, world", "no"), ("NA", "007"), ("#1 fan's café", "null")]
CLEAN = 'text,label\n"Hello, world",no\nNA,007\n#1 fan\'s café,null\n'


@pytest.fixture
def read(tmp_path):
    def read(content, name="rows.csv", wanted=NAMED):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return pairs(read_table(tmp_path / name, wanted))

    return read


def pairs(table):
    return list(zip(table["text"].to_pylist(), table["label"].to_pylist(), strict=True))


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
    ],
    ids=range(15),
)
def test_files_as_people_save_them(read, content, name):
    assert read(content, name) == ROWS


def test_quotes_in_a_tsv(read):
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
    assert pairs(read_table(tmp_path / "rows.parquet", NAMED)) == [("a", "1"), ("b", "0")]


cells = st.text("ab ,;\t|\"'#\\\né\x85", min_size=1, max_size=12).filter(str.strip)


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=8))
def test_whatever_a_csv_writer_writes_is_read_back(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    write_csv(path, rows)
    assert [(a.lstrip(" "), b.lstrip(" ")) for a, b in pairs(read_table(path, NAMED))] == [
        (a.lstrip(" "), b.lstrip(" ")) for a, b in rows
    ]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "rows.csv", "there are no rows"),
        ("text,label\n", "rows.csv", "there are no rows"),
        ("text,label\na,b\nc, d,e\n", "rows.csv", "row 3: there are more than 2 cells"),
        ("text,label\na,b\nc\n", "rows.csv", "row 3: column 'label' is empty"),
        ("text,label\n ,b\n", "rows.csv", "row 2: column 'text' is empty"),
        ('text,label\n"open,b\nc,d\n', "rows.csv", "row 2: a quote is never closed"),
        (b"text,label\ncaf\xe9,b\n", "rows.csv", "not UTF-8"),
        ("text,label\na,b\n".encode("utf-16"), "rows.csv", "not UTF-8"),
        ("text,label\na,b\ntext,label\n", "rows.csv", "row 3: the header stands here again"),
        ("text,label,label\na,b,c\n", "rows.csv", "2 columns are named 'label'"),
        ("a,b\nc,d\n", "rows.csv", "or to a number if the file has no header"),
        (
            '{"text": "a", "label": "b"}\n{"text": "a"',
            "rows.jsonl",
            "row 2: each line should be one whole JSON",
        ),
        ('[{"text": "a", "label": "b"}]', "rows.jsonl", "row 1: each line should be one whole JSON"),
        ('{"text": "a", "label": "b"}\n{"text": "a"}', "rows.jsonl", "row 2: there is no column 'label'"),
        ('{"text": "a", "label": ["b"]}', "rows.jsonl", "one text or number"),
        ('{"text": "a", "label": NaN}', "rows.jsonl", "column 'label' is empty"),
        ('{"text": "\\ud83d", "label": "b"}', "rows.jsonl", "surrogate"),
        ("text,label\n", "rows.parquet", "not a readable Parquet file"),
        ("text,label\n", "rows.txt", "should end in one of"),
    ],
    ids=range(19),
)
def test_what_cannot_be_read_for_sure_is_refused(read, content, name, message):
    with pytest.raises(JobError, match=message):
        read(content, name)


def labelled(*labels):
    return pa.table({"label": labels, "row": range(1, len(labels) + 1)})


def test_numeric_labels_keep_their_order():
    rows = labelled("10", "2", " 2 ", "-1", "other", "10")
    names = class_names("rows.csv", rows, "label")
    assert names == ["-1", "2", "10", "other"]
    assert numbered("rows.csv", rows, names)["label"].to_pylist() == [2, 1, 1, 0, 3, 2]


@pytest.mark.parametrize(
    ("labels", "column", "message"),
    [
        (["a", "a"], "label", "nothing to learn"),
        (["a", "b", "c"], "label", "no two rows have the same label"),
        (["spam", "ham", "spam", "Spam"], "label", "row 4: the label 'Spam' is spelt 'spam' in row 1"),
        (["spam", "ham", "spam", "spam."], "label", "'spam.' is spelt 'spam'"),
        (["1", "0", "1", "1.0"], "label", "'1.0' is spelt '1'"),
        (["label", "a", "b", "a", "b"], 2, "looks like a header"),
        ([str(n) for n in range(10_001)] * 2, "label", "over the limit of 10,000"),
    ],
    ids=range(7),
)
def test_doubtful_labels_are_refused(labels, column, message):
    with pytest.raises(JobError, match=message):
        class_names("rows.csv", labelled(*labels), column)


def test_two_encodings_of_an_accent_are_one_label():
    assert class_names("rows.csv", labelled("caf\u00e9", "cafe\u0301", "tea"), "label") == [
        "caf\u00e9",
        "tea",
    ]


def test_a_class_that_only_validation_has_is_named():
    with pytest.raises(JobError, match="row 2: the label 'c' is in no training row"):
        numbered("dev.csv", labelled("a", "c"), ["a", "b"])
