"""Gathers what is known of a job."""

import re
import time
from contextlib import suppress
from dataclasses import replace

from finetune_api.base import Json, now
from finetune_api.job import FILES_ANNOTATION, HELPER_QUEUE, INSPECTS_LABEL, JOB_UID_LABEL, FineTuneJob
from finetune_api.protocol import ProgressReport
from finetune_api.reasons import JobError
from finetune_operator.controller.cache import Cache, is_controlled_by
from finetune_operator.controller.kube import Kube
from finetune_operator.controller.queue_positions import QueuePositions
from finetune_operator.controller.verdicts import Verdicts
from finetune_operator.decide.observed import Observed, condition, nested_get
from finetune_operator.kinds import (
    ADMISSION_CHECKS,
    CLAIMS,
    FLAVORS,
    JOBS,
    LOCAL_QUEUES,
    PODS,
    PRIORITIES,
    RAYJOBS,
    WORKLOADS,
)
from finetune_operator.render.names import JOB_NAME_LABEL
from finetune_operator.render.rayjob import GPU
from finetune_operator.render.volumes import claims_of
from finetune_operator.settings import Settings

_CLAIM_SECONDS = 2  # a burst of jobs mostly names the same few


class Observer:
    def __init__(
        self, cache: Cache, kube: Kube, settings: Settings, positions: QueuePositions, verdicts: Verdicts
    ) -> None:
        self._cache, self._kube, self._settings, self._positions = cache, kube, settings, positions
        self._verdicts = verdicts
        self._claims: dict[str, Json | None] = {}
        self._claims_forgotten_at = 0.0
        self.reports: dict[str, ProgressReport] = {}
        self.refusals: dict[str, str] = {}
        self.launching: dict[str, str] = {}
        """The purpose of each inspector that is being created, by its job."""

    def forget(self, uid: str) -> None:
        self.reports.pop(uid, None)
        self.refusals.pop(uid, None)
        self._verdicts.forget(uid)

    def inspector_slots(self, for_files: bool = False) -> int:
        labels = (pod["metadata"]["labels"] for pod in self._cache.inspectors.values())
        pods = {(each[JOB_UID_LABEL], each[INSPECTS_LABEL]) for each in labels} | self.launching.items()
        limit = self._settings.max_file_pods if for_files else self._settings.max_inspectors
        return limit - sum((purpose == "files") == for_files for _, purpose in pods)

    async def observe(self, job: FineTuneJob, stored: Json) -> Observed:
        cache, uid, priority = self._cache, job.metadata.uid, job.spec.queue.priority
        rayjob = _newest_of(cache.owned_by(stored, RAYJOBS), stored)
        workload = _newest_of(cache.owned_by(rayjob, WORKLOADS), rayjob)
        pods = cache.owned_by(stored, PODS)
        observed = Observed(
            job=job,
            now=now(),
            settings=self._settings,
            rayjob=rayjob,
            workload=workload,
            pods=[pod for pod in pods if not _purpose(pod)],
            inspector=_newest_of([pod for pod in pods if _purpose(pod) not in (None, "files")], stored),
            files_pod=_newest_of([pod for pod in pods if _purpose(pod) == "files"], stored),
            report=self.reports.get(uid),
            position=self._positions.of(uid),
            verdict=workload and self._verdicts.of(uid, self._shape(job, workload), workload),
            preemptor=self._preemptor(job, workload),
            flavor_accelerator=self._flavor_accelerator(workload),
            check_controllers=self._check_controllers(workload),
            has_helper_queue=bool(cache.named(LOCAL_QUEUES, HELPER_QUEUE, job.metadata.namespace)),
            resume_from=self._resumed_folder(job),
            refusal=self.refusals.get(uid),
            priority_exists=not priority or bool(cache.named(PRIORITIES, priority)),
            kuberay_installed=RAYJOBS in cache.installed,
            last_taken=cache.last_taken,
            kueue_installed=WORKLOADS in cache.installed,
        )
        claims = {}
        wants_files = FILES_ANNOTATION in job.metadata.annotations and not observed.files_pod
        if wants_files or not (rayjob or job.status.finished or job.spec.suspend):
            with suppress(JobError):  # `decide` comes to the same error
                for name in filter(None, [*claims_of(observed.job_config()), self._settings.cache_claim]):
                    claims[name] = await self._claim(CLAIMS.path(job.metadata.namespace, name))
        # After the last wait, so that no other job takes the room before this one's is noted.
        return replace(
            observed,
            claims=claims,
            room_for_inspector=self.inspector_slots() > 0,
            room_for_files_pod=self.inspector_slots(True) > 0,
        )

    async def _claim(self, path: str) -> Json | None:
        if time.monotonic() - self._claims_forgotten_at > _CLAIM_SECONDS:
            self._claims, self._claims_forgotten_at = {}, time.monotonic()
        claim = self._claims.get(path) or await self._kube.find(path)
        self._claims[path] = claim
        return claim

    def _resumed_folder(self, job: FineTuneJob) -> str | None:
        if job.status.resumed_folder or not job.spec.resume_from or "/" in job.spec.resume_from:
            return job.status.resumed_folder
        other = self._cache.named(JOBS, job.spec.resume_from, job.metadata.namespace)
        folder: str | None = nested_get(other, "status", "runFolder")
        return folder

    def _shape(self, job: FineTuneJob, workload: Json) -> tuple[object, ...]:
        local = self._cache.named(LOCAL_QUEUES, workload["spec"].get("queueName", ""), job.metadata.namespace)
        return nested_get(local, "spec", "clusterQueue"), job.spec.compute, str(job.spec.pod_template)

    def _preemptor(self, job: FineTuneJob, workload: Json | None) -> str | None:
        """Whoever reads this job's status may see the jobs of its namespace, and perhaps no others."""
        said = condition(nested_get(workload, "status"), "Evicted").get("message", "")
        found = re.search(r"JobUID: ([-\w]+)", said)
        if not (found and (rayjob := self._cache.get(RAYJOBS, found[1]))):
            return None
        is_near = rayjob["metadata"]["namespace"] == job.metadata.namespace
        return rayjob["metadata"]["labels"].get(JOB_NAME_LABEL) if is_near else None

    def _flavor_accelerator(self, workload: Json | None) -> str | None:
        assigned = nested_get(workload, "status", "admission", "podSetAssignments") or [{}]
        name: str | None = nested_get(assigned[0], "flavors", GPU)
        labels = nested_get(self._cache.named(FLAVORS, name or ""), "spec", "nodeLabels") or {}
        return labels.get(self._settings.accelerator_label) or name

    def _check_controllers(self, workload: Json | None) -> dict[str, str]:
        names = (check["name"] for check in nested_get(workload, "status", "admissionChecks") or [])
        checks = filter(None, (self._cache.named(ADMISSION_CHECKS, name) for name in names))
        return {check["metadata"]["name"]: check["spec"]["controllerName"] for check in checks}


def _purpose(pod: Json) -> str | None:
    purpose: str | None = pod["metadata"]["labels"].get(INSPECTS_LABEL)
    return purpose


def _newest_of(items: list[Json], owner: Json | None) -> Json | None:
    return next(
        (item for item in reversed(items) if owner and is_controlled_by(item, owner["metadata"]["uid"])), None
    )
