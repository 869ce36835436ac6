import pytest

from tests.client.test_commands import finetune
from tests.driver.attempts import attempt_at, result_in
from tests.engine.runs import model_bytes
from tests.local.command import Run
from tests.samples import write_manifest

# In this order: a fair trial, a poor one that ASHA stops, one that diverges, and a good one.
SWEEP = {
    "grid": {"training.learningRate": [1e-4, 1e-7, 1e30, 2e-3]},
    "metric": "loss",
    "asha": {"reductionFactor": 2},
}
JOB = {
    "training": {"maxSteps": 400, "validateEverySteps": 100},
    "checkpoint": {"everySteps": 20},
    "sweep": SWEEP,
}


def files_of(trial):
    return {path: path.read_bytes() for path in trial.glob("*.json*")}


def test_killed_midway_it_runs_no_ended_trial_again_and_ends_the_same(workspace):
    manifest = write_manifest(workspace, **JOB)
    attempt_at(workspace, "unbroken", **JOB)
    unbroken = result_in(workspace, "unbroken").to_json()
    with Run(manifest, workspace / "run") as killed:
        killed.until(lambda: list(killed.folder.glob("trials/004/checkpoints/*/manifest.json")))
        killed.kill()
    ended = [files_of(workspace / f"run/trials/00{number}") for number in (1, 2, 3)]
    assert finetune("report", workspace / "run", workspace / "so-far.html").exit_code == 0
    with Run(manifest, workspace / "run") as resumed:
        resumed.finish()

    trials = resumed.result["trials"]
    assert [trial["state"] for trial in trials] == ["completed", "stopped", "failed", "completed"]
    assert [trial["settings"]["training.learningRate"] for trial in trials] == [1e-4, 1e-7, 1e30, 2e-3]
    assert (trials[1]["steps"], resumed.result["bestTrial"]) == (100, 4)
    assert "stopped being finite" in trials[2]["error"]
    assert resumed.result["metrics"] == trials[3]["metrics"]
    assert [trials[at] for at in (0, 1, 3)] == [unbroken["trials"][at] for at in (0, 1, 3)]
    assert resumed.weights == model_bytes(workspace, "unbroken")
    assert "Trial 4: Resuming from step" in resumed.stderr
    assert ended == [files_of(workspace / f"run/trials/00{number}") for number in (1, 2, 3)]
    assert {path.parts[-4] for path in resumed.folder.glob("trials/*/checkpoints/*/manifest.json")} == {"004"}
    assert len(list(resumed.folder.glob("**/rows-0-*.arrow"))) == 1
    assert "In progress" in (workspace / "so-far.html").read_text()


def test_a_trial_with_several_workers_goes_through_ray_train(workspace):
    sweep = {"grid": {"training.weightDecay": [0.1]}, "parallel": 1}
    manifest = write_manifest(workspace, training={"maxSteps": 4}, compute={"workers": 2}, sweep=sweep)
    with Run(manifest, workspace / "run") as run:
        assert "on 2 CPU process(es)" in run.finish().stderr
    assert run.result["trials"][0]["steps"] == 4


@pytest.mark.parametrize("command", ["check", "run"])
def test_the_last_trials_mistake_is_found_before_the_first_starts(workspace, command):
    sweep = {"grid": {"model.lora.targetModules": [["query"], ["vale"]]}}
    done = finetune(command, write_manifest(workspace, sweep=sweep))
    assert (done.exit_code, "is named 'vale'" in done.stderr) == (2, True)
    assert not (workspace / "runs").exists()
