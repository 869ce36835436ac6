"""For each job that needs it: observes, decides, stores the status, and then acts."""

import asyncio
import logging
import time
from contextlib import suppress
from itertools import islice

from finetune_api.base import Json, now
from finetune_api.job import API_VERSION, INSPECTS_LABEL, KIND, parse_job
from finetune_api.protocol import ProgressReport
from finetune_api.reasons import JobError
from finetune_api.status import Phase, Status
from finetune_operator.controller.cache import Cache, is_controlled_by
from finetune_operator.controller.events import events_for
from finetune_operator.controller.kube import ApiError, Kube
from finetune_operator.controller.metrics import Metrics
from finetune_operator.controller.observer import Observer
from finetune_operator.controller.queue_positions import QueuePositions
from finetune_operator.controller.spend import Spend
from finetune_operator.controller.verdicts import Verdicts
from finetune_operator.controller.workqueue import WorkQueue
from finetune_operator.decide.conditions import conditions_for
from finetune_operator.decide.decision import decide
from finetune_operator.decide.observed import Action, Create, Delete, Patch
from finetune_operator.kinds import EVENTS, JOBS, PODS, WATCHED
from finetune_operator.settings import Settings

log = logging.getLogger(__name__)

WORKERS = 16


class Reconciler:
    def __init__(self, kube: Kube, settings: Settings) -> None:
        self._kube, self._settings = kube, settings
        self.queue = WorkQueue()
        self.cache = Cache(self._changed, lambda job: self.metrics.count_deleted(job))
        self.spend = Spend(kube, settings.namespace)
        self.metrics: Metrics = Metrics(self.cache, self.spend)
        self.metrics.backlog.set_function(lambda: len(self.queue))
        self._positions = QueuePositions(self.cache, kube, self._changed)
        self._observer = Observer(self.cache, kube, settings, self._positions, Verdicts(self._changed))
        self._acting = False
        self._awaiting_room: dict[str, None] = {}
        self._held_reports: dict[str, ProgressReport] = {}
        self._next_report_at: dict[str, float] = {}

    async def run(self) -> None:
        """Until it is cancelled. The cache must be filled."""
        await self._positions.refresh()  # or the first reconcile would erase each job's
        await self.spend.load()
        self.queue, self._acting = WorkQueue(), True
        self.metrics.set_acting(True)
        for job in self.cache.all(JOBS):
            status = job["status"]
            is_news = status.get("observedGeneration") != job["metadata"]["generation"]
            self.queue.add(
                job["metadata"]["uid"],
                urgent=is_news or status.get("phase") in (Phase.STARTING, Phase.RUNNING),
            )
        try:
            async with asyncio.TaskGroup() as group:
                chores = self._positions.poll, self.spend.keep_saving, self._wake_throttled
                for chore in (*chores, *[self._work] * WORKERS):
                    group.create_task(chore())
        finally:
            self.queue, self._acting = WorkQueue(), False
            self.metrics.set_acting(False)

    def take_report(self, job_uid: str, report: ProgressReport) -> None:
        """However often a job reports its progress, that costs one write in `report_seconds`."""
        known = self._observer.reports.get(job_uid)
        if known and known.outcome:  # an earlier report may arrive after the last
            return
        is_planned = job_uid in self._held_reports
        self._held_reports[job_uid] = report
        if report.outcome:
            self._release_report(job_uid)
            return
        if report.attempts and report.attempts[-1].end_time:  # the reconcile after the pods' end needs it
            self._observer.reports[job_uid] = report
        if not is_planned:
            delay = self._next_report_at.get(job_uid, 0) - time.monotonic()
            asyncio.get_running_loop().call_later(delay, self._release_report, job_uid)

    def _release_report(self, job_uid: str) -> None:
        """Until now it was held back, or any other reconcile of the job would have written it."""
        if report := self._held_reports.pop(job_uid, None):
            self._observer.reports[job_uid] = report
            self._next_report_at[job_uid] = time.monotonic() + self._settings.report_seconds
            self._changed(job_uid)

    def _changed(self, uid: str) -> None:
        if self._acting:
            self.queue.add(uid)

    async def _wake_throttled(self) -> None:
        while True:
            await asyncio.sleep(1)
            for uid in list(islice(self._awaiting_room, max(0, self._observer.inspector_slots()))):
                self._changed(uid)

    async def _work(self) -> None:
        while True:
            uid = await self.queue.take()
            try:
                with self.metrics.reconcile_seconds.time():
                    self.queue.done(uid, await self._reconcile(uid))
            except Exception as error:
                self._awaiting_room.pop(uid, None)
                self.queue.failed(uid)
                # After a conflict, or once the job is gone, the cache was only a moment behind.
                if not (isinstance(error, ApiError) and error.status == 409) and self.cache.get(JOBS, uid):
                    self.metrics.reconcile_errors.inc()
                    log.warning("%s", error, exc_info=not isinstance(error, ApiError), extra={"uid": uid})
            finally:
                self._observer.launching.pop(uid, None)

    async def _reconcile(self, uid: str) -> float | None:
        stored = self.cache.get(JOBS, uid)
        if stored is None or stored["metadata"].get("deletionTimestamp"):
            self._forget(uid)
            return None
        try:
            job = parse_job({"apiVersion": API_VERSION, "kind": KIND} | stored)
        except JobError as error:
            await self._refuse(stored, error)
            return None

        decision = decide(await self._observer.observe(job, stored))
        for action in decision.actions:
            if isinstance(action, Create) and action.kind == PODS:
                self._observer.launching[uid] = action.body["metadata"]["labels"][INSPECTS_LABEL]
        if decision.throttled:
            self._awaiting_room[uid] = None
        else:
            self._awaiting_room.pop(uid, None)
        await self._store(stored, job.status, decision.status)
        if decision.status.finished or decision.status.requeue_time:  # the next RayJob makes its own report
            self._forget(uid)
        for action in decision.actions:
            await self._act(uid, action)
        return decision.recheck_seconds

    def _forget(self, uid: str) -> None:
        self._observer.forget(uid)
        self._awaiting_room.pop(uid, None)
        self._held_reports.pop(uid, None)
        self._next_report_at.pop(uid, None)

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
        try:
            written = await self._kube.request("PUT", path, body, fieldValidation="Strict")
        except ApiError as error:
            if error.status == 404:
                self.cache.remove(JOBS, metadata["uid"])
            raise
        if self.cache.get(JOBS, metadata["uid"]):
            self.cache.put(JOBS, written)
        self.metrics.count(metadata["namespace"], before, after)
        for event in events_for(metadata, before, after, now()):
            fields = {"namespace": metadata["namespace"], "job": metadata["name"]}
            log.info("%s", after.message, extra=fields | {"phase": after.phase, "reason": after.reason})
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
        namespace, name = action.body["metadata"]["namespace"], action.body["metadata"]["name"]
        try:
            # Strict, or a KubeRay too old for token authentication would drop that field without a word.
            made = await self._kube.request(
                "POST", action.kind.path(namespace), action.body, fieldValidation="Strict"
            )
        except ApiError as error:
            found = await self._kube.find(action.kind.path(namespace, name)) if error.status == 409 else None
            if not (found and is_controlled_by(found, uid)):
                if found or error.status not in (0, 409, 429):
                    # The first is kept, since a message that differs each time would be written each time.
                    cause = f"{error}, and is not this job's" if found else str(error)
                    self._observer.refusals.setdefault(uid, cause)
                raise
            made = found
        if action.kind in WATCHED:
            self.cache.put(action.kind, made)
            self._observer.refusals.pop(uid, None)
