"""`finetune run` as a process, with real Ray."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import psutil

from tests.waiting import until

# Should anything try the network, it meets a closed port on this machine.
NO_WAY_OUT = "http://127.0.0.1:1"


class Run:
    def __init__(self, manifest, folder, proxy=NO_WAY_OUT, named=True, **options):
        self.folder = folder
        self.attempt = len(list(folder.glob("attempts/*-a.json"))) + 1
        proxies = dict.fromkeys(["http_proxy", "https_proxy"], proxy) | {"no_proxy": "127.0.0.1,localhost"}
        self.process = subprocess.Popen(
            [sys.executable, "-m", "finetune", "run", manifest, *(["--run-dir", folder] if named else [])],
            env=os.environ | proxies,
            start_new_session=True,
            **({"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def finish(self, expect=0):
        self.stdout, self.stderr = self.process.communicate(timeout=240)
        assert self.process.returncode == expect, self.stderr
        return self

    def until(self, probe):
        def reached():
            found = probe()
            assert found or self.process.poll() is None, self.process.communicate()
            return found

        return until(reached, 240, 0.01)

    def until_training(self):
        records = f"attempts/{self.attempt:03d}-?.json"
        self.until(lambda: any("firstStep" in path.read_text() for path in self.folder.glob(records)))

    def until_saved(self, step):
        pattern = f"checkpoints/*-attempt-{self.attempt:03d}/manifest.json"
        self.until(
            lambda: any(int(path.parent.name.split("-")[1]) >= step for path in self.folder.glob(pattern))
        )

    def family(self):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self.process.pid).children(recursive=True)
        return []

    def workers(self):
        found = []
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                found += [process] if "RayTrainWorker" in " ".join(process.cmdline()) else []
        return found

    def kill(self, driver_only=False):
        """SIGKILL. With `driver_only`, the workers must go by themselves."""
        if self.process.poll() is not None:
            return
        family, workers = self.family(), self.workers()
        self.process.kill()
        if driver_only:
            until(lambda: not any(map(_lives, workers)), 10)
        for process in family:  # Ray's two agents would outlive it by a minute
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        until(lambda: not any(map(_lives, family)), 60)

    @property
    def result(self):
        return json.loads((self.folder / "result.json").read_text())

    @property
    def weights(self):
        return (self.folder / "model/model.safetensors").read_bytes()


def _lives(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
