import asyncio

from finetune_api.protocol import Outcome, ProgressReport
from finetune_operator.controller.cache import Cache
from finetune_operator.controller.metrics import MAX_QUEUES, Metrics
from finetune_operator.controller.reconciler import Reconciler
from finetune_operator.controller.spend import Spend
from finetune_operator.controller.verdicts import Verdicts
from finetune_operator.controller.workqueue import WorkQueue
from finetune_operator.kinds import JOBS, RAYJOBS, WORKLOADS
from finetune_operator.settings import Settings
from tests.operator.builders import admitted, pending, workload


def item(uid, version, namespace="team", labels=None):
    metadata = {"uid": uid, "name": uid, "namespace": namespace, "resourceVersion": str(version)}
    return {"metadata": metadata | {"labels": labels or {}, "creationTimestamp": ""}}


def test_a_workload_leads_back_to_its_job():
    changed = []
    cache = Cache(changed.append)
    cache.put(RAYJOBS, item("rayjob", 1, labels={RAYJOBS.owner_label: "job"}))
    cache.put(WORKLOADS, item("ours", 2, labels={WORKLOADS.owner_label: "rayjob"}))
    cache.put(WORKLOADS, item("other", 3, labels={WORKLOADS.owner_label: "some-batch-job"}))
    cache.remove(WORKLOADS, "ours")
    assert changed == ["job"] * 3


def test_a_copied_label_owns_nothing_in_another_namespace():
    cache = Cache(lambda _: None)
    cache.put(RAYJOBS, item("forged", 1, "elsewhere", {RAYJOBS.owner_label: "job"}))
    assert cache.owned_by(item("job", 1), RAYJOBS) == []


def test_old_news_does_not_replace_new():
    cache = Cache(lambda _: None)
    cache.put(JOBS, item("job", 10))
    cache.put(JOBS, item("job", 9))
    assert cache.get(JOBS, "job")["metadata"]["resourceVersion"] == "10"


def test_a_listing_drops_what_was_deleted_but_not_what_came_after_it():
    cache = Cache(lambda _: None)
    for uid, version in (("listed", 1), ("deleted", 2), ("newer", 9)):
        cache.put(JOBS, item(uid, version))
    cache.drop_missing(JOBS, {"listed": 1}, 5)
    assert [job["metadata"]["uid"] for job in cache.all(JOBS)] == ["listed", "newer"]


def test_the_queue_hands_a_job_to_one_worker_and_loses_no_request():
    async def scenario():
        queue = WorkQueue()
        for key in "aab":
            queue.add(key)
        taken = [await queue.take()]
        for key in "ac":
            queue.add(key)
        taken += [await queue.take(), await queue.take()]
        queue.failed("b")
        queue.done("a")
        queue.done("c", again_in=0)
        return taken + [await queue.take() for _ in range(3)]

    assert asyncio.run(asyncio.wait_for(scenario(), 30)) == list("abcacb")


def test_a_change_goes_before_the_routine_looks():
    async def scenario():
        queue = WorkQueue()
        for key in "abc":
            queue.add(key, urgent=False)
        queue.add("new")
        queue.add("c")
        return [await queue.take() for _ in range(4)], len(queue)

    assert asyncio.run(asyncio.wait_for(scenario(), 30)) == (["new", "c", "a", "b"], 0)


def test_queues_past_the_limit_share_one_label():
    cache = Cache(lambda _: None)
    for number in range(MAX_QUEUES + 50):
        cache.put(JOBS, item(str(number), 1) | {"status": {"phase": "Queued", "queue": f"typo-{number}"}})
    metrics = Metrics(cache, Spend(None, "system"))
    metrics.set_acting(True)

    samples = next(metrics.collect()).samples
    assert len(samples) == MAX_QUEUES + 1
    assert (samples[-1].labels["queue"], samples[-1].value) == ("other", 50)


def test_progress_waits_for_its_turn_whatever_else_changes_and_an_outcome_does_not():
    async def scenario():
        controller, seen = Reconciler(None, Settings(report_seconds=0.3)), []
        ended = ProgressReport(retries=4, outcome=Outcome(reason="Completed", message=""))
        for report, pause in [
            (ProgressReport(retries=1), 0),
            (ProgressReport(retries=2), 0),
            (ProgressReport(retries=3), 0.4),
            (ended, 0),
            (ProgressReport(), 0.4),
        ]:
            controller.take_report("job", report)
            await asyncio.sleep(pause)
            await asyncio.sleep(0)
            seen.append(controller._observer.reports["job"].retries)
        return seen

    assert asyncio.run(scenario()) == [1, 1, 3, 4, 4]


def test_a_job_that_kueue_skipped_gets_the_verdict_on_its_like_until_that_is_outdated():
    woken = []
    verdicts = Verdicts(woken.append)

    def verdict(job, seen, version, shape="large"):
        seen["metadata"]["resourceVersion"] = version
        return (verdicts.of(job, shape, seen) or {}).get("reason")

    assert verdict("skipped", workload(), 1) is None
    assert verdict("judged", pending("", "ExceedsMaxQuota"), 2) == "ExceedsMaxQuota"
    assert (woken, verdict("skipped", workload(), 1)) == (["skipped"], "ExceedsMaxQuota")
    assert verdict("unlike", workload(), 3, "small") is None

    verdict("after-more-quota", admitted(), 4)
    assert (verdict("skipped", workload(), 1), verdict("judged", pending("", "ExceedsMaxQuota"), 2)) == (
        None,
        None,
    )
