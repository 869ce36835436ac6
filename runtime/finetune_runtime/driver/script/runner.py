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
from finetune_api.spec import Spec
from finetune_runtime.driver.attempt import Run
from finetune_runtime.driver.recorder import Journal
from finetune_runtime.driver.retry_policy import ending_of
from finetune_runtime.driver.script import launcher
from finetune_runtime.driver.script.api import Desk
from finetune_runtime.driver.script.logs import Output
from finetune_runtime.engine.events import Ended
from finetune_runtime.run_folder.checkpoints import Checkpoints
from finetune_runtime.run_folder.layout import SCRIPT_OUTPUT_FOLDER, Result
from finetune_runtime.storage.errors import storage_errors
from finetune_runtime.utils.http_server import Server
from finetune_runtime.utils.threads import in_background

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
_ANY_SCRIPT = "script"
"""The fingerprint of a script's checkpoints. Mended code may continue them."""


@dataclass(frozen=True)
class Stage:
    """Where a script runs."""

    shared: Path
    """The folder that the launcher is in."""
    host: str
    processes: int
    uses_gpus: bool
    spread: bool = False
    """Whether Ray has more than one machine."""


def install_launcher(shared: Path) -> None:
    helper = Path(finetune_script.__file__).parent
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(helper, shared / launcher.LIBRARY / helper.name, ignore=ignored, dirs_exist_ok=True)
    launcher.publish(shared / "launcher.py", Path(launcher.__file__).read_text(encoding="utf-8"))


class Steward:
    """The launcher must be ready."""

    def __init__(self, spec: Spec, stage: Stage, get_code: Callable[[], Path | None]) -> None:
        self._spec, self._stage, self._get_code = spec, stage, get_code
        self._output = Output(stage.shared / launcher.OUTPUT)
        self._desk: Desk | None = None

    def do(self, run: Run, journal: Journal) -> Result | Ended:
        failed = Future[Ended | None]()
        in_background(lambda: failed.set_result(self._order(run, journal)))
        while not wait([failed], POLL_SECONDS).done:
            if run.notice.given():
                return Ended(reason=Reason.STOPPED, message="Stopped with nothing to save.")
        if end := failed.result():
            return end
        desk = self._desk
        assert desk
        while not (end := self._look(desk, run, journal)):
            time.sleep(POLL_SECONDS)
        desk.is_over = True
        desk.trackers.close(end.reason)
        if end.reason != Reason.COMPLETED:
            return end
        steps = desk.progress.step if desk.progress else 0
        return Result(
            steps=steps, resumed_from_step=desk.resumed.step if desk.resumed else 0, metrics=desk.metrics
        )

    def release(self, linger_seconds: float) -> None:
        """The script goes when the launcher does."""

    def _order(self, run: Run, journal: Journal) -> Ended | None:
        spec, stage = self._spec, self._stage
        assert spec.custom
        try:
            with storage_errors():
                code = self._get_code()
                self._desk = Desk(run, journal, _checkpoints(run), spec.checkpoint.keep)
        except Exception as error:
            return ending_of(error)
        server = Server(stage.host, 0, self._desk.routes, secrets.token_hex(32))
        in_background(server.serve_forever)
        job = {
            "host": stage.host,
            "port": server.server_port,
            "key": server.key,
            "notice": str(run.notice.folder),
            "output": str(run.folder.place / SCRIPT_OUTPUT_FOLDER),
            "processes": stage.processes,
            "uses_gpus": stage.uses_gpus,
            "every_seconds": spec.checkpoint.every_seconds,
            "every_steps": spec.checkpoint.every_steps,
        }
        order = spec.custom.to_json() | {
            "folder": code and str(code),
            "ships_code": bool(code and stage.spread),
            "packages": str(run.notice.folder / "packages"),  # the one folder that every pod may write to
            # Ray expands ${NAME} in a variable.
            "variables": {"FINETUNE_JOB": json.dumps(job).replace("$", "\\u0024")},
        }
        launcher.publish(stage.shared / launcher.ORDER, json.dumps(order))
        journal.advance(Reason.TRAINING, self._desk.progress)
        return None

    def _look(self, desk: Desk, run: Run, journal: Journal) -> Ended | None:
        exited, noticed = (self._stage.shared / launcher.EXIT).exists(), run.notice.given()
        self._output.forward(to_end=exited)
        code = int((self._stage.shared / launcher.EXIT).read_text()) if exited else None
        if noticed:
            journal.stopping()
        if desk.has_stopped or (desk.has_heard and code == 0):
            return Ended(reason=Reason.STOPPED, message="Saved and stopped.")
        if code == 0:
            return Ended(reason=Reason.COMPLETED, message="")
        if noticed and not desk.listens:
            return Ended(
                reason=Reason.STOPPED, message="Stopped. The script does not save when it is evicted."
            )
        if noticed and exited:
            return Ended(reason=Reason.STOPPED, message="Evicted before the save was whole.")
        if code:
            return self._failure(code)
        if not launcher.is_held(self._stage.shared / launcher.READY):
            return Ended(reason=Reason.HEAD_LOST, message="The process that runs the script was killed.")
        return self._stall(desk)

    def _failure(self, code: int) -> Ended:
        if any(RAY_OUT_OF_MEMORY in line for line in self._output.last_lines):
            message = "Ray killed a process because its pod ran out of memory. Raise spec.compute.memory."
            return Ended(reason=Reason.OUT_OF_MEMORY, message=message)
        how = f"ended with exit code {code}" if code > 0 else f"was killed by {signal.Signals(-code).name}"
        return Ended(reason=Reason.SCRIPT_FAILED, message=f"The script {how}. {self._output.cause()}")

    def _stall(self, desk: Desk) -> Ended | None:
        """Only a script that reports can be seen to stall."""
        if not (desk.heard_at and desk.progress):
            return None
        limits, step = self._spec.limits, desk.progress.step
        limit = limits.start_seconds if step == desk.progress.total_steps else limits.stall_seconds
        if time.monotonic() - desk.heard_at <= limit:
            return None
        return Ended(
            reason=Reason.STALLED,
            message=f"The script has reported nothing for {limit} s, since step {step}.",
        )


def _checkpoints(run: Run) -> Checkpoints:
    own, source = run.folder.checkpoints(_ANY_SCRIPT), run.resume_from
    if source and not own.latest():
        log.info("Continuing the run in %s.", source.place)
        if not own.adopt(source.checkpoints(_ANY_SCRIPT)):
            raise source.nothing_to_resume()
    return own
