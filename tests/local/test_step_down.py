"""Fast paths that hang or kill their process, in `finetune run` itself."""

import json
import os
import signal

import pytest

from tests.engine.runs import config_for, model_bytes, train
from tests.local.command import Run
from tests.samples import write_manifest

# Python runs this as it starts, so it reaches the workers too.
SABOTAGE = """
import importlib.machinery, os, signal, sys, time

class Finder:
    def find_spec(name, path, target=None):
        if name == "finetune_runtime.engine.paths.unpadded":
            spec = importlib.machinery.PathFinder.find_spec(name, path)
            load = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (load(module), sabotage(module))
            return spec

def sabotage(module):
    backward, passes = module.UnpaddedPath.backward, iter(range(10**9))

    def faulty(path, batch, first, last):
        if {when}:
            {fault}
        backward(path, batch, first, last)

    module.UnpaddedPath.backward = faulty

sys.meta_path.insert(0, Finder)
"""
CRASH, HANG = "os.kill(os.getpid(), signal.SIGSEGV)", "time.sleep(600)"
TRAINING = {"maxSteps": 6}


@pytest.fixture
def sabotage(tmp_path, monkeypatch):
    def write(fault, when="True"):
        (tmp_path / "sitecustomize.py").write_text(SABOTAGE.format(fault=fault, when=when))

    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    return write


def finished(workspace, expect=0, **changes):
    with Run(write_manifest(workspace, training=TRAINING, **changes), workspace / "run") as run:
        return run.finish(expect)


def ends_of(workspace):
    records = [json.loads(path.read_text()) for path in (workspace / "run/attempts").iterdir()]
    last = {record["attempt"]["number"]: record for record in sorted(records, key=lambda r: r["heardAt"])}
    return [last[number]["attempt"]["reason"] for number in sorted(last)]


@pytest.mark.parametrize(
    ("fault", "when", "said"),
    [
        (CRASH, "True", "died"),
        (HANG, "True", "No progress for 5 s"),
        ("batch = batch | {'weight': batch['weight'] / 0}", "next(passes) == 4", "stopped being finite"),
    ],
    ids=["killed", "hung", "not finite"],
)
def test_the_run_goes_on_by_itself_a_rung_down(workspace, sabotage, fault, when, said):
    train(config_for(workspace, "plain", training=TRAINING | {"optimize": "none"}))
    sabotage(fault, when)

    run = finished(workspace, limits={"stallSeconds": 5})

    assert run.result["execution"]["path"] == "plain"
    assert said in run.result["execution"]["reason"]
    assert ends_of(workspace) == ["PathFailed", "Completed"]
    assert run.weights == model_bytes(workspace, "plain")


def test_two_workers_step_down_when_one_is_killed(workspace, sabotage):
    sabotage(CRASH, "path._gradients._group.rank == 1")
    assert "Rank 1 on" in finished(workspace, compute={"workers": 2}).result["execution"]["reason"]
    assert ends_of(workspace) == ["PathFailed", "Completed"]


def test_a_path_that_passed_is_left_at_its_second_crash_in_one_place(workspace, sabotage):
    sabotage(CRASH, "next(passes) == 2 and last")
    finished(workspace, expect=1)
    assert finished(workspace).result["execution"]["path"] == "plain"
    assert ends_of(workspace) == ["WorkerLost", "PathFailed", "Completed"]


@pytest.mark.parametrize(("blow", "path"), [(signal.SIGTERM, "unpadded"), (signal.SIGKILL, "plain")])
def test_an_eviction_does_not_wait_for_a_try_and_is_not_held_against_it(workspace, sabotage, blow, path):
    sabotage(HANG)
    with Run(write_manifest(workspace, training=TRAINING), workspace / "run") as run:
        run.until((workspace / "run/attempts/001-b.json").exists)
        assert not any("ray" in " ".join(process.cmdline()) for process in run.family())
        if blow == signal.SIGKILL:
            run.kill()
        else:
            run.process.send_signal(blow)
            assert "nothing to save" in run.finish(130).stderr
    sabotage("pass")

    assert finished(workspace).result["execution"]["path"] == path
