import csv
import json

import pytest
import transformers
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import mean_absolute_error, root_mean_squared_error

from finetune import predict
from finetune_api.reasons import JobError
from tests.engine.runs import config_for, history_in, train
from tests.samples import write_csv
from tests.tasks.prepared import Prepared

TASK = "text-regression"


def labels_read(workspace, cells):
    write_csv(workspace / "train-prices.csv", [("a plum", cell) for cell in cells])
    return Prepared(workspace, TASK).rows()["label"].to_pylist()


@pytest.mark.parametrize("model", ["./model", "./llama"])
def test_the_export_predicts_large_numbers_in_their_own_units_with_the_reported_metrics(workspace, model):
    training = {"precision": "fp32", "epochs": 20}
    result, events = train(config_for(workspace, task=TASK, model={"name": model}, training=training))

    texts, true = zip(*list(csv.reader((workspace / "dev-prices.csv").open()))[1:], strict=True)
    true, predicted = list(map(float, true)), [each["value"] for each in predict(workspace / "run", texts)]
    expected = {
        "rmse": root_mean_squared_error(true, predicted),
        "mae": mean_absolute_error(true, predicted),
        "pearson": pearsonr(true, predicted).statistic,
        "spearman": spearmanr(true, predicted).statistic,
    }
    assert {name: result.best.metrics[name] for name in expected} == pytest.approx(expected, rel=1e-3)
    assert expected["rmse"] < 20_000  # the mean alone is off by 29,000
    errors = [point.validation["rmse"] for point in history_in(events) if point.validation]
    assert result.best.metrics["rmse"] == min(errors)
    assert json.loads((workspace / "run/findings.json").read_text())["mistakes"][0]["text"]


def test_an_export_that_is_trained_further_begins_with_its_own_answers(workspace):
    first, _ = train(config_for(workspace, task=TASK, training={"precision": "fp32"}))
    still = {"precision": "fp32", "maxSteps": 1, "learningRate": 1e-12}
    second, _ = train(
        config_for(workspace, "again", task=TASK, model={"name": "./run/model"}, training=still)
    )

    assert second.best.metrics == pytest.approx(first.best.metrics, rel=1e-4)
    assert (
        transformers.pipeline("text-classification", model=str(workspace / "again/model"))("owl")[0]["score"]
        > 1
    )


def test_numbers_are_read_as_people_write_them(workspace):
    cells = [" 3 ", "3,5", "0,125", "\N{MINUS SIGN}2.50", "1E3", ".5"]
    assert labels_read(workspace, cells) == [3, 3.5, 0.125, -2.5, 1000, 0.5]


@pytest.mark.parametrize("cell", ["1,000", "nan", "inf", "1e999", "1_000", "5%", "high", "1.000,5", "3 4"])
def test_what_is_no_plain_number_is_refused_with_its_row(workspace, cell):
    with pytest.raises(JobError, match="row 3: the label"):
        labels_read(workspace, ["1", cell])


def test_one_number_in_every_row_is_refused(workspace):
    with pytest.raises(JobError, match=r"every row has the label 0\.1,"):
        labels_read(workspace, ["0.1"] * 9)


def test_a_dot_that_may_stand_between_thousands_is_refused_beside_decimal_commas(workspace):
    assert labels_read(workspace, ["1.234", "2"]) == [1.234, 2]
    with pytest.raises(JobError, match=r"row 2: .* the dot in '250\.000'"):
        labels_read(workspace, ["250.000", "12,5"])
