"""What a run on this machine does whatever its task: finds its folder, locks it, and makes an attempt."""

import fcntl
import hashlib
import os
import signal
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from finetune_api.job import FineTuneJob
from finetune_api.locations import FUSE_SCHEME, UPLOAD_SCHEME, is_address, volume_of
from finetune_api.protocol import ProgressReport
from finetune_api.reasons import BAD_INPUT, JobError, Reason
from finetune_api.result import Result
from finetune_api.status import Attempt
from finetune_runtime.driver.attempt import RunContext, Runner, run_attempt
from finetune_runtime.driver.supervision import call_supervised
from finetune_runtime.entrypoints.local.ray_cluster import keep_ray_private
from finetune_runtime.run_folder.dataset import DatasetStats, Example
from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.storage import StoragePath, storage_path
from finetune_runtime.storage.errors import require_writable, storage_errors
from finetune_runtime.utils.stop_signal import StopSignal

_RAY_EXIT_SECONDS = 10


@dataclass(frozen=True)
class Checked:
    dataset: DatasetStats
    examples: list[Example]


@dataclass
class LocalRun(ABC):
    job: FineTuneJob
    base: Path
    """The folder that the manifest's paths are relative to."""
    scratch: Path
    run_dir: str | None = None

    @cached_property
    def folder(self) -> RunFolder:
        """Unless it is given, the name follows from what decides the result: a changed job is a new run."""
        if self.run_dir:
            return RunFolder(self._locate(self.run_dir, Path.cwd()))
        output = self._locate(self.job.spec.output or "runs")
        name = self.job.metadata.name[:200]
        paths = (output / f"{name}-{fingerprint[:8]}" for fingerprint in self._fingerprints())
        own = next(paths)
        require_writable(own)
        existing = [path for path in output.iterdir() if path.name.startswith(f"{name}-")]
        earlier = paths if existing and own not in existing else ()
        return RunFolder(next((path for path in earlier if path in existing), own))

    @abstractmethod
    def check(self, examples: int) -> Checked | None: ...

    def run(self, watcher: Callable[[ProgressReport], None]) -> Result:
        """Trains, continues, or returns the result that is there. Bad input leaves every file as it was."""
        keep_ray_private()
        with storage_errors(), ExitStack() as self._cleanup:
            if result := call_supervised(self._result_or_prepare, self.job.spec.limits.stall_seconds):
                return result
            with self._locked():
                self._check_folders()  # again, since another run may have had the folder until now
                while (last := self._attempt(watcher)).reason == Reason.PATH_FAILED:
                    pass
        if result := self.folder.result():
            return result
        explained = last.reason in BAD_INPUT or last.reason == Reason.STOPPED
        raise JobError(Reason(last.reason), last.message + ("" if explained else f" See {self.folder.log}."))

    def _result_or_prepare(self) -> Result | None:
        self._check_folders()
        if not (result := self.folder.result()):
            self._prepare()
        return result

    def _attempt(self, watcher: Callable[[ProgressReport], None]) -> Attempt:
        run = RunContext(
            self.job.metadata.name,
            self.folder,
            StopSignal(self.scratch),
            self.job.spec.limits.stall_seconds,
            self._resume_from,
        )
        with self._runner() as runner, _stopping_on_signals(run.stop_signal):
            return run_attempt(run, runner, watcher, _RAY_EXIT_SECONDS).attempts[-1]

    @abstractmethod
    def _fingerprints(self) -> Iterator[str]:
        """The job's, and then any that an earlier release would have given it."""

    @abstractmethod
    def _check_folders(self) -> None: ...

    @abstractmethod
    def _prepare(self) -> None:
        """What can be done, and can fail, before the folder is touched."""

    @abstractmethod
    def _runner(self) -> AbstractContextManager[Runner]:
        """With the processes that it needs."""

    @cached_property
    def _resume_from(self) -> RunFolder | None:
        location = self.job.spec.resume_from
        return RunFolder(self._locate(location)) if location else None

    def _locate(self, location: str, base: Path | None = None) -> StoragePath:
        if location.startswith(FUSE_SCHEME):
            return storage_path(location.replace(FUSE_SCHEME, "gs://", 1))
        if volume_of(location) or location.startswith(UPLOAD_SCHEME):
            remedy = "Pass --run-dir." if location == self.job.spec.output else "Give a path on this machine."
            raise JobError(
                Reason.INVALID_SPEC, f"{location} is a cluster's volume claim or the like. {remedy}"
            )
        if is_address(location):
            return storage_path(location)
        return storage_path((base or self.base) / os.path.expanduser(location))  # noqa: PTH111 - takes any text

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """A bucket has no locks, so there it only keeps out the runs of this machine."""
        digest = hashlib.sha256(self.folder.path.uri.encode()).hexdigest()
        path = (
            self.folder.log.local_path
            or Path(tempfile.gettempdir()) / f"finetune-{os.getuid()}-{digest[:16]}.lock"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", buffering=1, encoding="utf-8") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                problem = f"{self.folder.path} is in use by another `finetune run`. Wait for it, or stop it."
                raise JobError(Reason.RUN_FOLDER_CONFLICT, problem) from None
            with redirect_stdout(file):  # Ray prints what its processes say there
                yield


@contextmanager
def _stopping_on_signals(stop_signal: StopSignal) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM saves and stops. A second does not wait for that."""

    def handle(*_: object) -> None:
        if stop_signal.is_set():
            raise KeyboardInterrupt
        stop_signal.set()

    previous = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
