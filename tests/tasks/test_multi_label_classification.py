import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from finetune import predict
from finetune_api.job import parse_job
from finetune_api.reasons import JobError
from tests.engine.runs import config_for, train
from tests.samples import manifest, write_csv, write_json_lines
from tests.tasks.prepared import Prepared

TASK = "multi-label-classification"
SETS = [["a", "b c"], ["b c"], [], ["a"]]


def sets_read(workspace, file, **data):
    job = Prepared(workspace, TASK, data={"train": file, "validation": file} | data)
    assert sum(job.dataset.labels.values()) == sum(map(len, job.rows()["labels"].to_pylist()))
    return [[job.task.labels[number] for number in row] for row in job.rows()["labels"].to_pylist()]


def cells_read(workspace, cells):
    write_csv(workspace / "a.csv", [("a plum", cell) for cell in cells], ("text", "labels"))
    return sets_read(workspace, "a.csv")


@pytest.mark.parametrize(
    "cells",
    [
        ["a,b c", "b c", "", "a"],
        ["b c | a", "b c|", " ", "a|a"],
        ["a; b c", "b c", "", "a"],
        ['["a", "b c"]', '["b c"]', "[]", '["a"]'],
        ["['a', 'b c']", "['b c']", "[]", "['a']"],
        ["['a' 'b c']", "['b c']", "[]", "['a']"],
        ["('a', 'b c')", "('b c',)", "()", "[np.str_('a')]"],
        ["[a, b c]", "[b c]", "[]", "[a]"],
    ],
)
def test_a_cell_may_list_its_labels_in_any_usual_way(workspace, cells):
    assert cells_read(workspace, cells) == SETS


def test_with_bars_between_them_labels_may_hold_commas(workspace):
    assert cells_read(workspace, ["a, b|c", "a, b"]) == [["a, b", "c"], ["a, b"]]


@pytest.mark.parametrize("cells", [["8,20", "8"], ["[ 8 20]", "[8]"], ["[8, 20]", "8"]])
def test_numbers_are_labels_too(workspace, cells):
    assert cells_read(workspace, cells) == [["8", "20"], ["8"]]


@pytest.mark.parametrize(
    "cells",
    [
        ["[0, 1, 1]", "[1.0, 0, 0]", "[0, 0, 0]"],
        ["[0. 1. 1.]", "[1. 0. 0.]", ""],
        ["[False  True  True]", "[true, false, false]", "[]"],
        ["[np.int64(0), np.int64(1), np.int64(1)]", "(1, 0, 0)", "0,0,0"],
    ],
)
def test_vectors_of_0_and_1_mark_classes_by_their_positions(workspace, cells):
    assert cells_read(workspace, cells) == [["1", "2"], ["0"], []]


def test_lists_in_json_and_parquet_with_a_data_sets_names(workspace):
    write_json_lines(workspace / "a.jsonl", [{"text": "a plum", "labels": labels} for labels in SETS])
    described = {"info": {"features": {"labels": {"feature": {"names": ["b c", "a"]}, "_type": "List"}}}}
    table = pa.table({"text": ["a plum"] * 4, "labels": [[1, 0], [0], [], [1]]})
    pq.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps(described)}), workspace / "a.parquet"
    )

    assert sets_read(workspace, "a.jsonl") == sets_read(workspace, "a.parquet") == SETS


def test_a_column_for_each_label(workspace):
    rows = [("a plum", *marks) for marks in [(1, "TRUE"), (0, "1.0"), ("", "no"), ("x", 0)]]
    write_csv(workspace / "a.csv", rows, ("text", "A", "b c"))
    assert sets_read(workspace, "a.csv", columns={"labels": ["a", "b c"]}) == SETS

    write_csv(workspace / "a.csv", [*rows, ("a fig", -1, 0)], ("text", "a", "b c"))
    with pytest.raises(JobError, match="row 6: column 'a' should hold 0 or 1, not '-1'"):
        sets_read(workspace, "a.csv", columns={"labels": ["a", "b c"]})
    with pytest.raises(JobError, match="to one of these, or to a list of them"):
        sets_read(workspace, "a.csv")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["a|b", "a", "B"], "the label 'B' is spelt 'b'"),
        (["[0, 1, 0]", "[1, 0, 0]", "[0, 1]"], "row 4: the labels should be 3 marks"),
        (["[0.0, 0.5]", "[1, 0]"], "row 2: the labels should be 2 marks that are each 0 or 1"),
        (["a,b"] * 40 + ["R&amp;D,a"], "row 42: 'R&amp;D,a' has ';', but far more cells have ','"),
        (["", "[]"], "no row has a label"),
        (["a", '[{"name": "a"}]'], "row 3: the labels should be a plain list"),
    ],
)
def test_doubtful_labels_are_refused(workspace, cells, message):
    with pytest.raises(JobError, match=message):
        cells_read(workspace, cells)


@pytest.mark.parametrize(
    ("task", "labels", "message"),
    [
        ("text-classification", "tags", "data.columns.labels is only for multi-label"),
        (TASK, ["a", 2], "every column by name, or every column by number"),
        (TASK, ["a"], r"^spec\.data\.columns\.labels: .*at least 2 items"),
    ],
)
def test_the_field_that_the_api_server_cannot_check_is_checked_here(task, labels, message):
    with pytest.raises(JobError, match=message):
        parse_job(manifest(task=task, data={"columns": {"labels": labels}}))


@pytest.mark.parametrize("lora", [None, {}])
def test_a_new_head_s_bias_starts_at_each_class_s_share_of_the_rows(workspace, lora):
    cells = ["common|rare", *["common"] * 7, "", ""] * 10
    write_csv(workspace / "a.csv", [("a plum", cell) for cell in cells], ("text", "labels"))
    data, training = {"train": "a.csv", "validation": "a.csv"}, {"maxSteps": 1, "learningRate": 1e-9}
    train(config_for(workspace, task=TASK, data=data, training=training, model={"lora": lora}))

    model = transformers.AutoModelForSequenceClassification.from_pretrained(workspace / "run/model")
    shares = dict(zip(model.config.id2label.values(), model.classifier.bias.sigmoid().tolist(), strict=True))
    assert shares == pytest.approx({"common": 0.8, "rare": 0.1}, abs=0.005)


def test_the_reported_metrics_are_scikit_learns_of_what_the_export_predicts(workspace):
    result, _ = train(config_for(workspace, task=TASK, training={"precision": "fp32", "epochs": 20}))

    texts, cells = zip(*list(csv.reader((workspace / "dev-tags.csv").open()))[1:], strict=True)
    pipeline = transformers.pipeline("text-classification", model=str(workspace / "run/model"), top_k=None)
    predicted = [[each["label"] for each in row if each["score"] > 0.5] for row in pipeline(list(texts))]
    binarizer = MultiLabelBinarizer().fit(true := [cell.split("|") for cell in cells])
    marks = binarizer.transform(true), binarizer.transform(predicted)

    assert result.best.metrics["f1"] == pytest.approx(f1_score(*marks, average="macro"))
    assert result.best.metrics["f1_micro"] == pytest.approx(f1_score(*marks, average="micro"))
    assert result.best.metrics["f1_micro"] > 0.7
    assert set(predicted[0]) <= predict(workspace / "run", [texts[0]])[0]["labels"].keys()
