"""Evictions through real Kueue, with periodic saves off."""

import json

import pytest

from tests.cluster.cluster import NAMESPACE, TWO_PODS, held_after, in_shell, kubectl, on_volume, submit
from tests.test_private_interfaces import DRAIN_MESSAGE
from tests.waiting import until


def preempt(victim):
    """A job of high priority takes the queue. The victim's pods must go without Ray's slow drain."""
    pods = victim.pods()
    # Its pods never start, so it holds the quota without taking the node's few cores.
    submit("urgent", queue={"priority": "finetune-test-high"}, compute={"accelerator": "no-such-gpu"})

    def are_gone():
        assert not any(DRAIN_MESSAGE in kubectl("logs", pod, check=False).stdout for pod in pods)
        return not set(pods) & set(victim.pods())

    until(are_gone, seconds=120, interval=0.5)  # well within the grace period, so the hook let them go
    assert victim.until_reason("Preempted")["phase"] == "Queued"
    kubectl("delete", "ftj", "urgent")


def test_evicted_while_it_starts_preempted_and_drained_it_repeats_no_step(undisturbed):
    job = submit("shaken", limits={"retries": 0}, **TWO_PODS, **held_after(70))
    until(lambda: len(job.pods()) == 2)
    preempt(job)

    job.until_training(1, steps=70)
    with pytest.raises(AssertionError, match="only while the job is Queued or Suspended"):
        job.patch(queue={"name": "held"})
    preempt(job)

    job.until_training(2, steps=70)
    (worker,) = job.pods("worker")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": worker}}
    path = f"/api/v1/namespaces/{NAMESPACE}/pods/{worker}/eviction"
    kubectl("create", "--raw", path, "-f", "-", stdin=json.dumps(eviction))
    status = job.until_phase("Succeeded")

    assert (status["preemptions"], status["drains"], status["retries"], status["stepsRepeated"]) == (
        3,
        1,
        0,
        0,
    )
    first, second, third = status["attempts"]
    assert 0 < first["lastStep"] == second["firstStep"] < second["lastStep"] == third["firstStep"]
    assert json.loads(job.read("result.json"))["resumedFromStep"] == third["firstStep"]
    assert job.weights() == undisturbed.weights


def test_the_deadline_saves_and_another_job_goes_on_from_there_and_saves_when_it_is_deleted():
    endless = {"training": {"maxSteps": 10_000_000, "validateEverySteps": 10_000_000}}
    first = submit("overdue", limits={"runningSeconds": 75}, checkpoint={"everySeconds": 0}, **endless)
    failed = first.until_phase("Failed")
    assert failed["reason"] == "DeadlineExceeded"
    assert failed["checkpoint"]["step"] == failed["progress"]["step"] > 0
    assert "spec.resumeFrom" in failed["message"]
    assert failed["preemptions"] == 0

    second = submit("onward", resumeFrom="overdue", compute={"memory": "4Gi"}, **endless, **held_after(9))
    status = second.until_training(steps=9)
    assert status["attempts"][0]["firstStep"] == failed["checkpoint"]["step"]

    kubectl("delete", "ftj", second.name)
    second.until_no_pods()
    saved = in_shell("sh", "-c", f"ls {on_volume(status['runFolder'])}/checkpoints/*/manifest.json")
    assert f"step-{status['progress']['step'] + 1:08d}" in saved
