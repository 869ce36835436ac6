"""Kueue skips a Workload that is like one which it has just found no room for, and gives it no cause."""

from collections import defaultdict
from collections.abc import Callable, Hashable

from finetune_api.base import Json
from finetune_api.reasons import Reason
from finetune_operator.decide.observed import condition
from finetune_operator.decide.verdict import reason_for

_OF_ALL_ALIKE = (Reason.EXCEEDS_QUEUE_CAPACITY, Reason.NO_MATCHING_HARDWARE)


class Verdicts:
    """Lends such a job the last verdict on any job of its shape, if that was that it can never fit."""

    def __init__(self, on_change: Callable[[str], None]) -> None:
        self._on_change = on_change
        self._shapes: dict[str, Hashable] = {}
        self._jobs: dict[Hashable, set[str]] = defaultdict(set)
        self._latest: dict[Hashable, tuple[int, Json | None]] = {}

    def of(self, job_uid: str, shape: Hashable, workload: Json) -> Json | None:
        """`shape` is all that decides whether the job can ever fit."""
        if self._shapes.get(job_uid) != shape:
            self.forget(job_uid)
            self._shapes[job_uid] = shape
            self._jobs[shape].add(job_uid)
        known_at, known = self._latest.get(shape, (0, None))
        if not (own := condition(workload["status"], "QuotaReserved")):
            return known
        is_waiting, version = own["status"] != "True", int(workload["metadata"]["resourceVersion"])
        reason = reason_for(own) if is_waiting else Reason.WAITING_FOR_QUOTA
        if reason in _OF_ALL_ALIKE and version < known_at:  # the quota may have been raised since
            return known and own
        if reason in (*_OF_ALL_ALIKE, Reason.WAITING_FOR_QUOTA) and version > known_at:
            self._latest[shape] = version, own if reason in _OF_ALL_ALIKE else None
            if reason != reason_for(known or {}):
                for other in self._jobs[shape] - {job_uid}:
                    self._on_change(other)
        return own if is_waiting else None

    def forget(self, job_uid: str) -> None:
        if (shape := self._shapes.pop(job_uid, None)) is not None:
            self._jobs[shape].remove(job_uid)
            if not self._jobs[shape]:
                del self._jobs[shape]
                self._latest.pop(shape, None)
