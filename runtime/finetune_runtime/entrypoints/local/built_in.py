"""A built-in task on this machine's files and hardware."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from finetune_api.locations import volume_of
from finetune_runtime.driver.attempt import Runner
from finetune_runtime.driver.setup import check_inputs, require_resumable, require_same_run
from finetune_runtime.driver.supervision import call_supervised
from finetune_runtime.entrypoints.local.ray_cluster import local_ray_cluster, processes_here
from finetune_runtime.entrypoints.local.run import Checked, LocalRun
from finetune_runtime.prepare.inputs import Inputs
from finetune_runtime.run_folder.fingerprint import fingerprint_of
from finetune_runtime.storage.errors import require_writable, storage_errors
from finetune_runtime.utils.logs import capture_libraries
from finetune_runtime.utils.startup import gc_paused
from finetune_runtime.workers.child_process import ChildProcess
from finetune_runtime.workers.worker import Hardware

if TYPE_CHECKING:
    from finetune_runtime.prepare.plan import Plan


class LocalBuiltIn(LocalRun):
    _child: ChildProcess | None = None

    def check(self, examples: int) -> Checked:
        def read() -> Checked:
            from finetune_runtime.prepare.examples import examples_in  # loads torch
            from finetune_runtime.prepare.plan import require_fit

            self._check_folders()
            staged = check_inputs(self._inputs, self.folder)
            require_fit(self._inputs, staged.manifest.dataset)
            return Checked(staged.manifest.dataset, examples_in(staged, self._inputs, examples))

        capture_libraries()
        with storage_errors():
            return call_supervised(read, self.job.spec.limits.stall_seconds)

    def plan(self, reads_data: bool = True) -> "Plan":
        """Data on a cluster's volumes cannot be read from here."""
        capture_libraries()
        with gc_paused():
            from finetune_runtime.prepare.pipeline import prepare
            from finetune_runtime.prepare.plan import plan_of

        spec = self.job.spec.built_in()
        inputs = Inputs(spec, self._locate, self.scratch, needs_weights=False)
        with storage_errors():
            if not reads_data or any(map(volume_of, spec.inputs.values())):
                return plan_of(inputs, None)
            return plan_of(inputs, prepare(replace(inputs, spec=spec.replace(publish=None))).manifest.dataset)

    @cached_property
    def _inputs(self) -> Inputs:
        return Inputs(self.job.spec.built_in(), self._locate, self.scratch)

    def _fingerprints(self) -> Iterator[str]:
        yield fingerprint_of(self._inputs.spec, self._inputs.checksums)
        yield fingerprint_of(self._inputs.spec, self._inputs.checksums_of_all_files)

    def _check_folders(self) -> None:
        require_writable(self.folder.path)
        require_same_run(self._inputs, self.folder)
        if self._resume_from and not self.folder.dataset_manifest():
            require_resumable(self._inputs, self._resume_from)

    def _prepare(self) -> None:
        # torch would keep compiled code in a folder in /tmp, which another user could have made first.
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache / "finetune/compiled"))
        if self.job.spec.compute.processes == 1 and not self.job.spec.sweep:
            self._child = self._cleanup.enter_context(ChildProcess())
        capture_libraries()
        known = self.folder.dataset_manifest() or self._resume_from
        self._staged = None if known else check_inputs(self._inputs, self.folder)

    @contextmanager
    def _runner(self) -> Iterator[Runner]:
        from finetune_runtime.driver.single import BuiltInJob, SingleRunner

        processes, gpus, cores = processes_here(self.job.spec.compute)
        threads, home = max(1, cores // processes), {"HOME": str(Path.home())}
        memory = psutil.virtual_memory().available // processes
        hardware = Hardware(processes, bool(gpus), threads, environment=home, memory=memory)
        job, child = BuiltInJob(self._inputs, hardware, self._staged), self._child
        self._staged = self._child = None  # they serve one attempt
        if processes == 1 and not self.job.spec.sweep:
            with child or ChildProcess() as worker:
                yield SingleRunner(job, worker.launch)
        else:
            from finetune_runtime.driver.runners import runner_for  # loads Ray

            with local_ray_cluster(self.scratch, processes, gpus):
                yield runner_for(job)
