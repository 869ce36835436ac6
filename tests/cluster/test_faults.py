"""Pods that die, and an operator that is away."""

import json

from tests.cluster.cluster import (
    TWO_PODS,
    held_after,
    kubectl,
    submit,
    with_hook,
)
from tests.hooks import sabotage
from tests.waiting import until

JOB = TWO_PODS | {"checkpoint": {"everySteps": 50}}


def kill_everything_in(pod):
    """As a node's death does it: no hook runs. The command dies with the container, so it may fail."""
    kubectl("exec", pod, "--", "bash", "-c", "kill -9 -1", check=False)


def test_a_killed_worker_and_a_killed_head_are_each_retried(undisturbed):
    job = submit("unlucky", **JOB, **held_after(60))

    def until_saved(attempt):
        job.until_training(attempt, steps=60)
        job.until(lambda status: status.get("checkpoint", {}).get("step") == 50 * attempt)

    until_saved(1)
    (killed,) = job.pods("worker")
    kill_everything_in(killed)
    until_saved(2)
    (head,) = job.pods("head")
    kill_everything_in(head)
    assert f"{head} is gone" in job.until_phase("Starting", 30)["message"]
    job.until_phase("Running")
    assert job.children("rayjobs")[0]["status"]["rayClusterName"] not in head  # not before a new start
    until_saved(3)
    job.release()
    status = job.until_phase("Succeeded")

    attempts = status["attempts"]
    assert [attempt["reason"] for attempt in attempts] == ["WorkerLost", "HeadLost", "Completed"]
    assert killed in attempts[0]["message"]
    assert [attempt["firstStep"] for attempt in attempts] == [0, 50, 100]
    assert (status["retries"], status["preemptions"]) == (2, 0)
    assert job.weights() == undisturbed.weights


def test_a_fast_path_that_kills_its_whole_pod_costs_a_rung_and_no_retry():
    kill = sabotage("os.kill(-1, signal.SIGKILL); time.sleep(600)", when="time.sleep(1) is None")
    job = submit("spoiled", limits={"retries": 0}, **with_hook("sabotage", kill))
    status = job.until_phase("Succeeded")

    assert [attempt["reason"] for attempt in status["attempts"]] == ["PathFailed", "Completed"]
    assert (status["retries"], status["execution"]["path"]) == (0, "plain")
    said = [event["message"] for event in job.events() if event["reason"] == "PathChosen"]
    assert any(line.startswith("Training on the plain path. The unpadded path failed: ") for line in said)


def test_jobs_end_while_the_operator_is_down_and_it_learns_how(operator_switch):
    good = submit("unwatched", **held_after(5))
    good.until_training(steps=5)
    bad = submit("unwatched-typo", data={"columns": {"label": "lable"}})
    deleted = submit("unwatched-deleted", queue={"name": "held"})
    deleted.until_reason("QueueInactive")
    bad.until_reason("WaitingForQuota")
    operator_switch(False)
    good.release()

    kubectl("delete", "ftj", deleted.name)
    until(lambda: not deleted.children("rayjobs"))
    for job in (good, bad):
        (rayjob,) = job.children("rayjobs")
        complete = "--for=jsonpath={.status.jobDeploymentStatus}=Complete"
        kubectl("wait", f"rayjob/{rayjob['metadata']['name']}", complete, "--timeout=240s")
        job.until_no_pods()
    assert good.status["phase"] == "Running"
    operator_switch(True)

    status = good.until_phase("Succeeded")
    assert status["metrics"] == json.loads(good.read("result.json"))["metrics"]
    assert status["progress"]["step"] == 21
    assert "there is no column 'lable'" in bad.until_phase("Failed")["message"]
    for job in (good, bad):
        job.until_no_pods()


def test_an_operator_that_lost_its_status_makes_no_second_rayjob(operator_switch):
    job = submit("forgotten", queue={"name": "held"})
    job.until_reason("QueueInactive")
    (before,) = job.children("rayjobs")
    operator_switch(False)
    kubectl(
        "patch",
        "ftj",
        job.name,
        "--subresource=status",
        "--type=json",
        "-p",
        '[{"op":"remove","path":"/status"}]',
    )
    operator_switch(True)

    job.until_reason("QueueInactive")
    assert [rayjob["metadata"]["uid"] for rayjob in job.children("rayjobs")] == [before["metadata"]["uid"]]
