"""What Prometheus can scrape. No label holds a job's name, and queues past a limit share one label."""

from collections import Counter as Tally
from collections.abc import Iterator
from datetime import datetime

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from finetune_api.base import Json, now
from finetune_api.status import Phase, Status
from finetune_operator.controller.cache import Cache
from finetune_operator.controller.spend import Labels, Spend, uncounted_gpu_seconds
from finetune_operator.decide.observed import nested_get
from finetune_operator.kinds import JOBS

MAX_QUEUES = 500

_BY_QUEUE = ("job_namespace", "queue")
_WAITS = (1, 10, 60, 300, 1800, 7200, 21_600, 86_400)
_COUNTS = ("preemptions", "retries", "steps_repeated")


class Metrics(Collector):
    def __init__(self, cache: Cache, spend: Spend) -> None:
        self._cache, self._spend, self._queues = cache, spend, set[tuple[str, str]]()
        self._acting, self._shown_spend = False, Tally[Labels]()
        self.registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)

        def by_queue(name: str, meaning: str) -> Counter:
            return Counter(f"finetune_{name}", meaning, _BY_QUEUE, registry=registry)

        self._counts = {
            name: by_queue(name, f"The sum of the jobs' {name.replace('_', ' ')}.") for name in _COUNTS
        }
        self._waits = Histogram(
            "finetune_queue_wait_seconds",
            "From queueing to admission.",
            _BY_QUEUE,
            buckets=_WAITS,
            registry=registry,
        )
        self.reconcile_seconds = Histogram(
            "finetune_reconcile_seconds", "Time to reconcile a job.", registry=registry
        )
        self.reconcile_errors = Counter(
            "finetune_reconcile_errors", "Reconciles that failed.", registry=registry
        )
        self.reports = Counter(
            "finetune_reports", "Progress reports, by HTTP status.", ["code"], registry=registry
        )
        self.backlog = Gauge(
            "finetune_reconcile_backlog", "Jobs that wait for a reconcile.", registry=registry
        )
        Gauge("finetune_acting", "1 on the replica that acts.", registry=registry).set_function(
            lambda: self._acting
        )

    def set_acting(self, acting: bool) -> None:
        self._acting = acting

    def count(self, namespace: str, before: Status, after: Status) -> None:
        labels = self._labels(namespace, after.queue)
        for name, counter in self._counts.items():
            counter.labels(*labels).inc(max(0, getattr(after, name) - getattr(before, name)))
        if after.usage and (
            spent := after.usage.gpu_seconds - (before.usage.gpu_seconds if before.usage else 0)
        ):
            # A job that changes its queue has spent them in the old one.
            queue = self._labels(namespace, before.queue or after.queue)
            self._spend.totals[*queue, after.usage.accelerator or ""] += spent
        waits = self._waits.labels(*labels)
        if (
            before.phase == Phase.QUEUED
            and after.phase in (Phase.STARTING, Phase.RUNNING)
            and before.phase_time
        ):
            waits.observe((now() - before.phase_time).total_seconds())

    def count_deleted(self, job: Json) -> None:
        if self._acting:
            self._spend.totals += self._uncounted(job)

    def collect(self) -> Iterator[Metric]:
        """A replica that stands by has no figures of jobs, so a sum counts each job once."""
        spend = self._spend.totals.copy()
        phases, ages = Tally[tuple[str, ...]](), dict[tuple[str, str], float]()
        for job in list(self._cache.all(JOBS)) if self._acting else ():
            labels, phase = (
                self._labels(job["metadata"]["namespace"], job["status"].get("queue")),
                job["status"].get("phase", ""),
            )
            phases[*labels, phase] += 1
            spend.update(self._uncounted(job))
            if phase == Phase.RUNNING:
                ages[labels] = max(ages.get(labels, 0), _unsaved_seconds(job["status"]))
        jobs = GaugeMetricFamily("finetune_jobs", "FineTuneJobs.", labels=[*_BY_QUEUE, "phase"])
        for key, count in phases.items():
            jobs.add_metric(key, count)
        oldest = GaugeMetricFamily(
            "finetune_checkpoint_age_seconds",
            "The longest that a running job has not saved.",
            labels=_BY_QUEUE,
        )
        for labels, age in ages.items():
            oldest.add_metric(labels, age)
        gpu_seconds = CounterMetricFamily(
            "finetune_gpu_seconds",
            "GPUs that jobs have held, times seconds.",
            labels=[*_BY_QUEUE, "accelerator"],
        )
        # A release may be dated before the last scrape, and Prometheus takes any fall for a restart.
        self._shown_spend |= spend
        for key, seconds in self._shown_spend.items() if self._acting else ():
            gpu_seconds.add_metric(key, seconds)
        yield from (jobs, oldest, gpu_seconds)

    def _uncounted(self, job: Json) -> Tally[Labels]:
        if not (seconds := uncounted_gpu_seconds(job)):
            return Tally()
        status = job["status"]
        queue = self._labels(job["metadata"]["namespace"], status.get("queue"))
        return Tally({(*queue, status["usage"].get("accelerator", "")): seconds})

    def _labels(self, namespace: str, queue: str | None) -> tuple[str, str]:
        if queue and len(self._queues) < MAX_QUEUES:
            self._queues.add((namespace, queue))
        return (namespace, queue) if queue and (namespace, queue) in self._queues else ("other", "other")


def _unsaved_seconds(status: Json) -> float:
    moments = filter(None, (status.get("phaseTime"), nested_get(status, "checkpoint", "time")))
    return (now() - max(map(datetime.fromisoformat, moments), default=now())).total_seconds()
