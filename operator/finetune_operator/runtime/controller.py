"""Gathers what is known of a job, decides, stores the status, and then acts."""

import logging
from contextlib import suppress
from dataclasses import replace

from finetune_api.base import Json, now
from finetune_api.job import API_VERSION, KIND, FineTuneJob, parse_job
from finetune_api.pod import Report
from finetune_api.reasons import JobError
from finetune_api.status import Phase, Status
from finetune_operator.decide.conditions import conditions_for
from finetune_operator.decide.decision import decide
from finetune_operator.decide.observed import Action, Create, Delete, Observed, Patch, dig
from finetune_operator.kinds import CLAIMS, EVENTS, JOBS, PODS, PRIORITIES, RAYJOBS, WORKLOADS
from finetune_operator.render.names import INSPECTS_LABEL, JOB_UID_LABEL
from finetune_operator.render.pod import claims_of
from finetune_operator.runtime.cache import Cache
from finetune_operator.runtime.events import events_for
from finetune_operator.runtime.kube import ApiError, Kube
from finetune_operator.runtime.metrics import Metrics
from finetune_operator.runtime.positions import Positions
from finetune_operator.runtime.workqueue import WorkQueue
from finetune_operator.settings import Settings

log = logging.getLogger(__name__)


class Controller:
    def __init__(self, kube: Kube, settings: Settings) -> None:
        self._kube, self._settings = kube, settings
        self.queue = WorkQueue()
        self.cache = Cache(self.queue.add)
        self.positions = Positions(self.cache, kube, self.queue.add)
        self.metrics = Metrics(self.cache)
        self._reports: dict[str, Report] = {}
        self._refusals: dict[str, str] = {}
        self._launching: set[str] = set()

    def take_report(self, job_uid: str, report: Report) -> None:
        known = self._reports.get(job_uid)
        if not (known and known.outcome):  # an earlier report may arrive after the last
            self._reports[job_uid] = report
            self.queue.add(job_uid)

    async def work(self) -> None:
        while True:
            uid = await self.queue.take()
            try:
                with self.metrics.reconcile_seconds.time():
                    self.queue.done(uid, await self._reconcile(uid))
            except Exception as error:
                self.queue.failed(uid)
                if not (isinstance(error, ApiError) and error.status == 409):  # the cache was a moment behind
                    self.metrics.reconcile_errors.inc()
                    log.warning("Job %s: %s", uid, error, exc_info=not isinstance(error, ApiError))
            finally:
                self._launching.discard(uid)

    async def _reconcile(self, uid: str) -> float | None:
        stored = self.cache.get(JOBS, uid)
        if stored is None or stored["metadata"].get("deletionTimestamp"):
            self._reports.pop(uid, None)
            self._refusals.pop(uid, None)
            return None
        try:
            job = parse_job({"apiVersion": API_VERSION, "kind": KIND} | stored)
        except JobError as error:
            await self._refuse(stored, error)
            return None

        decision = decide(await self._observe(job, stored))
        if any(isinstance(action, Create) and action.kind == PODS for action in decision.actions):
            self._launching.add(uid)
        await self._store(stored, job.status, decision.status)
        for action in decision.actions:
            await self._act(uid, action)
        if decision.status.finished:
            self._reports.pop(uid, None)
        return decision.recheck_seconds

    async def _observe(self, job: FineTuneJob, stored: Json) -> Observed:
        cache, uid, priority = self.cache, job.metadata.uid, job.spec.queue.priority
        rayjobs = [item for item in cache.owned_by(stored, RAYJOBS) if _is_controlled_by(item, uid)]
        rayjob = rayjobs[-1] if rayjobs else None
        pods = cache.owned_by(stored, PODS)
        observed = Observed(
            job=job,
            now=now(),
            settings=self._settings,
            rayjob=rayjob,
            workload=next(reversed(cache.owned_by(rayjob, WORKLOADS)), None),
            pods=[pod for pod in pods if not _is_inspector(pod)],
            inspector=next((pod for pod in pods if _is_inspector(pod) and _is_controlled_by(pod, uid)), None),
            report=self._reports.get(uid),
            position=self.positions.of(uid),
            resume_from=self._resumed_folder(job),
            refusal=self._refusals.get(uid),
            priority_exists=not priority
            or any(p["metadata"]["name"] == priority for p in cache.all(PRIORITIES)),
            kuberay_installed=RAYJOBS in cache.installed,
            kueue_installed=WORKLOADS in cache.installed,
            room_for_inspector=self._inspectors() < self._settings.max_inspectors,
        )
        if rayjob or job.status.finished or job.spec.suspend:
            return observed
        claims = {}
        with suppress(JobError):  # `decide` comes to the same error
            for name in claims_of(observed.assignment()):
                claims[name] = await self._kube.find(CLAIMS.path(job.metadata.namespace, name))
        return replace(observed, claims=claims)

    def _resumed_folder(self, job: FineTuneJob) -> str | None:
        if job.status.resumed_folder or not job.spec.resume_from:
            return job.status.resumed_folder
        wanted = job.metadata.namespace, job.spec.resume_from
        others = (
            j for j in self.cache.all(JOBS) if (j["metadata"]["namespace"], j["metadata"]["name"]) == wanted
        )
        folder: str | None = dig(next(others, None), "status", "runFolder")
        return folder

    def _inspectors(self) -> int:
        running = {
            pod["metadata"]["labels"][JOB_UID_LABEL] for pod in self.cache.all(PODS) if _is_inspector(pod)
        }
        return len(running | self._launching)

    async def _refuse(self, stored: Json, error: JobError) -> None:
        """For a spec that got past the API server's validation, as one from a newer CRD might."""
        before = Status.model_validate(stored["status"])
        if before.phase is None:
            after = Status(phase=Phase.FAILED, reason=error.reason, message=error.message, phase_time=now())
            await self._store(stored, before, after.replace(conditions=conditions_for(after, now())))

    async def _store(self, stored: Json, before: Status, after: Status) -> None:
        if after == before:
            return
        metadata = stored["metadata"]
        body = {"apiVersion": API_VERSION, "kind": KIND} | stored | {"status": after.to_json()}
        path = f"{JOBS.path(metadata['namespace'], metadata['name'])}/status"
        written = await self._kube.request("PUT", path, body, fieldValidation="Strict")
        if self.cache.get(JOBS, metadata["uid"]):
            self.cache.put(JOBS, written)
        self.metrics.count(before, after)
        for event in events_for(metadata, before, after, now()):
            log.info(
                "%s/%s: %s, %s: %s",
                metadata["namespace"],
                metadata["name"],
                after.phase,
                after.reason,
                after.message,
            )
            with suppress(ApiError):  # the status says the same
                await self._kube.request("POST", EVENTS.path(metadata["namespace"]), event)

    async def _act(self, uid: str, action: Action) -> None:
        if isinstance(action, Create):
            return await self._create(uid, action)
        metadata = action.target["metadata"]
        path = action.kind.path(metadata["namespace"], metadata["name"])
        try:
            match action:
                case Patch():
                    await self._kube.request("PATCH", path, action.changes)
                case Delete():
                    options = {"preconditions": {"uid": metadata["uid"]}, "propagationPolicy": "Background"}
                    await self._kube.request("DELETE", path, options)
        except ApiError as error:
            if error.status != 404:
                raise
            self.cache.remove(action.kind, metadata["uid"])

    async def _create(self, uid: str, action: Create) -> None:
        path = action.kind.path(action.body["metadata"]["namespace"])
        try:
            # Strict, or a KubeRay too old for token authentication would drop that field without a word.
            self.cache.put(
                action.kind, await self._kube.request("POST", path, action.body, fieldValidation="Strict")
            )
            self._refusals.pop(uid, None)
        except ApiError as error:
            if error.status not in (0, 409, 429):
                self._refusals.setdefault(uid, str(error))
            raise


def _is_inspector(pod: Json) -> bool:
    return INSPECTS_LABEL in pod["metadata"]["labels"]


def _is_controlled_by(item: Json, uid: str) -> bool:
    return any(owner["uid"] == uid for owner in item["metadata"].get("ownerReferences", []))
