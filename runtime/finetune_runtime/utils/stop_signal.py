"""How a process hears that it must stop, and keeps its pod alive until it has saved."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from finetune_api.protocol import BUSY_FILE, STOP_FILE


@dataclass(frozen=True)
class StopSignal:
    """The other side of the pods' preStop hook. A local run sets it from its signal handlers."""

    folder: Path

    def set(self) -> None:
        (self.folder / STOP_FILE).touch()

    def is_set(self) -> bool:
        return (self.folder / STOP_FILE).exists()

    @contextmanager
    def delaying_termination(self) -> Iterator[None]:
        """Makes the hook wait. The kernel drops the lock of a process that dies, so none is left behind."""
        with (self.folder / BUSY_FILE).open("a") as busy:
            fcntl.flock(busy, fcntl.LOCK_SH)
            yield
