"""The last known state of everything that is watched."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from finetune_api.base import Json
from finetune_api.job import GROUP, INSPECTS_LABEL
from finetune_operator.decide.observed import nested_get
from finetune_operator.kinds import JOBS, PODS, RAYJOBS, WATCHED, WORKLOADS, Kind

_METADATA = (
    "name",
    "namespace",
    "uid",
    "generation",
    "resourceVersion",
    "labels",
    "creationTimestamp",
    "deletionTimestamp",
    "ownerReferences",
)
_SPEC = ("suspend", "managedBy", "active", "queueName", "clusterQueue", "nodeLabels", "controllerName")


class Cache:
    def __init__(
        self, on_change: Callable[[str], None], on_job_deleted: Callable[[Json], None] = lambda _: None
    ) -> None:
        """`on_change` gets the UID of each job that a change concerns."""
        self._on_change, self._on_job_deleted = on_change, on_job_deleted
        self._objects: dict[Kind, dict[str, Json]] = {kind: {} for kind in WATCHED}
        self._owned: dict[tuple[Kind, str | None], list[str]] = defaultdict(list)
        self._named: dict[tuple[Kind, str | None, str], str] = {}
        self.installed: set[Kind] = set()
        self.inspectors: dict[str, Json] = {}
        self.last_taken: tuple[str, str] | None = None

    def get(self, kind: Kind, uid: str) -> Json | None:
        return self._objects[kind].get(uid)

    def named(self, kind: Kind, name: str, namespace: str | None = None) -> Json | None:
        """Only of the kinds that have no owner."""
        return self.get(kind, self._named.get((kind, namespace, name), ""))

    def all(self, kind: Kind) -> Iterable[Json]:
        return self._objects[kind].values()

    def owned_by(self, owner: Json | None, kind: Kind) -> list[Json]:
        """Oldest first. A label alone, copied to another namespace, makes nothing a job's."""
        if owner is None:
            return []
        found = (self._objects[kind][uid] for uid in self._owned.get((kind, owner["metadata"]["uid"]), ()))
        near = (item for item in found if item["metadata"]["namespace"] == owner["metadata"]["namespace"])
        return sorted(
            near, key=lambda item: (item["metadata"]["creationTimestamp"], item["metadata"]["name"])
        )

    def put(self, kind: Kind, item: Json) -> None:
        uid = item["metadata"]["uid"]
        if known := self.get(kind, uid):
            if _version(known) >= _version(item):  # the watch lags behind our own writes
                return
            self._unindex(kind, known)
        self._objects[kind][uid] = item = _slim(kind, item)
        if kind.owner_label:
            self._owned[kind, _owner_uid(kind, item)].append(uid)
        else:
            self._named[_name_key(kind, item)] = uid
        if kind == PODS and INSPECTS_LABEL in item["metadata"]["labels"]:
            self.inspectors[uid] = item
        if kind == WORKLOADS and (rayjob := self.get(RAYJOBS, _owner_uid(kind, item) or "")):
            taken = rayjob["metadata"]["creationTimestamp"], item["metadata"]["creationTimestamp"]
            self.last_taken = max(taken, self.last_taken or taken)
        self._announce(kind, item)

    def remove(self, kind: Kind, uid: str) -> None:
        if item := self._objects[kind].pop(uid, None):
            self._unindex(kind, item)
            self._announce(kind, item)
            if kind == JOBS:
                self._on_job_deleted(item)

    def drop_missing(self, kind: Kind, listed: dict[str, int], version: int) -> None:
        """kopf reports no deletion that happened while its watch was down."""
        for uid, item in list(self._objects[kind].items()):
            if uid not in listed and _version(item) <= version:
                self.remove(kind, uid)

    def lacking(self, kind: Kind, listed: dict[str, int]) -> dict[str, int]:
        """Those of the listed versions that are yet to arrive."""
        known = self._objects[kind]
        return {
            uid: version
            for uid, version in listed.items()
            if uid not in known or _version(known[uid]) < version
        }

    def _unindex(self, kind: Kind, item: Json) -> None:
        self.inspectors.pop(item["metadata"]["uid"], None)
        if kind.owner_label:
            key = kind, _owner_uid(kind, item)
            self._owned[key].remove(item["metadata"]["uid"])
            if not self._owned[key]:
                del self._owned[key]
        elif self._named.get(_name_key(kind, item)) == item["metadata"]["uid"]:
            del self._named[_name_key(kind, item)]

    def _announce(self, kind: Kind, item: Json) -> None:
        uid = item["metadata"]["uid"] if kind == JOBS else _owner_uid(kind, item)
        if kind == WORKLOADS:
            uid = _owner_uid(RAYJOBS, self.get(RAYJOBS, uid or ""))
        if uid:
            self._on_change(uid)


def is_controlled_by(item: Json, uid: str) -> bool:
    return any(owner["uid"] == uid for owner in item["metadata"].get("ownerReferences", []))


def _owner_uid(kind: Kind, item: Json | None) -> str | None:
    uid: str | None = nested_get(item, "metadata", "labels", kind.owner_label or "")
    return uid


def _name_key(kind: Kind, item: Json) -> tuple[Kind, str | None, str]:
    return kind, item["metadata"].get("namespace"), item["metadata"]["name"]


def _version(item: Json) -> int:
    return int(item["metadata"]["resourceVersion"])


def _slim(kind: Kind, item: Json) -> Json:
    """Leaves out pod templates and managed fields, which are most of the bytes and are never read."""
    metadata = {key: item["metadata"][key] for key in _METADATA if key in item["metadata"]}
    spec = item.get("spec") or {}
    annotations = item["metadata"].get("annotations") or {}
    metadata["annotations"] = {
        key: value for key, value in annotations.items() if key.startswith(f"{GROUP}/")
    }
    status = item.get("status") or {}
    if kind != JOBS:
        spec = {key: spec[key] for key in _SPEC if key in spec}
    slim: Json = _interned({"metadata": metadata, "spec": spec, "status": status})
    return slim


def _interned(value: Any) -> Any:
    """All jobs have the same keys."""
    if isinstance(value, dict):
        return {sys.intern(key): _interned(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_interned, value))
    return value
