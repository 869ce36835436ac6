"""Lets contenders load and compile at once, and still be timed on an idle machine.

Each shares a lock while it warms up, and has it alone while it is timed.
"""

import fcntl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_LOCK = Path(tempfile.gettempdir()) / "finetune-benchmark.lock"


@contextmanager
def warming_up() -> Iterator[int]:
    """No contender is timed meanwhile. Yields a descriptor, which one of them may be given."""
    with _LOCK.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        try:
            yield file.fileno()
        finally:
            end_turn(file.fileno())  # a contender's children may outlive it


def wait_for_turn(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_EX)


def end_turn(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)
