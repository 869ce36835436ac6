"""execution.json: what a run has found out about the fast paths, and the one that it is trying just now."""

from typing import Literal, Self

from finetune_api.base import ApiModel
from finetune_api.result import Record
from finetune_api.status import MemorySettings

PLAIN, UNPADDED, GRAPHS, COMPILED = "plain", "unpadded", "graphs", "compiled"
RUNGS = (UNPADDED, GRAPHS, COMPILED)


class PathCheck(ApiModel):
    outcome: Literal["passed", "useless", "failed"]
    """A rung that is right, but slower or too large, is useless. The rungs above it may still pass."""
    reason: str | None = None
    seconds: float | None = None
    """Of the passes that were timed."""


class ExecutionRecord(Record):
    setting: str = ""
    """The devices, versions and precision that the checks hold for."""
    rungs: dict[str, PathCheck] = {}
    plain_seconds: float | None = None
    path: str = PLAIN
    """The one that trains."""
    trying: str | None = None
    """Written before a rung runs, and cleared after, since a kill or a hang leaves no other trace."""
    attempt: int = 0
    """The one that is trying."""
    crashed_from: int | None = None
    """The step that the last attempt began at, if it crashed while `path` trained."""

    def with_check(self, rung: str, check: PathCheck) -> Self:
        return self.replace(rungs=self.rungs | {rung: check}, trying=None, crashed_from=None)

    def with_failure(self, rung: str, cause: str) -> Self:
        reason = f"The {rung} path failed: {cause.rstrip('.')}."
        return self.with_check(rung, PathCheck(outcome="failed", reason=reason))


class MemoryRecord(Record):
    """memory.json, which is written once a GPU has run out of memory."""

    setting: str
    """The devices that it holds for."""
    settings: MemorySettings
    rows: int
