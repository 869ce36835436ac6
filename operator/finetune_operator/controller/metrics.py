"""What Prometheus can scrape. No label holds a job's name, and queues past a limit share one label."""

import time
from collections import Counter as Tally
from collections.abc import Iterator
from datetime import datetime

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from finetune_api.base import Json, now
from finetune_api.spec import Compute
from finetune_api.status import Phase, Status
from finetune_operator.controller.cache import Cache
from finetune_operator.decide.observed import is_true, nested_get
from finetune_operator.kinds import JOBS

MAX_QUEUES = 500

_BY_QUEUE = ("job_namespace", "queue")
_WAITS = (1, 10, 60, 300, 1800, 7200, 21_600, 86_400)
_COUNTS = ("preemptions", "retries", "steps_repeated")


class Metrics(Collector):
    def __init__(self, cache: Cache) -> None:
        self._cache, self._queues = cache, set[tuple[str, str]]()
        self._acting, self._collected_at = False, time.monotonic()
        self.registry = registry = CollectorRegistry()
        registry.register(self)  # first, since it adds to the GPU seconds
        ProcessCollector(registry=registry)

        def by_queue(name: str, meaning: str) -> Counter:
            return Counter(f"finetune_{name}", meaning, _BY_QUEUE, registry=registry)

        self._counts = {
            name: by_queue(name, f"The sum of the jobs' {name.replace('_', ' ')}.") for name in _COUNTS
        }
        self._gpu_seconds = by_queue("gpu_seconds", "GPUs that admitted jobs hold, times seconds.")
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
        self._acting, self._collected_at = acting, time.monotonic()

    def count(self, namespace: str, before: Status, after: Status) -> None:
        labels = self._labels(namespace, after.queue)
        for name, counter in self._counts.items():
            counter.labels(*labels).inc(max(0, getattr(after, name) - getattr(before, name)))
        waits = self._waits.labels(*labels)
        if (
            before.phase == Phase.QUEUED
            and after.phase in (Phase.STARTING, Phase.RUNNING)
            and before.phase_time
        ):
            waits.observe((now() - before.phase_time).total_seconds())

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """A replica that stands by has no figures of jobs, so a sum counts each job once."""
        seconds, self._collected_at = time.monotonic() - self._collected_at, time.monotonic()
        phases, ages = Tally[tuple[str, ...]](), dict[tuple[str, str], float]()
        for job in list(self._cache.all(JOBS)) if self._acting else ():
            labels, phase = (
                self._labels(job["metadata"]["namespace"], job["status"].get("queue")),
                job["status"].get("phase", ""),
            )
            phases[*labels, phase] += 1
            if is_true(job["status"], "Admitted"):
                self._gpu_seconds.labels(*labels).inc(_gpus(job) * seconds)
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
        yield from (jobs, oldest)

    def _labels(self, namespace: str, queue: str | None) -> tuple[str, str]:
        if queue and len(self._queues) < MAX_QUEUES:
            self._queues.add((namespace, queue))
        return (namespace, queue) if queue and (namespace, queue) in self._queues else ("other", "other")


def _gpus(job: Json) -> int:
    compute = Compute.model_construct(
        **{name: job["spec"].get("compute", {}).get(name) for name in ("accelerator", "gpusPerWorker")}
    )
    return compute.gpus * int(nested_get(job, "spec", "compute", "workers") or 1)


def _unsaved_seconds(status: Json) -> float:
    moments = filter(None, (status.get("phaseTime"), nested_get(status, "checkpoint", "time")))
    return (now() - max(map(datetime.fromisoformat, moments), default=now())).total_seconds()
