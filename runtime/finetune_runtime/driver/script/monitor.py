"""Watches a user's script until it ends, is evicted or stalls."""

import signal
import time
from pathlib import Path

from finetune_api.protocol import RAY_OUT_OF_MEMORY
from finetune_api.reasons import Reason
from finetune_api.spec import Limits
from finetune_runtime.driver.recorder import AttemptRecorder
from finetune_runtime.driver.script import launcher
from finetune_runtime.driver.script.api import ScriptApi
from finetune_runtime.driver.script.logs import LogTailer
from finetune_runtime.driver.supervision import POLL_SECONDS
from finetune_runtime.engine.events import AttemptEnded
from finetune_runtime.utils import heartbeat
from finetune_runtime.utils.http_server import Server
from finetune_runtime.utils.stop_signal import StopSignal


class ScriptMonitor:
    """While the script waits for the run folder, that work's own heartbeat counts instead of its reports."""

    def __init__(
        self,
        shared: Path,
        api: ScriptApi,
        server: Server,
        recorder: AttemptRecorder,
        limits: Limits,
        stop_signal: StopSignal,
    ) -> None:
        self._shared, self._api, self._server = shared, api, server
        self._recorder, self._limits, self._stop_signal = recorder, limits, stop_signal
        self._output = LogTailer(shared / launcher.OUTPUT)

    def poll(self) -> AttemptEnded | None:
        time.sleep(POLL_SECONDS)
        if not self._server.calls:
            heartbeat.beat("using the run folder")
        api, exit_file = self._api, self._shared / launcher.SCRIPT_EXIT_CODE
        code = int(exit_file.read_text()) if exit_file.exists() else None
        self._output.forward(to_end=code is not None)
        if api.has_stopped or (api.has_acknowledged_stop and code == 0):
            return AttemptEnded(reason=Reason.STOPPED, message="Saved and stopped.")
        if code == 0:
            return AttemptEnded(reason=Reason.COMPLETED, message="")
        if code and self._stop_signal.is_set():
            return self.stop() or AttemptEnded(
                reason=Reason.STOPPED, message="Evicted before the save was whole."
            )
        if code:
            return self._failure(code)
        if not (launcher.is_held(self._shared / launcher.READY) or self._stop_signal.is_set()):
            return AttemptEnded(
                reason=Reason.HEAD_LOST, message="The process that runs the script was killed."
            )
        return None

    def stop(self) -> AttemptEnded | None:
        self._recorder.stopping()
        if self._api.handles_stop:
            return None
        return AttemptEnded(
            reason=Reason.STOPPED, message="Stopped. The script does not save when it is evicted."
        )

    def last_sign(self) -> tuple[float, int] | None:
        """Only a script that reports can be seen to stall."""
        active_at, progress, limits = self._api.reported_at, self._api.progress, self._limits
        if not (active_at and progress) or self._server.calls:
            return None
        active_at = max(
            active_at, *(at for route, at in self._server.used_at.items() if route != "/heartbeat")
        )
        return (
            active_at,
            limits.start_seconds if progress.step == progress.total_steps else limits.stall_seconds,
        )

    def explain_stall(self, seconds: int) -> AttemptEnded:
        assert self._api.progress
        message = f"The script has reported nothing for {seconds} s, since step {self._api.progress.step}."
        return AttemptEnded(reason=Reason.STALLED, message=message)

    def _failure(self, code: int) -> AttemptEnded:
        if any(RAY_OUT_OF_MEMORY in line for line in self._output.last_lines):
            message = "Ray killed a process because its pod ran out of memory. Raise spec.compute.memory."
            return AttemptEnded(reason=Reason.OUT_OF_MEMORY, message=message)
        how = f"ended with exit code {code}" if code > 0 else f"was killed by {signal.Signals(-code).name}"
        return AttemptEnded(reason=Reason.SCRIPT_FAILED, message=f"The script {how}. {self._output.cause()}")
