"""The runner of a script: has the launcher start it, and watches it to its end."""

import json
import logging
import secrets
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import finetune_script
from finetune_api.reasons import Reason
from finetune_api.result import Result
from finetune_api.spec import Spec
from finetune_api.spec.root import SAVE_SECONDS
from finetune_runtime.driver.attempt import RunContext
from finetune_runtime.driver.recorder import AttemptRecorder
from finetune_runtime.driver.script import launcher
from finetune_runtime.driver.script.api import ScriptApi
from finetune_runtime.driver.script.monitor import ScriptMonitor
from finetune_runtime.driver.supervision import supervise
from finetune_runtime.engine.events import AttemptEnded
from finetune_runtime.run_folder.checkpoints import Checkpoints
from finetune_runtime.run_folder.layout import SCRIPT_OUTPUT_FOLDER
from finetune_runtime.utils.http_server import Server

log = logging.getLogger(__name__)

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

    def prepare(self, run: RunContext, recorder: AttemptRecorder) -> None:
        self._run, self._recorder, self._code = run, recorder, self._get_code()
        self._api = ScriptApi(run, recorder, _checkpoints(run), self._spec.checkpoint.keep)

    def run(self) -> Result | AttemptEnded:
        api, stop_signal = self._api, self._run.stop_signal
        server = Server(self._environment.host, 0, api.routes, secrets.token_hex(32))
        self._launch(server)
        self._recorder.advance(Reason.TRAINING, api.progress)
        monitor = ScriptMonitor(
            self._environment.shared, api, server, self._recorder, self._spec.limits, stop_signal
        )
        end: AttemptEnded = supervise(monitor, stop_signal)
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

    def _launch(self, server: Server) -> None:
        spec, environment, run, code = self._spec, self._environment, self._run, self._code
        assert spec.custom
        job = {
            "host": environment.host,
            "port": server.port,
            "key": server.key,
            "signals": str(run.stop_signal.folder),
            "output": str(run.folder.path / SCRIPT_OUTPUT_FOLDER),
            "processes": environment.processes,
            "uses_gpus": environment.uses_gpus,
            "every_seconds": SAVE_SECONDS
            if spec.checkpoint.every_seconds is None
            else spec.checkpoint.every_seconds,
            "every_steps": spec.checkpoint.every_steps,
        }
        launch_spec = spec.custom.to_json() | {
            "folder": code and str(code),
            "ships_code": bool(code and environment.distributed),
            # The one folder that every pod may write to.
            "packages": str(run.stop_signal.folder / "packages"),
            # Ray expands ${NAME} in a variable.
            "variables": {"FINETUNE_JOB": json.dumps(job).replace("$", "\\u0024")},
        }
        launcher.publish(environment.shared / launcher.LAUNCH_SPEC, json.dumps(launch_spec))


def _checkpoints(run: RunContext) -> Checkpoints:
    own, source = run.folder.checkpoints(_ANY_SCRIPT), run.resume_from
    if source and not own.latest():
        log.info("Continuing the run in %s.", source.path)
        if not own.copy_from(source.checkpoints(_ANY_SCRIPT)):
            raise source.nothing_to_resume()
    return own
