"""What the driver makes of workers that are evicted, die, freeze or hang."""

import os
import signal
import socket
from contextlib import nullcontext

import pytest
import torch

from finetune_api.reasons import JobError
from finetune_runtime.workers.process_group import require_kernels
from tests.driver.attempts import Attempt, attempt_at, result_in
from tests.engine.runs import config_for, model_bytes, train
from tests.hooks import CRASH, HANG, hold, sabotage
from tests.samples import sample_rows, write_csv

HOST = socket.gethostname()
SHORT = {"maxSteps": 6}


@pytest.mark.parametrize(
    ("blow", "reason", "message"),
    [
        (signal.SIGKILL, "WorkerLost", f"Rank 1 on {HOST} died."),
        (signal.SIGSTOP, "Stalled", f"No progress for 5 s: rank 1 on {HOST} does not answer."),
    ],
)
def test_a_worker_that_dies_or_freezes_is_named(workspace, blow, reason, message):
    release = workspace / "release"
    with Attempt(workspace, hook=hold(3, release), processes=2, limits={"stallSeconds": 5}) as attempt:
        attempt.until_step(3)
        os.kill(attempt.workers[1].pid, blow)
        release.touch()
        end = attempt.end()

    assert (end.reason, end.message) == (reason, message)
    assert blow == signal.SIGKILL or "all_reduce" in (workspace / "run/log.txt").read_text()


def test_a_rank_that_hangs_is_named_and_its_stack_is_in_the_log(workspace):
    changes = {"limits": {"stallSeconds": 5}, "checkpoint": {"everySteps": 2}}
    with Attempt(workspace, hook=hold(1, workspace / "release"), processes=2, **changes) as attempt:
        attempt.until_step(1)
        # Writing to a pipe that nobody reads hangs as a dead file server does.
        (folder := workspace / "run/checkpoints/step-00000002-attempt-001").mkdir(parents=True)
        os.mkfifo(folder / "model-00000.safetensors")
        (workspace / "release").touch()
        assert attempt.end().message == f"No progress for 5 s: rank 0 on {HOST} did not arrive."
    assert "checkpointer.py" in (workspace / "run/log.txt").read_text()


def test_a_save_that_takes_longer_than_the_limit_but_moves_is_no_stall(workspace):
    slow = """
import time
from finetune_runtime.engine import pieces
from finetune_runtime.storage.local import LocalPath

pieces.FILE_BYTES, write = 2048, LocalPath.write
LocalPath.write = lambda at, content: (time.sleep(0.25 * ("step-00000001" in at.uri)), write(at, content))
"""
    changes = {"training": {"maxSteps": 3}, "checkpoint": {"everySteps": 1, "keep": 3}}
    assert attempt_at(workspace, hook=slow, limits={"stallSeconds": 4}, **changes).reason == "Completed"
    assert len(list(workspace.glob("run/checkpoints/step-00000001-*/*"))) > 80  # four at a time


def test_evicted_while_it_prepares_validates_or_exports_it_loses_nothing(workspace):
    write_csv(workspace / "dev.csv", sample_rows(5000))
    training = {"maxSteps": 30, "validateEverySteps": 30}
    train(config_for(workspace, "unbroken", training=training))
    ends = []
    for stage in ("Preparing", "Validating", "Exporting"):
        if stage == "Exporting":  # it takes too little time to aim at, unless a file is a pipe
            os.mkfifo(workspace / "run/findings.json")
        with Attempt(workspace, training=training) as attempt:
            attempt.until(lambda report: report.attempts[-1].reason == stage and attempt.workers)  # noqa: B023
            ends.append(attempt.stop())
    (workspace / "run/findings.json").unlink()
    ends.append(attempt_at(workspace, training=training))

    assert [end.reason for end in ends] == ["Stopped"] * 3 + ["Completed"]
    assert [end.first_step for end in ends[2:]] == [30, 30]
    assert (workspace / "run/log.txt").read_text().count("Validation at step 30") == 1
    assert model_bytes(workspace) == model_bytes(workspace, "unbroken")


@pytest.mark.parametrize(
    ("fault", "when", "said"),
    [
        (HANG, "True", "No progress for 5 s"),
        ("batch = batch | {'weight': batch['weight'] / 0}", "next(passes) == 4", "stopped being finite"),
    ],
    ids=["hung", "not finite"],
)
def test_the_next_attempt_goes_on_a_rung_down(workspace, fault, when, said):
    train(config_for(workspace, "plain", training=SHORT | {"optimize": "none"}))
    job = {"hook": sabotage(fault, when), "training": SHORT, "limits": {"stallSeconds": 5}}

    assert [attempt_at(workspace, **job).reason for _ in range(2)] == ["PathFailed", "Completed"]
    assert result_in(workspace).execution.path == "plain"
    assert said in result_in(workspace).execution.reason
    assert model_bytes(workspace) == model_bytes(workspace, "plain")


def test_two_workers_step_down_when_one_is_killed(workspace):
    job = {"hook": sabotage(CRASH, "path._gradients._group.rank == 1"), "processes": 2, "training": SHORT}
    assert [attempt_at(workspace, **job).reason for _ in range(2)] == ["PathFailed", "Completed"]
    assert "Rank 1 on" in result_in(workspace).execution.reason


def test_a_path_that_passed_is_left_at_its_second_crash_in_one_place(workspace):
    job = {"hook": sabotage(CRASH, "next(passes) == 2 and last"), "training": SHORT}
    assert [attempt_at(workspace, **job).reason for _ in range(3)] == [
        "WorkerLost",
        "PathFailed",
        "Completed",
    ]
    assert result_in(workspace).execution.path == "plain"


def test_an_eviction_does_not_wait_for_a_check_of_a_path_and_is_not_held_against_it(workspace):
    with Attempt(workspace, hook=sabotage(HANG), training=SHORT) as attempt:
        attempt.until(lambda report: report.attempts[-1].reason == "Optimizing")
        assert attempt.stop().message == "Stopped with nothing to save."
    attempt_at(workspace, training=SHORT)
    assert result_in(workspace).execution.path == "unpadded"


@pytest.mark.parametrize(("capability", "is_refused"), [((7, 0), True), ((7, 5), False), ((13, 0), False)])
def test_a_gpu_too_old_for_torch_is_refused_by_name(monkeypatch, capability, is_refused):
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_100", "sm_75", "sm_90a", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla V100")
    with (
        pytest.raises(JobError, match=r"Tesla V100 has compute capability 7\.0.* needs 7\.5")
        if is_refused
        else nullcontext()
    ):
        require_kernels(torch.device("cuda"))
