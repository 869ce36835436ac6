"""Checks everything that a job needs of a cluster, each with its remedy."""

import json
from collections.abc import Callable
from datetime import datetime
from functools import cached_property

from finetune.cluster import paths
from finetune.cluster.api import Absent, Api
from finetune.cluster.queues import queues_in
from finetune.errors import FineTuneError, NotAvailable
from finetune.tables import Row
from finetune_api.base import ApiModel, Json, now
from finetune_api.job import GROUP, HELPER_QUEUE, OPERATOR_LEASE, PLURAL

_OLDEST_KUBERNETES = (1, 30)
_STALE_SECONDS = 120  # this machine's clock may differ from the operator's
_AUTOPILOT_GROUP = "auto.gke.io"
_NEEDED = [
    *((verb, GROUP, PLURAL, "") for verb in ("create", "list", "watch", "patch", "delete")),
    ("list", "", "pods", ""),
    ("get", "", "pods", "portforward"),
    ("list", "kueue.x-k8s.io", "localqueues", ""),
]


class Check(ApiModel):
    name: str
    ok: bool
    finding: str

    def row(self) -> Row:
        return {"check": self.name, "result": "ok" if self.ok else "FAILED", "finding": self.finding}


class Doctor:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._namespace = api, namespace

    def checks(self) -> list[Check]:
        """Raises if there is no cluster to check."""
        version = self._api.request("GET", "/version")
        examinations: dict[str, Callable[[], str]] = {
            "Kubernetes": lambda: self._kubernetes(version),
            "Kueue": self._kueue,
            "KubeRay": self._kuberay,
            "Operator": self._operator,
            "Permissions": self._permissions,
            "Queues": self._queues,
        }
        if self._api.find(f"/apis/{_AUTOPILOT_GROUP}"):
            examinations["Autopilot"] = self._autopilot
        return [self._check(name, examine) for name, examine in examinations.items()]

    def _check(self, name: str, examine: Callable[[], str]) -> Check:
        try:
            return Check(name=name, ok=True, finding=examine())
        except FineTuneError as error:
            return Check(name=name, ok=False, finding=str(error))

    def _kubernetes(self, version: Json) -> str:
        if (int(version["major"]), int(version["minor"].rstrip("+"))) < _OLDEST_KUBERNETES:
            raise NotAvailable(f"{version['gitVersion']} is too old. Upgrade to 1.30 or later.")
        return f"{version['gitVersion']} at {self._api.server}"

    def _kueue(self) -> str:
        return self._controller("Kueue", "0.17", paths.KUEUE, "preemptionGates", "kueue-controller-manager")

    def _kuberay(self) -> str:
        return self._controller(
            "KubeRay", "1.6", "/apis/ray.io/v1", "preRunningDeadlineSeconds", "kuberay-operator"
        )

    def _controller(self, name: str, oldest: str, root: str, newest_field: str, deployment: str) -> str:
        """The version is told by a field that it added, since an image's tag can be anything."""
        if not (schema := self._api.find(f"/openapi/v3{root}")):
            raise NotAvailable(
                f"The cluster does not serve {root.removeprefix('/apis/')}. Install {name} {oldest} or later."
            )
        if f'"{newest_field}"' not in json.dumps(schema):
            raise NotAvailable(f"It is too old. Upgrade {name} and its CRDs to {oldest} or later.")
        if not (found := self._named("/apis/apps/v1/deployments", deployment)):
            return f"{oldest} or later. There is no Deployment {deployment}, as when the cloud hosts it."
        if not found["status"].get("availableReplicas"):
            raise NotAvailable(
                f"It is not running. See the Deployment {found['metadata']['namespace']}/{deployment}."
            )
        return f"{oldest} or later, running {found['spec']['template']['spec']['containers'][0]['image']}"

    def _operator(self) -> str:
        if not (self._api.find(f"/apis/{GROUP}") and self._lease):
            raise NotAvailable(
                "It is not installed, or has never started. Install the finetune-operator chart."
            )
        home, renewed = self._lease["metadata"]["namespace"], self._lease["spec"]["renewTime"]
        if (
            not self._lease["spec"].get("holderIdentity")
            or (now() - datetime.fromisoformat(renewed)).total_seconds() > _STALE_SECONDS
        ):
            raise NotAvailable(
                f"No replica has acted since {renewed[:19]}. See the Deployment {home}/finetune-operator."
            )
        if (served := self._setting("namespaces")) and self._namespace not in served.split(","):
            raise NotAvailable(
                f"It does not serve {self._namespace}. Use another, or add it to the chart's watchNamespaces."
            )
        output = self._setting("default-output") or "not set, so each job needs spec.output"
        return f"{self._setting('version')} in {home}. The default output is {output}."

    def _permissions(self) -> str:
        missing = []
        for verb, group, resource, part in _NEEDED:
            wanted = {
                "namespace": self._namespace,
                "verb": verb,
                "group": group,
                "resource": resource,
                "subresource": part,
            }
            path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
            if not self._api.request("POST", path, {"spec": {"resourceAttributes": wanted}})["status"][
                "allowed"
            ]:
                missing.append(f"{verb} {resource}/{part}".rstrip("/"))
        if missing:
            raise NotAvailable(
                f"In {self._namespace} you may not {', '.join(missing)}. Ask for the role finetune-editor."
            )
        return f"You may run jobs in {self._namespace}."

    def _queues(self) -> str:
        try:
            queues = queues_in(self._api, self._namespace)
        except Absent:
            raise NotAvailable("There are none without Kueue. Install it.") from None
        if not (active := [queue.name for queue in queues if not queue.problem]):
            problems = "".join(f" {queue.name}: {queue.problem}." for queue in queues)
            raise NotAvailable(
                f"{self._namespace} has no active LocalQueue.{problems} Add it to the chart's teams."
            )
        default = self._setting("default-queue")
        advice = f"The default is {default}." if default in active else "Each job needs spec.queue.name."
        helpers = paths.within(paths.KUEUE, self._namespace, "localqueues", HELPER_QUEUE)
        if "default" in active and not self._api.find(helpers):
            advice += f" Without a LocalQueue {HELPER_QUEUE}, uploads and logs wait while default is full."
        return f"{', '.join(active)}. {advice}"

    def _autopilot(self) -> str:
        """Standard clusters may serve its API too, so this is never a failure."""
        helpers = "" if self._setting("helper-disk") else " The chart needs values-autopilot.yaml."
        return (
            "On Autopilot, a pod is evicted past 1Gi of disk unless the job sets spec.compute.disk."
            f" GPUs need spec.compute.accelerator, and graceSeconds is cut to 600.{helpers}"
        )

    @cached_property
    def _lease(self) -> Json | None:
        return self._named("/apis/coordination.k8s.io/v1/leases", OPERATOR_LEASE)

    def _setting(self, name: str) -> str:
        return str((self._lease or {}).get("metadata", {}).get("annotations", {}).get(f"{GROUP}/{name}", ""))

    def _named(self, path: str, name: str) -> Json | None:
        """In any namespace, and of several the oldest, which no later namesake can hide."""
        found = self._api.items(path, fieldSelector=f"metadata.name={name}")
        return min(found, key=lambda item: item["metadata"]["creationTimestamp"], default=None)
