"""Runs of earlier releases are found and continued.

`released/` holds a job and the folder that a1a7803 wrote for it until it got SIGTERM at step 51, less the
lines of its log that name a machine's paths. Never write it again with later code.
"""

import json
import shutil
from pathlib import Path

import pytest
from pydantic import create_model

from finetune_api.job import parse_job
from finetune_api.spec import BuiltInSpec, Columns, Custom, Data, Training
from finetune_runtime.driver.script import source as code
from finetune_runtime.run_folder.fingerprint import fingerprint_of
from finetune_runtime.storage import storage_path
from tests.local.command import Run
from tests.samples import manifest

RUN = "runs/released-f1d9a724"
UNINTERRUPTED_LOSS = 0.685697  # what a1a7803 ends with
SOURCES = {"data.train": "abc"}
SWEEP = {
    "grid": {"training.seed": [1, 2]},
    "uniform": {"model.lora.dropout": [0.0, 0.5]},
    "samples": 2,
    "asha": {},
}
HASHES = {
    "2957e386bdec7cd6": {},
    "a252e405d2db3b82": {
        "task": "sft",
        "model": {"lora": {"rank": 4}},
        "data": {"columns": {"messages": "chat"}},
    },
    "e0f331970b781b63": {"sweep": SWEEP},
}


@pytest.mark.parametrize("named", [False, True])
def test_a_stopped_run_is_continued(tmp_path, named):
    home = shutil.copytree(Path(__file__).with_name("released"), tmp_path / "home")
    folder = (home / RUN).rename(tmp_path / "elsewhere") if named else home / RUN

    with Run(home / "job.yaml", folder, named=named) as run:
        run.finish()

    assert (run.result["resumedFromStep"], run.result["steps"]) == (51, 200)
    assert run.result["metrics"]["loss"] == pytest.approx(UNINTERRUPTED_LOSS, abs=1e-4)
    assert list((home / "runs").iterdir()) == ([] if named else [folder])
    points = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    assert [point["step"] for point in points if "loss" in point] == list(range(1, 201))


@pytest.mark.parametrize(("released", "changes"), HASHES.items(), ids=HASHES)
def test_a_job_keeps_its_fingerprint(released, changes):
    assert fingerprint_of(parse_job(manifest(**changes)).spec.built_in(), SOURCES).startswith(released)


def test_a_new_field_counts_only_where_it_is_changed():
    def later(section, **fields):
        return create_model(section.__name__, __base__=section, **fields)

    training, columns = later(Training, smoothing=(float, 0.0)), later(Columns, audio=(str | None, None))
    spec = later(
        BuiltInSpec, training=(training, training()), data=(later(Data, columns=(columns, columns())), ...)
    )

    def hashed(**changes):
        return fingerprint_of(spec.model_validate(manifest(**changes)["spec"]), SOURCES)[:16]

    assert hashed() == hashed(training={"smoothing": 0.0, "optimize": "none"}) == "2957e386bdec7cd6"
    assert len({hashed(), hashed(training={"smoothing": 0.1}), hashed(data={"columns": {"audio": "a"}})}) == 3

    scripts = (kind(script="a.py", env={"A": "1"}) for kind in (Custom, later(Custom, shell=(bool, False))))
    assert {code.fingerprint_of(each, {}, storage_path("."))[:16] for each in scripts} == {"950e467ca6c1f1bc"}
