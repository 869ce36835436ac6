"""Real attempts in this process, with real workers but without Ray. They start in a fraction of a second."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch.distributed as dist

from finetune_api.job import parse_job
from finetune_runtime.driver.attempt import RunContext, run_attempt
from finetune_runtime.driver.script import launcher
from finetune_runtime.driver.script.runner import ScriptEnvironment, ScriptRunner, install_launcher
from finetune_runtime.driver.single import BuiltInJob, SingleRunner
from finetune_runtime.driver.sweep.runner import SweepRunner
from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.storage import storage_path
from finetune_runtime.utils.logs import capture_own
from finetune_runtime.utils.stop_signal import StopSignal
from finetune_runtime.workers import process_group
from finetune_runtime.workers.worker import Hardware
from tests.engine.runs import forkserver, inputs_for
from tests.samples import manifest
from tests.waiting import until


def _as_worker(work, rank, store, hook):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    process_group._store = lambda _, size: dist.FileStore(store, size)
    exec(hook, {})
    work(rank)


class Attempt:
    """It runs from the start of a `with` block, and leaves no process behind."""

    def __init__(self, workspace, run="run", hook="", processes=1, **changes):
        """`hook` is from tests.hooks, and `changes` are to the sample manifest."""
        self._workspace, self._hook, self._size, self._changes = workspace, hook, processes, changes
        self._scratch = Path(tempfile.mkdtemp(dir=workspace.parent))
        self.folder, self.stop_signal = RunFolder(storage_path(workspace / run)), StopSignal(self._scratch)
        self.workers, self.reports = [], []

    def __enter__(self):
        capture_own()
        self._cleanup = ExitStack()
        thread = self._cleanup.enter_context(ThreadPoolExecutor(1))
        self._cleanup.callback(lambda: [worker.kill() for worker in self.workers])
        spec, runner = self._script() if "custom" in self._changes else self._built_in()
        earlier = spec.resume_from and RunFolder(storage_path(self._workspace / spec.resume_from))
        run = RunContext("sample", self.folder, self.stop_signal, spec.limits.stall_seconds, earlier)
        self._end = thread.submit(run_attempt, run, runner, self.reports.append)
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def until(self, holds):
        """Of the latest progress report."""

        def reached():
            found = self.reports and holds(self.reports[-1])
            assert found or not self._end.done(), self._end.result()
            return found

        until(reached, interval=0.01)

    def until_step(self, step):
        self.until(lambda report: report.attempts[-1].last_step == step)

    def end(self):
        return self._end.result(120).attempts[-1]

    def stop(self):
        self.stop_signal.set()
        return self.end()

    def _built_in(self):
        inputs = inputs_for(self._workspace, **self._changes)
        job = BuiltInJob(inputs, Hardware(self._size, uses_gpus=False, threads=1))
        if inputs.spec.sweep:
            return inputs.spec, SweepRunner(job, lambda _: self._launch)
        return inputs.spec, SingleRunner(job, self._launch)

    def _launch(self, work, hardware):
        store = tempfile.mktemp(dir=self._scratch)
        workers = [
            forkserver().Process(target=_as_worker, args=(work, rank, store, self._hook))
            for rank in range(hardware.processes)
        ]
        for worker in workers:
            worker.start()
            self.workers.append(worker)
        for worker in workers:
            worker.join()

    def _script(self):
        spec, shared = parse_job(manifest(**self._changes)).spec, self._scratch / "script"
        self._cleanup.enter_context(_launcher_in(shared))
        environment = ScriptEnvironment(shared, "127.0.0.1", processes=1, uses_gpus=False)
        return spec, ScriptRunner(spec, environment, lambda: self._workspace)


@contextmanager
def _launcher_in(shared):
    install_launcher(shared)
    lock = launcher.hold(shared / launcher.DRIVER_LOCK)
    with subprocess.Popen([sys.executable, shared / "launcher.py"]), lock:
        until((shared / launcher.OUTPUT).exists, interval=0.01)
        yield


def attempt_at(workspace, run="run", **options):
    """Returns how it ended."""
    with Attempt(workspace, run, **options) as attempt:
        return attempt.end()


def result_in(workspace, run="run"):
    return RunFolder(storage_path(workspace / run)).result()
