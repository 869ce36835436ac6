"""The RayJob's entrypoint: one attempt.

It exits with 0 when the job is over, whether it succeeded or not, and with 1 to have KubeRay start
another attempt. That way a final failure frees its GPUs even while the operator is down.
"""

import logging
import math
import os
import time
from contextlib import suppress
from pathlib import Path

import ray

from finetune_api.pod import NOTICE_FOLDER, POD_LOG, Assignment, Report
from finetune_api.reasons import RETRYABLE, JobError, Reason
from finetune_workloads.driver.attempt import Job, run_attempt
from finetune_workloads.driver.outcomes import failure, recorded_report
from finetune_workloads.logs import LINE_FORMAT, capture_libraries
from finetune_workloads.notice import Notice
from finetune_workloads.pod.assignment import inputs_of, read_assignment, resumed_folder, run_folder
from finetune_workloads.pod.reporter import Reporter
from finetune_workloads.runs.folder import RunFolder
from finetune_workloads.storage.errors import require_writable, storage_errors
from finetune_workloads.workers.worker import Hardware

log = logging.getLogger("finetune_workloads.pod")

_REACH_AGAIN_SECONDS = 30


def main() -> None:
    _log_to_pod()
    assignment = read_assignment()
    notice, reporter = Notice(Path(NOTICE_FOLDER)), Reporter(assignment)
    ray.init(address="auto", log_to_driver=False, logging_level=logging.ERROR)
    with notice.holding():
        try:
            report = _attempt(assignment, notice, reporter)
        except JobError as error:
            log.error("%s", error.message)
            report = Report(outcome=failure(error.reason, error.message, retries=0, limit=None))
        reporter.deliver(report, tries=3 if report.outcome and not notice.given() else 1)
        os._exit(0 if report.outcome else 1)  # threads may be waiting on workers that are gone


def _attempt(assignment: Assignment, notice: Notice, reporter: Reporter) -> Report:
    spec, folder = assignment.spec, run_folder(assignment)
    with storage_errors():
        _reach(folder, spec.limits.retries, notice)
        if notice.given():
            return Report()
        folder.require_same(spec)
        await_predecessor(folder, spec.checkpoint.grace_seconds, notice)
        report = recorded_report(folder, spec.limits.retries)
    if report.outcome or notice.given():
        return report

    per_pod = max(1, spec.compute.gpus)
    hardware = Hardware(
        processes=spec.compute.workers * per_pod,
        uses_gpus=spec.compute.gpus > 0,
        threads=math.ceil(spec.compute.cores / per_pod),
    )
    job = Job(
        inputs_of(assignment),
        folder,
        hardware,
        notice,
        resumed_folder(assignment),
        retries=spec.limits.retries,
        spread=spec.compute.workers > 1,
    )
    return run_attempt(job, reporter.offer)


def _reach(folder: RunFolder, retries: int, notice: Notice) -> None:
    """Retries are counted in the run folder, so those that never get to it are spent here."""
    for left in reversed(range(retries + 1)):
        try:
            return require_writable(folder.place)
        except JobError as error:
            if error.reason not in RETRYABLE:
                raise
            if not left:
                message = (
                    f"output: {folder.place} cannot be reached. Check the endpoint and the network. {error}"
                )
                raise JobError(Reason.OUTPUT_NOT_WRITABLE, message) from error
            log.warning("%s", error.message)
        deadline = time.monotonic() + _REACH_AGAIN_SECONDS
        while time.monotonic() < deadline:
            if notice.given():
                return None
            time.sleep(0.2)
    return None


def await_predecessor(folder: RunFolder, grace_seconds: int, notice: Notice) -> None:
    """Kueue may admit the job again while the evicted pods are still saving."""
    while (records := folder.attempts.records()) and not notice.given():
        last = records[-1]
        if last.attempt.reason != Reason.STOPPING or time.time() > last.heard_at + grace_seconds:
            return
        time.sleep(0.5)


def _log_to_pod() -> None:
    capture_libraries(logging.StreamHandler())
    with suppress(OSError):
        handler = logging.FileHandler(POD_LOG)
        handler.setFormatter(LINE_FORMAT)
        logging.getLogger().addHandler(handler)


if __name__ == "__main__":
    main()
