"""Passes what a script prints on to the log, and finds the cause of its failure in it."""

import logging
import re
from collections import deque
from pathlib import Path

log = logging.getLogger(__name__)

MAX_LOGGED_BYTES = 50 * 2**20  # a log in a bucket is kept in memory
_LONGEST_LINE = 16_384
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_RAYS_OWN = re.compile(r"\((PlacementGroupCleaner|SplitCoordinator|TrainController|autoscaler|raylet)\b")
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception)\b\S*(: |$)")


class LogTailer:
    def __init__(self, file: Path) -> None:
        self._file, self._position = file, 0
        self.last_lines: deque[str] = deque(maxlen=200)

    def forward(self, to_end: bool = False) -> None:
        with self._file.open("rb") as file:
            file.seek(self._position)
            while line := file.readline(_LONGEST_LINE):
                if not (line.endswith(b"\n") or len(line) == _LONGEST_LINE or to_end):
                    return
                before, self._position = self._position, self._position + len(line)
                # A progress bar draws over itself.
                text = _COLOURS.sub("", line.decode(errors="replace")).rstrip().rpartition("\r")[2]
                if text:
                    self.last_lines.append(text)
                if text and self._position <= MAX_LOGGED_BYTES:
                    log.log(logging.DEBUG if _RAYS_OWN.match(text) else logging.INFO, "%s", text)
                elif before <= MAX_LOGGED_BYTES < self._position:
                    log.warning("The script has printed %d MiB. The rest is left out.", before // 2**20)

    def cause(self) -> str:
        """The last exception, or else the last line."""
        exceptions = [line for line in self.last_lines if _EXCEPTION.match(line)]
        return (exceptions or list(self.last_lines) or ["It printed nothing."])[-1]
