"""Checks or trains a manifest with this machine's files and hardware."""

import fcntl
import hashlib
import os
import signal
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from finetune_api.job import FineTuneJob
from finetune_api.locations import claim_of, is_address
from finetune_api.pod import Report
from finetune_api.reasons import BAD_INPUT, JobError, Reason
from finetune_api.spec import Compute
from finetune_workloads.driver.planning import check_inputs, require_resumable
from finetune_workloads.inputs import Inputs
from finetune_workloads.local.private_ray import keep_ray_private, private_ray
from finetune_workloads.logs import capture_libraries
from finetune_workloads.notice import Notice
from finetune_workloads.runs.encoded import Dataset, fingerprint_of
from finetune_workloads.runs.folder import Result, RunFolder
from finetune_workloads.storage import Place, place_at
from finetune_workloads.storage.errors import require_writable, storage_errors

if TYPE_CHECKING:
    from finetune_workloads.workers.worker import Hardware

_RAY_TRAIN_EXIT_SECONDS = 10
_FEW_WORKERS = 4


@dataclass
class LocalRun:
    job: FineTuneJob
    base: Path
    """The folder that the manifest's paths are relative to."""
    scratch: Path
    run_dir: str | None = None

    @cached_property
    def folder(self) -> RunFolder:
        """Unless it is given, the name follows from recipe and data: a changed job is a new run."""
        if self.run_dir:
            return RunFolder(self._locate(self.run_dir, Path.cwd()))
        output = self._locate(self.job.spec.output or "runs")
        fingerprint = fingerprint_of(self.job.spec, self._inputs.checksums)
        return RunFolder(output / f"{self.job.metadata.name[:200]}-{fingerprint[:8]}")

    def check(self) -> Dataset:
        capture_libraries()
        with storage_errors():
            self._check_folders()
            return check_inputs(self._inputs, self.folder).manifest.dataset

    def run(self, watcher: Callable[[Report], None]) -> Result:
        """Trains, continues, or returns the result that is there. Bad input leaves every file as it was."""
        keep_ray_private()
        with storage_errors():
            self._check_folders()
            if result := self.folder.result():
                return result
            capture_libraries()
            known = self.folder.owner() or self._resume_from
            prepared = None if known else check_inputs(self._inputs, self.folder)

        from finetune_workloads.driver.attempt import Job, run_attempt

        hardware = _hardware(self.job.spec.compute)
        with storage_errors(), self._locked():
            self._check_folders()  # again, since another run may have had the folder until now
            notice = Notice(self.scratch)
            job = Job(self._inputs, self.folder, hardware, notice, self._resume_from, prepared)
            gpus = hardware.processes if hardware.uses_gpus else 0
            with private_ray(self.scratch, hardware.processes, gpus), _signals_give(notice):
                last = run_attempt(job, watcher, _RAY_TRAIN_EXIT_SECONDS).attempts[-1]
        if result := self.folder.result():
            return result
        explained = last.reason in BAD_INPUT or last.reason == Reason.STOPPED
        raise JobError(Reason(last.reason), last.message + ("" if explained else f" See {self.folder.log}."))

    @cached_property
    def _inputs(self) -> Inputs:
        return Inputs(self.job.spec, self._locate, self.scratch)

    @cached_property
    def _resume_from(self) -> RunFolder | None:
        location = self.job.spec.resume_from
        return RunFolder(self._locate(location)) if location else None

    def _check_folders(self) -> None:
        require_writable(self.folder.place)
        self.folder.require_same(self.job.spec, self._inputs.checksums)
        if self._resume_from and not self.folder.owner():
            require_resumable(self._inputs, self._resume_from)

    def _locate(self, location: str, base: Path | None = None) -> Place:
        if claim_of(location):
            remedy = "Pass --run-dir." if location == self.job.spec.output else "Give a path on this machine."
            raise JobError(Reason.INVALID_SPEC, f"{location} is on a cluster's volume claim. {remedy}")
        if is_address(location):
            return place_at(location)
        return place_at((base or self.base) / os.path.expanduser(location))  # noqa: PTH111 - takes any text

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """A bucket has no locks, so there it only keeps out the runs of this machine."""
        digest = hashlib.sha256(self.folder.place.address.encode()).hexdigest()
        path = (
            self.folder.log.path or Path(tempfile.gettempdir()) / f"finetune-{os.getuid()}-{digest[:16]}.lock"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", buffering=1, encoding="utf-8") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                problem = f"{self.folder.place} is in use by another `finetune run`. Wait for it, or stop it."
                raise JobError(Reason.RUN_FOLDER_CONFLICT, problem) from None
            with redirect_stdout(file):  # Ray prints what its processes say there
                yield


def _hardware(compute: Compute) -> "Hardware":
    import torch

    from finetune_workloads.workers.worker import Hardware

    cores = torch.get_num_threads()
    gpus = 0 if compute.gpus_per_worker == 0 else torch.cuda.device_count()
    if gpus:
        processes = min(gpus, compute.workers * max(1, compute.gpus))
    else:
        # A cluster's worth of workers would only crowd the cores, but a few CPU workers are run as asked.
        processes = min(compute.workers, cores if compute.gpus else max(cores, _FEW_WORKERS))
    return Hardware(processes, bool(gpus), max(1, cores // processes), {"HOME": str(Path.home())})


@contextmanager
def _signals_give(notice: Notice) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM saves and stops. A second does not wait for that."""

    def handle(*_: object) -> None:
        if notice.given():
            raise KeyboardInterrupt
        notice.give()

    previous = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
