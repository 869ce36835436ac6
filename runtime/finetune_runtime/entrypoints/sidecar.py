"""The sidecar of a custom job's head pod: one attempt, at a script that runs in the other container."""

import logging
import os
import signal
import time
from pathlib import Path

from finetune_api.protocol import SCRIPT_FOLDER
from finetune_runtime.driver.script import launcher
from finetune_runtime.driver.script.runner import ScriptEnvironment, ScriptRunner, install_launcher
from finetune_runtime.driver.script.source import fetch_code
from finetune_runtime.entrypoints.pod import run_in_pod
from finetune_runtime.entrypoints.pod_context import SCRATCH, PodContext
from finetune_runtime.run_folder.manifest import MANIFEST_FILE, Manifest, commit, find_corruption, write_files
from finetune_runtime.run_folder.records import read_record
from finetune_runtime.storage.copies import files_below
from finetune_runtime.utils.logs import capture_own

SHARED = Path(SCRIPT_FOLDER)


def main() -> None:
    capture_own(logging.StreamHandler())
    pod = PodContext.read()
    compute = pod.spec.compute
    environment = ScriptEnvironment(
        SHARED, os.environ["POD_IP"], compute.processes, compute.gpus > 0, compute.workers > 1
    )
    if not (SHARED / launcher.READY).exists():  # otherwise this is a restart, and the launcher has given up
        with launcher.hold(SHARED / launcher.DRIVER_LOCK):
            install_launcher(SHARED)
            while not (SHARED / launcher.OUTPUT).exists():
                time.sleep(launcher.POLL_SECONDS)
            with pod.run.stop_signal.delaying_termination():
                code = run_in_pod(pod, lambda: ScriptRunner(pod.spec, environment, lambda: _pinned_code(pod)))
                launcher.publish(SHARED / launcher.JOB_EXIT_CODE, str(code))
    signal.pause()  # a sidecar that ends is started again


def _pinned_code(pod: PodContext) -> Path | None:
    """Later attempts run the first one's code, whatever has become of its source."""
    custom, kept, folder = pod.spec.custom, pod.run.folder.path / "code", SHARED / "code"
    if not (custom and custom.source):
        return None
    manifest = read_record(kept / MANIFEST_FILE, Manifest)
    if not manifest or find_corruption(kept, manifest):
        files = files_below(fetch_code(custom, pod.locate, SCRATCH / "code"))
        listed = write_files(kept, ((f"files/{name}", path) for name, path in files.items()))
        commit(kept, manifest := Manifest(fingerprint="code", files=listed))
    for name in manifest.files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (kept / name).download(folder / name)
    return folder / "files"


if __name__ == "__main__":
    main()
