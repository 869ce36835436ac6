"""This process's signs of life. Work that can be long gives one for each file, chunk or batch.

Nothing that may repeat for ever gives one, unless it has a limit of its own.
"""

import sys
import time
from typing import BinaryIO

CHUNK_BYTES = 2**20

_beat_at, _doing, _modules = time.monotonic(), "starting", 0


def beat(doing: str, silent_seconds: float = 0) -> None:
    """`doing` completes "No progress while ...", should no other sign follow.

    `silent_seconds` is added to the limit, for one long call that can give no sign.
    """
    global _beat_at, _doing
    _beat_at, _doing = time.monotonic() + silent_seconds, doing


def last_beat() -> tuple[float, str]:
    """A new module counts too, since importing torch from a streamed image can take minutes."""
    global _modules
    if _modules != len(sys.modules):
        _modules = len(sys.modules)
        beat(_doing, max(0, _beat_at - time.monotonic()))
    return _beat_at, _doing


def copy_stream(reader: BinaryIO, writer: BinaryIO, doing: str) -> None:
    while chunk := reader.read(CHUNK_BYTES):
        beat(doing)
        writer.write(chunk)
