"""The work of a job with a script: orders the launcher to run it, and watches it to its end."""

import json
import logging
import secrets
import shutil
import signal
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path

import finetune_script
from finetune_api.protocol import RAY_OUT_OF_MEMORY
from finetune_api.reasons import Reason
from finetune_api.result import Result
from finetune_api.spec import Spec
from finetune_runtime.driver.attempt import RunContext
from finetune_runtime.driver.recorder import AttemptRecorder
from finetune_runtime.driver.retry_policy import classify_error
from finetune_runtime.driver.script import launcher
from finetune_runtime.driver.script.api import ScriptApi
from finetune_runtime.driver.script.logs import LogTailer
from finetune_runtime.engine.events import AttemptEnded
from finetune_runtime.run_folder.checkpoints import Checkpoints
from finetune_runtime.run_folder.layout import SCRIPT_OUTPUT_FOLDER
from finetune_runtime.storage.errors import storage_errors
from finetune_runtime.utils.http_server import Server
from finetune_runtime.utils.threads import in_background

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
_ANY_SCRIPT = "script"
"""The fingerprint of a script's checkpoints. Mended code may continue them."""


@dataclass(frozen=True)
class ScriptEnvironment:
    """Where a script runs."""

    shared: Path
    """The folder that the launcher is in."""
    host: str
    processes: int
    uses_gpus: bool
    distributed: bool = False
    """Whether Ray has more than one machine."""


def install_launcher(shared: Path) -> None:
    helper = Path(finetune_script.__file__).parent
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(helper, shared / launcher.LIBRARY / helper.name, ignore=ignored, dirs_exist_ok=True)
    launcher.publish(shared / "launcher.py", Path(launcher.__file__).read_text(encoding="utf-8"))


class ScriptRunner:
    """The launcher must be ready."""

    def __init__(
        self, spec: Spec, environment: ScriptEnvironment, get_code: Callable[[], Path | None]
    ) -> None:
        self._spec, self._environment, self._get_code = spec, environment, get_code
        self._output = LogTailer(environment.shared / launcher.OUTPUT)
        self._api: ScriptApi | None = None

    def run(self, run: RunContext, recorder: AttemptRecorder) -> Result | AttemptEnded:
        failed = Future[AttemptEnded | None]()
        in_background(lambda: failed.set_result(self._launch(run, recorder)))
        while not wait([failed], POLL_SECONDS).done:
            if run.stop_signal.is_set():
                return AttemptEnded(reason=Reason.STOPPED, message="Stopped with nothing to save.")
        if end := failed.result():
            return end
        api = self._api
        assert api
        while not (end := self._poll(api, run, recorder)):
            time.sleep(POLL_SECONDS)
        api.is_over = True
        api.trackers.close(end.reason)
        if end.reason != Reason.COMPLETED:
            return end
        steps = api.progress.step if api.progress else 0
        return Result(
            steps=steps, resumed_from_step=api.resumed.step if api.resumed else 0, metrics=api.metrics
        )

    def close(self, linger_seconds: float) -> None:
        """The script goes when the launcher does."""

    def _launch(self, run: RunContext, recorder: AttemptRecorder) -> AttemptEnded | None:
        spec, environment = self._spec, self._environment
        assert spec.custom
        try:
            with storage_errors():
                code = self._get_code()
                self._api = ScriptApi(run, recorder, _checkpoints(run), spec.checkpoint.keep)
        except Exception as error:
            return classify_error(error)
        server = Server(environment.host, 0, self._api.routes, secrets.token_hex(32))
        in_background(server.serve_forever)
        job = {
            "host": environment.host,
            "port": server.server_port,
            "key": server.key,
            "notice": str(run.stop_signal.folder),
            "output": str(run.folder.path / SCRIPT_OUTPUT_FOLDER),
            "processes": environment.processes,
            "uses_gpus": environment.uses_gpus,
            "every_seconds": spec.checkpoint.every_seconds,
            "every_steps": spec.checkpoint.every_steps,
        }
        launch_spec = spec.custom.to_json() | {
            "folder": code and str(code),
            "ships_code": bool(code and environment.distributed),
            "packages": str(
                run.stop_signal.folder / "packages"
            ),  # the one folder that every pod may write to
            # Ray expands ${NAME} in a variable.
            "variables": {"FINETUNE_JOB": json.dumps(job).replace("$", "\\u0024")},
        }
        launcher.publish(environment.shared / launcher.LAUNCH_SPEC, json.dumps(launch_spec))
        recorder.advance(Reason.TRAINING, self._api.progress)
        return None

    def _poll(self, api: ScriptApi, run: RunContext, recorder: AttemptRecorder) -> AttemptEnded | None:
        exited, signalled = (
            (self._environment.shared / launcher.SCRIPT_EXIT_CODE).exists(),
            run.stop_signal.is_set(),
        )
        self._output.forward(to_end=exited)
        code = int((self._environment.shared / launcher.SCRIPT_EXIT_CODE).read_text()) if exited else None
        if signalled:
            recorder.stopping()
        if api.has_stopped or (api.has_heard and code == 0):
            return AttemptEnded(reason=Reason.STOPPED, message="Saved and stopped.")
        if code == 0:
            return AttemptEnded(reason=Reason.COMPLETED, message="")
        if signalled and not api.listens:
            return AttemptEnded(
                reason=Reason.STOPPED, message="Stopped. The script does not save when it is evicted."
            )
        if signalled and exited:
            return AttemptEnded(reason=Reason.STOPPED, message="Evicted before the save was whole.")
        if code:
            return self._failure(code)
        if not launcher.is_held(self._environment.shared / launcher.READY):
            return AttemptEnded(
                reason=Reason.HEAD_LOST, message="The process that runs the script was killed."
            )
        return self._stall(api)

    def _failure(self, code: int) -> AttemptEnded:
        if any(RAY_OUT_OF_MEMORY in line for line in self._output.last_lines):
            message = "Ray killed a process because its pod ran out of memory. Raise spec.compute.memory."
            return AttemptEnded(reason=Reason.OUT_OF_MEMORY, message=message)
        how = f"ended with exit code {code}" if code > 0 else f"was killed by {signal.Signals(-code).name}"
        return AttemptEnded(reason=Reason.SCRIPT_FAILED, message=f"The script {how}. {self._output.cause()}")

    def _stall(self, api: ScriptApi) -> AttemptEnded | None:
        """Only a script that reports can be seen to stall."""
        if not (api.heard_at and api.progress):
            return None
        limits, step = self._spec.limits, api.progress.step
        limit = limits.start_seconds if step == api.progress.total_steps else limits.stall_seconds
        if time.monotonic() - api.heard_at <= limit:
            return None
        return AttemptEnded(
            reason=Reason.STALLED,
            message=f"The script has reported nothing for {limit} s, since step {step}.",
        )


def _checkpoints(run: RunContext) -> Checkpoints:
    own, source = run.folder.checkpoints(_ANY_SCRIPT), run.resume_from
    if source and not own.latest():
        log.info("Continuing the run in %s.", source.path)
        if not own.copy_from(source.checkpoints(_ANY_SCRIPT)):
            raise source.nothing_to_resume()
    return own
