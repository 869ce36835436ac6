"""Kubernetes Events for the changes in a job's status that a person would want to hear of."""

from collections.abc import Iterator
from datetime import datetime

from finetune_api.base import Json
from finetune_api.job import API_VERSION, KIND
from finetune_api.reasons import Reason, one_line
from finetune_api.status import Phase, Status

_ROUTINE = {
    Reason.UPLOADING,
    Reason.WAITING_FOR_QUOTA,
    Reason.WAITING_FOR_ADMISSION_CHECK,
    Reason.SUSPENDED,
    Reason.STARTING_PODS,
    Reason.READING_RESULT,
    Reason.COMPLETED,
}

_Event = tuple[bool, str | None, str | None]
"""Whether it is routine, its reason and its message."""


def events_for(metadata: Json, before: Status, after: Status, now: datetime) -> Iterator[Json]:
    involved = {key: metadata[key] for key in ("name", "namespace", "uid")}
    for routine, reason, message in (*_of_execution(before, after), *_of_phase(before, after)):
        yield {
            "metadata": {
                "generateName": f"{metadata['name'][:200].rstrip('.-')}-",
                "namespace": metadata["namespace"],
            },
            "involvedObject": {"apiVersion": API_VERSION, "kind": KIND} | involved,
            "type": "Normal" if routine else "Warning",
            "reason": reason,
            "message": message,
            "source": {"component": "finetune-operator"},
            "firstTimestamp": now.isoformat(),
            "lastTimestamp": now.isoformat(),
            "count": 1,
        }


def _of_phase(before: Status, after: Status) -> Iterator[_Event]:
    # Training and Validating take turns too often to be news.
    if after.phase == before.phase and (after.reason == before.reason or after.phase == Phase.RUNNING):
        return
    if after.reason == Reason.SUBMITTED:  # it lasts a moment, and in a burst would be a third of the writes
        return
    running = after.phase == Phase.RUNNING
    yield running or after.reason in _ROUTINE, after.phase if running else after.reason, after.message


def _of_execution(before: Status, after: Status) -> Iterator[_Event]:
    earlier, execution = before.execution, after.execution
    if execution and (earlier is None or earlier.path != execution.path):
        yield True, "PathChosen", one_line(execution.summary)
    if execution and execution.caution and not (earlier and earlier.caution):
        yield False, "NetworkBound", execution.caution
