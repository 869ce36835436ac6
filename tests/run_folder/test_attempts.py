import os
import threading

import pytest

from finetune_api.reasons import Reason
from finetune_api.status import Progress
from finetune_runtime.driver import recorder as recorder_module
from finetune_runtime.driver.recorder import AttemptRecorder
from finetune_runtime.driver.retry_policy import recorded_report
from finetune_runtime.entrypoints.pod import wait_for_previous_attempt
from finetune_runtime.run_folder.attempts import Attempts
from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.storage import storage_path


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder_module, "WRITE_SECONDS", 0)
    return RunFolder(storage_path(tmp_path))


def attempt(folder, steps, end=None):
    """Without an end, the driver was killed."""
    recorder = AttemptRecorder(folder.attempts, lambda _: None)
    for step in steps:
        recorder.advance(Reason.TRAINING, Progress(step=step, total_steps=100, epoch=0))
    if end == Reason.STOPPING:
        recorder.stopping()
    elif end:
        recorder.end(end, "the cause", None)
    return recorder.report


def test_each_end_is_counted_as_what_it_was(folder):
    attempt(folder, [0, 10], Reason.STOPPED)
    attempt(folder, [10, 25])
    attempt(folder, [], Reason.HUB_UNREACHABLE)
    attempt(folder, [20, 31], Reason.STOPPING)
    report = attempt(folder, [30, 40])

    assert [a.reason for a in report.attempts] == [
        "Stopped",
        "HeadLost",
        "HubUnreachable",
        "Stopped",
        "Training",
    ]
    assert (report.stops, report.retries, report.steps_repeated) == (2, 1, 6)


def test_preemption_spends_no_retry_and_the_history_is_bounded(folder):
    for step in range(15):
        attempt(folder, [step, step + 1], Reason.STOPPED)
    report = recorded_report(folder, retry_limit=0)

    assert report.outcome is None
    assert (report.stops, [a.number for a in report.attempts]) == (15, list(range(6, 16)))


def test_a_failed_path_spends_no_retry_even_if_it_killed_the_driver(folder):
    attempt(folder, [], Reason.PATH_FAILED)
    AttemptRecorder(folder.attempts, lambda _: None).optimizing()
    assert recorded_report(folder, retry_limit=0).outcome is None

    report = attempt(folder, [0])
    assert (report.retries, [a.reason for a in report.attempts[:2]]) == (0, ["PathFailed"] * 2)


def test_the_job_ends_when_no_retry_is_left(folder):
    for _ in range(2):
        attempt(folder, [0, 5], Reason.WORKER_LOST)
        assert recorded_report(folder, retry_limit=2).outcome is None
    attempt(folder, [0, 5])
    outcome = recorded_report(folder, retry_limit=2).outcome

    assert outcome.reason == Reason.RETRIES_EXHAUSTED
    assert "killed without notice" in outcome.message


def test_an_error_that_will_recur_ends_the_job_at_once(folder):
    attempt(folder, [], Reason.BAD_DATA)
    assert recorded_report(folder, retry_limit=5).outcome.reason == Reason.BAD_DATA


@pytest.mark.parametrize("torn", ["001-a.json", "001-b.json"])
def test_a_torn_record_does_not_lose_the_attempt(folder, torn):
    attempt(folder, [0, 5, 9])
    os.truncate(folder.attempts.path.local_path / torn, 20)
    assert attempt(folder, [0]).retries == 1


def test_a_successor_waits_for_a_save_but_not_for_ever(folder, tmp_path):
    evicted = AttemptRecorder(folder.attempts, lambda _: None)
    evicted.stopping()
    wait_for_previous_attempt(folder, 1)
    assert folder.attempts.records()[-1].attempt.end_time is None

    threading.Timer(0.3, evicted.end, (Reason.STOPPED, "Saved.", None)).start()
    wait_for_previous_attempt(folder, 3600)
    assert folder.attempts.records()[-1].attempt.message == "Saved."


def test_a_bucket_that_hangs_does_not_hold_up_the_driver(folder, monkeypatch):
    recorder, answers, write = (
        AttemptRecorder(folder.attempts, lambda _: None),
        threading.Event(),
        Attempts.write,
    )
    monkeypatch.setattr(recorder_module, "_PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr(Attempts, "write", lambda *given: answers.wait() and write(*given))

    recorder.advance(Reason.TRAINING, Progress(step=5))
    recorder.stopping()
    answers.set()
    recorder.end(Reason.STOPPED, "Saved.", None)

    assert [(r.attempt.reason, r.attempt.last_step) for r in folder.attempts.records()] == [("Stopped", 5)]
