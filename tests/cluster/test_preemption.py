"""Evictions through real Kueue, with periodic saves off."""

import json
import time

import pytest

from tests.cluster.cluster import CLAIM, NAMESPACE, in_shell, kubectl, on_volume, submit
from tests.samples import sample_rows, write_csv
from tests.waiting import until

JOB = {"compute": {"workers": 2}, "training": {"epochs": 200}, "checkpoint": {"everySeconds": 0}}
RELEASE_SECONDS = 15  # half of the drain that the hook replaces; a busy node takes 6


@pytest.fixture(scope="module")
def undisturbed():
    job = submit("undisturbed", **JOB)
    job.until_phase("Succeeded")
    job.until_no_pods()
    return job.weights()


def preempt(victim):
    """A job of high priority takes the queue. Returns how long the victim's pods stayed."""
    pods = [f"pod/{name}" for name in victim.pods()]
    began = time.monotonic()
    # Its pods never start, so it holds the quota without taking the node's few cores.
    submit("urgent", queue={"priority": "finetune-test-high"}, compute={"accelerator": "no-such-gpu"})
    kubectl("wait", "--for=delete", *pods, "--timeout=60s")
    seconds = time.monotonic() - began
    print(f"pods gone {seconds:.1f} s after the urgent job was applied")
    assert victim.until_reason("Preempted")["phase"] == "Queued"
    kubectl("delete", "ftj", "urgent")
    return seconds


def test_preempted_twice_it_repeats_no_step(undisturbed):
    victim = submit("victim", limits={"retries": 0}, **JOB)
    delays = []
    for attempt in (1, 2):
        victim.until_training(attempt, steps=20)
        with pytest.raises(AssertionError, match="only while the job is Queued or Suspended"):
            victim.patch(queue={"name": "held"})
        delays.append(preempt(victim))
    status = victim.until_phase("Succeeded")

    assert (status["preemptions"], status["retries"], status["stepsRepeated"]) == (2, 0, 0)
    first, second, third = status["attempts"]
    assert 0 < first["lastStep"] == second["firstStep"] < second["lastStep"] == third["firstStep"]
    assert json.loads(victim.read("result.json"))["resumedFromStep"] == third["firstStep"]
    assert victim.weights() == undisturbed
    assert max(delays) < RELEASE_SECONDS


@pytest.mark.lengthy
def test_evicted_while_it_starts_drained_and_suspended_it_loses_nothing(undisturbed):
    job = submit("shaken", limits={"retries": 0}, **JOB)
    until(lambda: len(job.pods()) == 2)
    delay = preempt(job)

    job.until_training(1, steps=20)
    (worker,) = job.pods("worker")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": worker}}
    path = f"/api/v1/namespaces/{NAMESPACE}/pods/{worker}/eviction"
    kubectl("create", "--raw", path, "-f", "-", stdin=json.dumps(eviction))

    job.until_training(2, steps=20)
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
    assert delay < RELEASE_SECONDS


@pytest.mark.lengthy
def test_evicted_while_it_prepares_validates_or_exports_it_loses_nothing(tmp_path):
    write_csv(tmp_path / "long.csv", sample_rows(50_000))
    kubectl("cp", str(tmp_path / "long.csv"), "shell:/storage/")
    short = JOB | {"training": {"maxSteps": 30, "validateEverySteps": 30}}
    job = submit("interrupted", data={"validation": f"{CLAIM}long.csv"}, limits={"retries": 0}, **short)

    job.until(lambda status: status.get("attempts"))
    delays = [preempt(job)]
    # An export takes too little time to aim at, unless one of its files is a pipe that nobody reads.
    pipe = f"{on_volume(job.until_reason('Validating')['runFolder'])}/model/config.json"
    delays.append(preempt(job))
    in_shell("sh", "-c", f"mkdir -m 777 $(dirname {pipe}) && mkfifo -m 666 {pipe}")
    job.until_reason("Exporting")
    delays.append(preempt(job))
    in_shell("rm", pipe)
    status = job.until_phase("Succeeded")

    assert [attempt.get("firstStep") for attempt in status["attempts"]] == [None, 0, 30, 30]
    assert (status["preemptions"], status["retries"], status["stepsRepeated"]) == (3, 0, 0)
    assert job.read("log.txt").count("Validation at step 30") == 1
    assert max(delays) < RELEASE_SECONDS
    reference = submit("uninterrupted", **short)
    reference.until_phase("Succeeded")
    assert job.weights() == reference.weights()


@pytest.mark.lengthy
def test_the_deadline_saves_and_another_job_goes_on_with_other_compute():
    endless = {"training": {"maxSteps": 10_000_000, "validateEverySteps": 10_000_000}}
    first = submit("overdue", limits={"runningSeconds": 50}, checkpoint={"everySeconds": 0}, **endless)
    failed = first.until_phase("Failed")
    assert failed["reason"] == "DeadlineExceeded"
    assert failed["checkpoint"]["step"] == failed["progress"]["step"] > 0
    assert "spec.resumeFrom" in failed["message"]
    assert failed["preemptions"] == 0

    second = submit("onward", resumeFrom="overdue", compute={"workers": 2}, **endless)
    assert second.until_training()["attempts"][0]["firstStep"] == failed["checkpoint"]["step"]


@pytest.mark.lengthy
def test_a_reused_name_starts_anew_and_the_time_to_live_spares_the_output():
    job = submit("1.reused-" + "x" * 60, ttlSecondsAfterFinished=3)
    folder = on_volume(job.until_phase("Succeeded")["runFolder"])
    until(lambda: kubectl("get", "ftj", job.name, check=False).returncode)
    listing = f"cd {folder} && find . -type f -exec sha256sum {{}} + | sort"
    before = in_shell("sh", "-c", listing)

    status = submit(job.name).until_phase("Succeeded")

    assert status["attempts"][0]["firstStep"] == 0
    assert on_volume(status["runFolder"]) != folder
    assert "./model/model.safetensors" in before
    assert in_shell("sh", "-c", listing) == before
