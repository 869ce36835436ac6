import json
import signal

import pytest

from tests.client.test_commands import finetune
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
    with Run(manifest, workspace / "unbroken") as unbroken:
        unbroken.finish()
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
    assert [trials[at] for at in (0, 1, 3)] == [unbroken.result["trials"][at] for at in (0, 1, 3)]
    assert resumed.weights == unbroken.weights
    assert "Trial 4: Resuming from step" in resumed.stderr
    assert ended == [files_of(workspace / f"run/trials/00{number}") for number in (1, 2, 3)]
    assert {path.parts[-4] for path in resumed.folder.glob("trials/*/checkpoints/*/manifest.json")} == {"004"}
    assert len(list(resumed.folder.glob("**/rows-0-*.arrow"))) == 1
    assert "In progress" in (workspace / "so-far.html").read_text()


@pytest.mark.lengthy
def test_trials_at_once_all_save_when_told_to_stop_and_another_job_can_go_on(workspace):
    sweep = {"grid": {"training.weightDecay": [0, 0.1]}}
    changes = {"training": {"maxSteps": 1200}, "compute": {"workers": 2}, "sweep": sweep}
    with Run(write_manifest(workspace, **changes), workspace / "run") as run:
        run.until(
            lambda: all(list(run.folder.glob(f"trials/00{n}/checkpoints/*/manifest.json")) for n in (1, 2))
        )
        run.process.send_signal(signal.SIGTERM)
        run.finish(130)
    records = [json.loads(path.read_text())["attempt"] for path in run.folder.glob("attempts/*")]

    # Each trial now has both workers, and so goes through Ray Train.
    changes |= {"sweep": sweep | {"parallel": 1}, "resumeFrom": "run"}
    with Run(write_manifest(workspace, **changes), workspace / "onward") as onward:
        onward.finish()

    assert onward.result["resumedFromStep"] == max(record.get("lastStep", 0) for record in records) > 0
    assert [trial["steps"] for trial in onward.result["trials"]] == [1200, 1200]
    assert "2 at a time" in run.stderr
    assert onward.stderr.count("on 2 CPU process(es)") == 2


def test_when_every_trial_fails_the_job_has_their_error(workspace):
    manifest = write_manifest(workspace, sweep={"grid": {"training.learningRate": [1e30, 1e31]}})
    with Run(manifest, workspace / "run") as run:
        run.finish(1)

    assert "All 2 trials failed. The first: The loss or the weights stopped" in run.stderr.splitlines()[-1]
    assert "Failed" in (run.folder / "report.html").read_text()


@pytest.mark.parametrize("command", ["check", "run"])
def test_the_last_trials_mistake_is_found_before_the_first_starts(workspace, command):
    sweep = {"grid": {"model.lora.targetModules": [["query"], ["vale"]]}}
    done = finetune(command, write_manifest(workspace, sweep=sweep))
    assert (done.exit_code, "is named 'vale'" in done.stderr) == (2, True)
    assert not (workspace / "runs").exists()
