"""A user's script on this machine."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from finetune_api.locations import is_address
from finetune_api.spec import Custom
from finetune_runtime.driver.attempt import Runner
from finetune_runtime.driver.script import launcher
from finetune_runtime.driver.script.runner import ScriptEnvironment, ScriptRunner, install_launcher
from finetune_runtime.driver.script.source import fetch_code, fingerprint_of, require_script
from finetune_runtime.entrypoints.local.ray_cluster import local_ray_cluster, processes_here
from finetune_runtime.entrypoints.local.run import LocalRun
from finetune_runtime.run_folder.manifest import Manifest
from finetune_runtime.run_folder.records import write_record
from finetune_runtime.storage import storage_path
from finetune_runtime.storage.errors import require_writable, storage_errors
from finetune_runtime.utils.logs import capture_own


class LocalScript(LocalRun):
    def check(self, examples: int) -> None:
        with storage_errors():
            self._check_folders()

    @property
    def _custom(self) -> Custom:
        assert self.job.spec.custom
        return self.job.spec.custom

    @cached_property
    def _code(self) -> Path:
        """A folder here is used where it is."""
        source = self._custom.source or "."
        folder = None if is_address(source) else self._locate(source).local_path
        if folder and folder.is_dir():
            return require_script(self._custom, folder)
        return fetch_code(self._custom, self._locate, self.scratch / "code")

    def _fingerprints(self) -> Iterator[str]:
        yield self._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        """Of the script and the modules beside it. Whatever else is there may be the script's own output."""
        script = self._code / self._custom.script
        modules = sorted({script, *script.parent.glob("*.py"), *script.parent.glob("*/*.py")})
        return fingerprint_of(
            self._custom, dict.fromkeys(map(storage_path, modules)), storage_path(script.parent)
        )

    def _check_folders(self) -> None:
        require_writable(self.folder.path)
        self.folder.check_same_script(self._fingerprint)

    def _prepare(self) -> None:
        capture_own()

    @contextmanager
    def _runner(self) -> Iterator[Runner]:
        write_record(self.folder.script, Manifest(fingerprint=self._fingerprint))
        processes, gpus, cores = processes_here(self.job.spec.compute)
        shared = self.scratch / "script"
        install_launcher(shared)
        os.environ.update(self._custom.env)
        # Ray Data needs a CPU beside the workers'.
        with local_ray_cluster(self.scratch, max(cores, processes + 1), gpus) as address:
            lock = launcher.hold(shared / launcher.DRIVER_LOCK)
            variables = os.environ | {"RAY_ADDRESS": address}
            # In a session of its own, so that Ctrl-C lets the script save.
            command = [sys.executable, str(shared / "launcher.py")]
            with subprocess.Popen(command, env=variables, start_new_session=True) as process, lock:
                while not (shared / launcher.OUTPUT).exists() and process.poll() is None:
                    time.sleep(launcher.POLL_SECONDS)
                yield ScriptRunner(
                    self.job.spec,
                    ScriptEnvironment(shared, "127.0.0.1", processes, bool(gpus)),
                    lambda: self._code,
                )
