"""Storage that stops answering, wherever the driver meets it. A pipe with no other end hangs the same way."""

import os
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from finetune_api.job import parse_job
from finetune_api.reasons import JobError, Reason
from finetune_runtime.data.readers import csv
from finetune_runtime.driver import supervision
from finetune_runtime.driver.attempt import RunContext
from finetune_runtime.entrypoints import pod
from finetune_runtime.prepare import ingest
from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.storage import storage_path
from finetune_runtime.utils.stop_signal import StopSignal
from tests.driver.attempts import Attempt, attempt_at
from tests.hooks import slow_export
from tests.samples import manifest
from tests.scripts import custom

LIMITS = {"stallSeconds": 2}


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(supervision, "LEAST_STALL_SECONDS", 0)


@pytest.fixture
def hanging(monkeypatch):
    """Afterwards it lets the threads go, or Python would wait for them."""
    pipes = []

    monkeypatch.setattr(
        Path, "is_file", lambda path: path.exists() and not path.is_dir()
    )  # data may be no pipe

    def make(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        os.mkfifo(path)
        pipes.append(path)
        return path

    yield make
    for path in pipes:
        descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        path.unlink()
        time.sleep(0.2)
        with suppress(BlockingIOError):
            os.read(descriptor, 2**20)
        os.close(descriptor)


@pytest.mark.parametrize(
    "changes", [{}, {"sweep": {"grid": {"training.seed": [1, 2]}}}], ids=["single", "sweep"]
)
def test_data_that_cannot_be_read_ends_the_attempt_and_is_named(workspace, hanging, changes):
    file = hanging(workspace / "dev.csv")
    end = attempt_at(workspace, limits=LIMITS, data={"validation": None, "train": "dev.csv"}, **changes)

    assert (end.reason, end.message) == (
        "Stalled",
        f"No progress for 2 s while reading {file}. Check the storage.",
    )
    assert "in checksum" in (workspace / "run/log.txt").read_text()


def test_so_does_a_scripts_checkpoint(workspace, hanging):
    hanging(workspace / "run/checkpoints/step-00000001-attempt-001/manifest.json")
    assert attempt_at(workspace, limits=LIMITS, **custom(script="train.py")).reason == "Stalled"


def test_so_does_a_save_that_a_script_waits_for_though_it_has_never_reported(workspace, hanging):
    (workspace / "train.py").write_text("import finetune_script\nfinetune_script.save_model('model')")
    file = hanging(workspace / "run/model/config.json")
    end = attempt_at(workspace, limits=LIMITS, **custom(script="train.py"))
    assert (end.reason, f"writing {file}" in end.message) == ("Stalled", True)


def test_an_eviction_waits_for_none_of_these(workspace, hanging):
    hanging(workspace / "train.csv")
    with Attempt(workspace) as attempt:
        attempt.until(lambda report: report.attempts)
        assert attempt.stop().message == "Stopped with nothing to save."


def test_reading_that_is_slow_but_moves_is_no_stall(workspace, monkeypatch):
    read = csv.read
    monkeypatch.setattr(ingest, "BATCH_ROWS", 5)
    monkeypatch.setattr(csv, "read", lambda *given: (time.sleep(0.07) or row for row in read(*given)))
    assert attempt_at(workspace, limits={"stallSeconds": 5}, training={"maxSteps": 1}).reason == "Completed"


def test_where_not_even_the_end_can_be_written_the_attempt_still_returns(workspace, hanging):
    (workspace / "train.py").write_text("pass")
    hanging(workspace / "run/report.html")
    with pytest.raises(JobError, match="No progress for 2 s"):
        attempt_at(workspace, limits=LIMITS, **custom(script="train.py"))


def test_a_pod_whose_run_folder_hangs_from_the_start_fails_the_job_and_frees_its_gpus(
    tmp_path, hanging, monkeypatch
):
    hanging(tmp_path / "run/attempts/001-a.json")
    run = RunContext(
        "sample", RunFolder(storage_path(tmp_path / "run")), StopSignal(tmp_path), stall_seconds=1
    )
    context = SimpleNamespace(run=run, spec=parse_job(manifest()).spec, require_own_folder=lambda: None)
    sent = []
    monkeypatch.setattr(
        pod, "ProgressReporter", lambda _: SimpleNamespace(send=lambda report, _: sent.append(report))
    )

    assert pod.run_in_pod(context, make_runner=None) == 0
    assert sent[0].outcome.reason == "OutputNotWritable"


def test_a_pod_that_meets_an_outage_ends_its_rayjob_and_the_next_goes_on_without_a_retry(
    tmp_path, monkeypatch
):
    run = RunContext("sample", RunFolder(storage_path(tmp_path / "run")), StopSignal(tmp_path), 9, retries=0)
    spec, sent = parse_job(manifest(limits={"retries": 0})).spec, []
    context = SimpleNamespace(run=run, spec=spec, require_own_folder=lambda: None)
    reporter = SimpleNamespace(send=lambda report, _: sent.append(report), update=bool)
    monkeypatch.setattr(pod, "ProgressReporter", lambda _: reporter)

    def prepare(*_):
        raise JobError(Reason.HUB_UNREACHABLE, "It is down.")

    for _ in range(2):
        assert pod.run_in_pod(context, lambda: SimpleNamespace(prepare=prepare, close=bool)) == 0
    assert (sent[-1].outcome.reason, len(sent[-1].attempts), sent[-1].retries) == ("HubUnreachable", 2, 0)


def test_one_long_call_of_a_worker_gets_the_time_that_it_asks_for(workspace):
    def export_taking(bytes_a_second):
        hook = slow_export(4, bytes_a_second)
        limits = {"startSeconds": 2}
        return attempt_at(workspace, str(bytes_a_second), hook=hook, limits=limits, training={"maxSteps": 1})

    assert [export_taking(rate).reason for rate in (100, 10**12)] == ["Completed", "Stalled"]


def test_listing_many_files_by_a_pattern_is_no_stall(workspace, monkeypatch):
    is_file = Path.is_file
    monkeypatch.setattr(Path, "is_file", lambda path: time.sleep(0.1) or is_file(path))
    assert len(supervision.call_supervised(storage_path(workspace / "train-images/**/*.png").files, 1)) == 33
