"""The one worker of a local run, without Ray. It is a process, so that the run outlives its crash."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Self

from finetune_runtime.utils.startup import tune_process
from finetune_runtime.workers.worker import Hardware, load_engine


class ChildProcess:
    """Start it early: it loads torch while the driver reads the data."""

    def __init__(self) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - closed on exit
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=self._output,
            start_new_session=True,  # Ctrl-C must let it save
        )

    def launch(self, work: Callable[[int], None], hardware: Hardware) -> None:
        self._process.communicate(pickle.dumps(work))
        if code := self._process.returncode:
            self._output.seek(0)
            ending = f"\nthe process died of signal {-code}." if code < 0 else ""
            raise ChildProcessError(self._output.read().decode(errors="replace") + ending)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()


def main() -> None:
    tune_process()
    load_engine()
    if pickled := sys.stdin.buffer.read():  # from the parent alone
        pickle.loads(pickled)(0)
    os._exit(0)  # unloading torch takes a second


if __name__ == "__main__":
    main()
