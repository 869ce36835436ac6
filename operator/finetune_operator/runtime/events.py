"""Kubernetes Events for the changes in a job's status that a person would want to hear of."""

from collections.abc import Iterator
from datetime import datetime

from finetune_api.base import Json
from finetune_api.job import API_VERSION, KIND
from finetune_api.reasons import Reason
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


def events_for(metadata: Json, before: Status, after: Status, now: datetime) -> Iterator[Json]:
    # Training and Validating take turns too often to be news.
    if after.phase == before.phase and (after.reason == before.reason or after.phase == Phase.RUNNING):
        return
    if after.reason == Reason.SUBMITTED:  # it lasts a moment, and in a burst would be a third of the writes
        return
    running = after.phase == Phase.RUNNING
    subject = {key: metadata[key] for key in ("name", "namespace", "uid")}
    yield {
        "metadata": {
            "generateName": f"{metadata['name'][:200].rstrip('.-')}-",
            "namespace": metadata["namespace"],
        },
        "involvedObject": {"apiVersion": API_VERSION, "kind": KIND} | subject,
        "type": "Normal" if running or after.reason in _ROUTINE else "Warning",
        "reason": after.phase if running else after.reason,
        "message": after.message,
        "source": {"component": "finetune-operator"},
        "firstTimestamp": now.isoformat(),
        "lastTimestamp": now.isoformat(),
        "count": 1,
    }
