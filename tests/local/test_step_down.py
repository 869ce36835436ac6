"""A fast path that kills its process, in `finetune run` itself. tests/driver has the other cases."""

import os

import pytest

from tests.engine.runs import config_for, model_bytes, train
from tests.hooks import CRASH, HANG, sabotage
from tests.local.command import Run
from tests.samples import write_manifest

TRAINING = {"maxSteps": 6}


@pytest.fixture
def hook(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    return (tmp_path / "sitecustomize.py").write_text


def test_the_run_goes_on_by_itself_a_rung_down(workspace, hook):
    train(config_for(workspace, "plain", training=TRAINING | {"optimize": "none"}))
    hook(sabotage(CRASH))

    with Run(write_manifest(workspace, training=TRAINING), workspace / "run") as run:
        run.finish()

    assert (run.result["execution"]["path"], "died" in run.result["execution"]["reason"]) == ("plain", True)
    assert run.weights == model_bytes(workspace, "plain")


def test_a_kill_of_the_whole_run_is_held_against_the_path_that_was_being_checked(workspace, hook):
    hook(sabotage(HANG))
    with Run(manifest := write_manifest(workspace, training=TRAINING), workspace / "run") as run:
        run.until((workspace / "run/attempts/001-b.json").exists)
        assert not any("ray" in " ".join(process.cmdline()) for process in run.family())
    hook("")

    with Run(manifest, workspace / "run") as run:
        assert run.finish().result["execution"]["path"] == "plain"
