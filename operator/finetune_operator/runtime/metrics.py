"""What Prometheus can scrape. No label holds a job's name, so their number stays bounded."""

from collections import Counter as Tally
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from finetune_api.status import Status
from finetune_operator.kinds import JOBS
from finetune_operator.runtime.cache import Cache


class Metrics(Collector):
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        self.reconcile_seconds = Histogram(
            "finetune_reconcile_seconds", "Time to reconcile a job.", registry=registry
        )
        self.reconcile_errors = Counter(
            "finetune_reconcile_errors", "Reconciles that failed.", registry=registry
        )
        self.reports = Counter(
            "finetune_reports", "Progress reports, by HTTP status.", ["code"], registry=registry
        )
        self._counts = {
            field: Counter(
                f"finetune_{field}", f"The sum of all jobs' {field.replace('_', ' ')}.", registry=registry
            )
            for field in ("preemptions", "retries", "steps_repeated")
        }

    def count(self, before: Status, after: Status) -> None:
        for field, counter in self._counts.items():
            counter.inc(getattr(after, field) - getattr(before, field))

    def collect(self) -> Iterator[GaugeMetricFamily]:
        jobs = GaugeMetricFamily("finetune_jobs", "FineTuneJobs.", labels=["job_namespace", "queue", "phase"])
        for labels, count in Tally(
            (job["metadata"]["namespace"], job["status"].get("queue", ""), job["status"].get("phase", ""))
            for job in self._cache.all(JOBS)
        ).items():
            jobs.add_metric(labels, count)
        yield jobs
