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


def test_preempted_twice_it_repeats_no_step(undisturbed):
    victim = submit("victim", limits={"retries": 0}, **TWO_PODS, **held_after(70))
    for attempt in (1, 2):
        victim.until_training(attempt, steps=70)
        with pytest.raises(AssertionError, match="only while the job is Queued or Suspended"):
            victim.patch(queue={"name": "held"})
        preempt(victim)
    status = victim.until_phase("Succeeded")

    assert (status["preemptions"], status["retries"], status["stepsRepeated"]) == (2, 0, 0)
    first, second, third = status["attempts"]
    assert 0 < first["lastStep"] == second["firstStep"] < second["lastStep"] == third["firstStep"]
    assert json.loads(victim.read("result.json"))["resumedFromStep"] == third["firstStep"]
    assert victim.weights() == undisturbed


def test_evicted_while_it_starts_drained_and_suspended_it_loses_nothing(undisturbed):
    job = submit("shaken", limits={"retries": 0}, **TWO_PODS, **held_after(70))
    until(lambda: len(job.pods()) == 2)
    preempt(job)

    job.until_training(1, steps=70)
    (worker,) = job.pods("worker")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": worker}}
    path = f"/api/v1/namespaces/{NAMESPACE}/pods/{worker}/eviction"
    kubectl("create", "--raw", path, "-f", "-", stdin=json.dumps(eviction))

    job.until_training(2, steps=70)
    job.patch(suspend=True)
    job.until_no_pods()
    suspended = job.status
    other = submit("meanwhile", compute={"accelerator": "no-such-gpu"})
    other.until_phase("Starting")
    kubectl("delete", "ftj", other.name)
    job.patch(suspend=False)
    status = job.until_phase("Succeeded")

    assert suspended["phase"] == "Suspended"
    assert (
        suspended["checkpoint"]["step"]
        == suspended["progress"]["step"]
        == status["attempts"][-1]["firstStep"]
    )
    assert (status["suspensions"], status["retries"], status["stepsRepeated"]) == (1, 0, 0)
    assert (status["preemptions"], status["drains"]) == (2, 1)
    assert job.weights() == undisturbed


def test_the_deadline_saves_and_another_job_goes_on_with_other_compute():
    endless = {"training": {"maxSteps": 10_000_000, "validateEverySteps": 10_000_000}}
    first = submit("overdue", limits={"runningSeconds": 60}, checkpoint={"everySeconds": 0}, **endless)
    failed = first.until_phase("Failed")
    assert failed["reason"] == "DeadlineExceeded"
    assert failed["checkpoint"]["step"] == failed["progress"]["step"] > 0
    assert "spec.resumeFrom" in failed["message"]
    assert failed["preemptions"] == 0

    second = submit("onward", resumeFrom="overdue", compute={"workers": 2}, **endless)
    assert second.until_training()["attempts"][0]["firstStep"] == failed["checkpoint"]["step"]


def test_a_reused_name_starts_anew_and_the_time_to_live_spares_the_output():
    job = submit("1.reused-" + "x" * 60, ttlSecondsAfterFinished=3)
    folder = on_volume(job.until_phase("Succeeded")["runFolder"])
    until(lambda: kubectl("get", "ftj", job.name, check=False).returncode)
    listing = f"cd {folder} && find . -type f -exec sha256sum {{}} + | sort"
    before = in_shell("sh", "-c", listing)

    status = submit(job.name, queue={"name": "held"}).until_reason("QueueInactive")

    assert on_volume(status["runFolder"]) != folder
    assert "./model/model.safetensors" in before
    assert in_shell("sh", "-c", listing) == before
