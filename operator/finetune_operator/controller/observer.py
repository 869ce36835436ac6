"""Gathers what is known of a job."""

import time
from contextlib import suppress
from dataclasses import replace

from finetune_api.base import Json, now
from finetune_api.job import INSPECTS_LABEL, JOB_UID_LABEL, FineTuneJob
from finetune_api.protocol import ProgressReport
from finetune_api.reasons import JobError
from finetune_operator.controller.cache import Cache, is_controlled_by
from finetune_operator.controller.kube import Kube
from finetune_operator.controller.queue_positions import QueuePositions
from finetune_operator.decide.observed import Observed, nested_get
from finetune_operator.kinds import CLAIMS, JOBS, PODS, PRIORITIES, RAYJOBS, WORKLOADS
from finetune_operator.render.volumes import claims_of
from finetune_operator.settings import Settings

_CLAIM_SECONDS = 2  # a burst of jobs mostly names the same few


class Observer:
    def __init__(self, cache: Cache, kube: Kube, settings: Settings, positions: QueuePositions) -> None:
        self._cache, self._kube, self._settings, self._positions = cache, kube, settings, positions
        self._claims: dict[str, Json | None] = {}
        self._claims_forgotten_at = 0.0
        self.reports: dict[str, ProgressReport] = {}
        self.refusals: dict[str, str] = {}
        self.launching: dict[str, str] = {}
        """The purpose of each inspector that is being created, by its job."""

    def forget(self, uid: str) -> None:
        self.reports.pop(uid, None)
        self.refusals.pop(uid, None)

    def inspector_slots(self, for_files: bool = False) -> int:
        labels = (pod["metadata"]["labels"] for pod in self._cache.inspectors.values())
        pods = {(each[JOB_UID_LABEL], each[INSPECTS_LABEL]) for each in labels} | self.launching.items()
        limit = self._settings.max_file_pods if for_files else self._settings.max_inspectors
        return limit - sum((purpose == "files") == for_files for _, purpose in pods)

    async def observe(self, job: FineTuneJob, stored: Json) -> Observed:
        cache, uid, priority = self._cache, job.metadata.uid, job.spec.queue.priority
        rayjob = _newest_of(cache.owned_by(stored, RAYJOBS), stored)
        pods = cache.owned_by(stored, PODS)
        observed = Observed(
            job=job,
            now=now(),
            settings=self._settings,
            rayjob=rayjob,
            workload=_newest_of(cache.owned_by(rayjob, WORKLOADS), rayjob),
            pods=[pod for pod in pods if not _purpose(pod)],
            inspector=_newest_of([pod for pod in pods if _purpose(pod) not in (None, "files")], stored),
            files_pod=_newest_of([pod for pod in pods if _purpose(pod) == "files"], stored),
            report=self.reports.get(uid),
            position=self._positions.of(uid),
            resume_from=self._resumed_folder(job),
            refusal=self.refusals.get(uid),
            priority_exists=not priority
            or any(p["metadata"]["name"] == priority for p in cache.all(PRIORITIES)),
            kuberay_installed=RAYJOBS in cache.installed,
            last_taken=cache.last_taken,
            kueue_installed=WORKLOADS in cache.installed,
        )
        claims = {}
        if not (rayjob or job.status.finished or job.spec.suspend):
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
        wanted = job.metadata.namespace, job.spec.resume_from
        others = (
            j for j in self._cache.all(JOBS) if (j["metadata"]["namespace"], j["metadata"]["name"]) == wanted
        )
        folder: str | None = nested_get(next(others, None), "status", "runFolder")
        return folder


def _purpose(pod: Json) -> str | None:
    purpose: str | None = pod["metadata"]["labels"].get(INSPECTS_LABEL)
    return purpose


def _newest_of(items: list[Json], owner: Json | None) -> Json | None:
    return next(
        (item for item in reversed(items) if owner and is_controlled_by(item, owner["metadata"]["uid"])), None
    )
