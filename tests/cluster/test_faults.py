"""Pods that die or freeze, and an operator that is away."""

import json

from tests.cluster.cluster import (
    OPERATOR_NAMESPACE,
    TWO_PODS,
    apply,
    get,
    held_after,
    kubectl,
    on_volume,
    operator_log,
    submit,
    with_hook,
)
from tests.hooks import sabotage
from tests.waiting import until

JOB = TWO_PODS | {"checkpoint": {"everySteps": 50}}

SIGNAL_WORKER = """
import os, sys
for pid in filter(str.isdigit, os.listdir("/proc")):
    if open(f"/proc/{pid}/cmdline").read().startswith("ray::RayTrainWorker"):
        os.kill(int(pid), int(sys.argv[1]))
"""
POST_REPORT = """
import requests, sys
token = open(sys.argv[1]).read() if sys.argv[1].startswith("/") else sys.argv[1]
headers = {"Authorization": f"Bearer {token.strip()}"}
print(requests.post(sys.argv[2], data=sys.stdin.read(), headers=headers).status_code)
"""


def kill_everything_in(pod):
    """As a node's death does it: no hook runs. The command dies with the container, so it may fail."""
    kubectl("exec", pod, "--", "bash", "-c", "kill -9 -1", check=False)


def test_a_killed_worker_a_killed_head_and_a_frozen_worker_are_each_retried(undisturbed):
    job = submit("unlucky", limits={"stallSeconds": 15}, **JOB, **held_after(60))

    def until_saved(attempt):
        job.until_training(attempt, steps=60)
        job.until(lambda status: status.get("checkpoint", {}).get("step") == 50 * attempt)

    until_saved(1)
    (killed,) = job.pods("worker")
    kill_everything_in(killed)
    until_saved(2)
    kill_everything_in(*job.pods("head"))
    until_saved(3)
    (frozen,) = job.pods("worker")
    kubectl("exec", frozen, "--", "python", "-c", SIGNAL_WORKER, "19")
    job.release()
    status = job.until_phase("Succeeded")

    attempts = status["attempts"]
    assert [attempt["reason"] for attempt in attempts] == ["WorkerLost", "HeadLost", "Stalled", "Completed"]
    assert killed in attempts[0]["message"]
    assert f"{frozen} does not answer" in attempts[2]["message"]
    assert [attempt["firstStep"] for attempt in attempts] == [0, 50, 100, 150]
    assert (status["retries"], status["preemptions"]) == (3, 0)
    assert job.weights() == undisturbed
    assert "all_reduce" in job.read("log.txt")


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


def test_a_running_job_keeps_its_secret_and_takes_no_one_elses_word():
    secret = "hf_planted_0123456789"
    apply(
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "hub"},
            "stringData": {"HF_TOKEN": secret},
        }
    )
    job = submit(
        "guarded", secrets=["hub"], training={"epochs": 5}, checkpoint={"everySteps": 20}, **held_after(30)
    )
    job.until_training(steps=30)
    other = submit("bystander", suspend=True)
    (head,) = job.children("pods")
    name = head["metadata"]["name"]
    reports = f"http://finetune-operator.{OPERATOR_NAMESPACE}.svc:8080/reports"
    forged = json.dumps({"outcome": {"reason": "Completed", "message": "forged"}})

    def post(pod, token, body=forged):
        return int(kubectl("exec", "-i", pod, "--", "python", "-c", POST_REPORT, token, reports, stdin=body))

    bound = ("--audience=finetune.dev/reports", "--bound-object-kind=Pod", "--bound-object-name=shell")
    assert post("shell", "made-up") == 401
    assert post("shell", "/var/run/secrets/kubernetes.io/serviceaccount/token") == 401
    assert post("shell", kubectl("create", "token", "default", *bound)) == 403
    assert post(name, "/var/run/finetune/token", "[]") == 400
    assert post(name, "/var/run/finetune/token", " " * 100_000 + forged) == 413
    assert job.status["phase"] == "Running"

    assert kubectl("exec", name, "--", "printenv", "HF_TOKEN").strip() == secret
    log = kubectl("logs", name)
    assert "Saved step 20." in log
    assert secret not in log + operator_log() + json.dumps(
        get("ftj,rayjobs,rayclusters,workloads,pods,events")
    )
    found = kubectl(
        "exec", "shell", "--", "grep", "-rl", secret, on_volume(job.status["runFolder"]), check=False
    )
    assert found.stdout == ""

    # A report cannot name a job, so even a pod's true token reaches only its own.
    aimed = json.dumps(json.loads(forged) | {"job": other.name})
    assert post(name, "/var/run/finetune/token", aimed) == 200
    job.until_phase("Succeeded")
    assert other.status["phase"] == "Suspended"
