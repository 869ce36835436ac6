"""A job that waits, or cannot start, says why."""

from datetime import timedelta

from finetune_api.base import now
from tests.client.test_commands import finetune
from tests.cluster.cluster import (
    NEVER_STARTS,
    activate_check,
    apply,
    core_object,
    get,
    kubectl,
    kueue_object,
    patch,
    queue_objects,
    submit,
)
from tests.waiting import until


def test_each_way_of_waiting_has_its_own_reason():
    shared, local = queue_objects("theirs", cpu=1)
    shared["spec"]["namespaceSelector"] = {"matchLabels": {"team": "another"}}
    apply(shared, local)
    submit("holder", **NEVER_STARTS).until_phase("Starting")
    jobs = {
        "WaitingForQuota": submit("busy", **NEVER_STARTS),
        "QueueNotFound": submit("lost", queue={"name": "absent"}, **NEVER_STARTS),
        "QueueInactive": submit("held", queue={"name": "held"}),
        "PriorityNotFound": submit("unranked", queue={"priority": "absent"}, **NEVER_STARTS),
        "ExceedsQueueCapacity": submit("greedy", compute={"gpusPerWorker": 4}),
        "QueueRefusesJob": submit("foreign", queue={"name": "theirs"}),
        "ClaimNotFound": submit("unstored", output="pvc://absent/runs"),
    }
    for reason, job in jobs.items():
        assert job.until_reason(reason)["phase"] == "Queued"

    jobs["QueueNotFound"].patch(queue={"name": "one-job"})
    in_line = [jobs[reason] for reason in ("WaitingForQuota", "QueueNotFound", "ExceedsQueueCapacity")]
    until(lambda: {job.status.get("queuePosition") for job in in_line} == {1, 2, 3})
    jobs["PriorityNotFound"].patch(queue={"priority": "finetune-test-high"})
    jobs["PriorityNotFound"].until_phase("Starting")


def test_a_job_that_was_evicted_can_still_change_its_queue():
    job = submit("mover", **NEVER_STARTS)
    job.until_phase("Starting")
    job.patch(suspend=True)
    job.until_phase("Suspended")
    submit("meanwhile", **NEVER_STARTS).until_phase("Starting")
    kubectl("delete", "ftj", "meanwhile")
    job.patch(suspend=False, queue={"name": "held"})
    assert job.until_reason("QueueInactive")["queue"] == "held"
    job.patch(queue={"name": "one-job"})
    job.until_phase("Starting")

    submit("pusher", queue={"priority": "finetune-test-high"}, **NEVER_STARTS).until_phase("Starting")
    assert "Preempted by pusher, as it has a higher priority" in job.until_reason("Preempted")["message"]
    job.patch(queue={"name": "held"})
    job.until_reason("QueueInactive")


def test_a_pending_admission_check_is_named():
    check = "finetune-test-capacity"
    apply(kueue_object("AdmissionCheck", check, spec={"controllerName": "finetune.dev/nobody"}))
    activate_check(check)
    apply(*queue_objects("checked", cpu=1, admissionChecksStrategy={"admissionChecks": [{"name": check}]}))

    waiting = submit("provisioned", queue={"name": "checked"}).until_reason("WaitingForAdmissionCheck")
    assert f"{check} is Pending" in waiting["message"]


def test_a_workload_that_someone_else_deactivated_stays_so():
    job = submit("deactivated", **NEVER_STARTS)
    job.until_phase("Starting")
    (workload,) = get("workloads")["items"]
    name = workload["metadata"]["name"]

    patch("workload", name, spec={"active": False})
    assert name in job.until_reason("Deactivated")["message"]
    job.until_no_pods()
    assert job.status["phase"] == "Suspended"
    patch("workload", name, spec={"active": True})
    job.until_phase("Starting")


def test_pods_that_cannot_start_fail_the_job_in_time_and_free_the_quota(pytestconfig):
    filling = {
        "name": "filling",
        "image": pytestconfig.getoption("operator_image"),
        "command": ["sh", "-c", "head -c 50M /dev/zero >/tmp/large; sleep 600"],
        "resources": {"requests": {"ephemeral-storage": "0"}, "limits": {"ephemeral-storage": "1Mi"}},
    }
    quick = {"limits": {"startSeconds": 20}, "compute": {"cpu": "200m"}}
    jobs = {
        "ImagePullFailed": submit("imageless", image="localhost:1/absent:1", **quick),
        "SecretNotFound": submit("secretless", secrets=["absent"], **quick),
        "RayNotStarting": submit("rayless", image=pytestconfig.getoption("operator_image"), **quick),
        "OutOfDisk": submit(
            "sprawling", compute=quick["compute"], podTemplate={"spec": {"initContainers": [filling]}}
        ),
    }
    for reason, job in jobs.items():
        assert job.until_phase("Failed")["reason"] == reason
    assert "localhost:1/absent:1" in jobs["ImagePullFailed"].status["message"]
    assert '"absent"' in jobs["SecretNotFound"].status["message"]
    assert "ray: command not found" in jobs["RayNotStarting"].status["message"]
    until(lambda: not get("workloads")["items"])


def test_kueues_own_timeout_is_no_preemption_and_does_not_save_a_bad_image():
    job = submit("imageless", image="localhost:1/absent:1", limits={"startSeconds": 20})
    job.until_reason("ImagePullFailed")
    name, conditions = job.workload["metadata"]["name"], job.workload["status"]["conditions"]
    long_ago = {"lastTransitionTime": f"{now() - timedelta(minutes=31):%Y-%m-%dT%H:%M:%SZ}"}
    patch("workload", name, status={"conditions": [found | long_ago for found in conditions]})

    assert "localhost:1/absent:1" in job.until_reason("PodsNotReady")["message"]
    until(lambda: "admission" not in job.workload["status"])
    patch("workload", name, status={"requeueState": {"requeueAt": None}})  # ends Kueue's pause
    status = job.until_phase("Failed", 60)
    assert (status["reason"], status["preemptions"]) == ("ImagePullFailed", 0)


def test_a_multikueue_queue_is_refused_plainly():
    config = {"apiGroup": "kueue.x-k8s.io", "kind": "MultiKueueConfig", "name": "others"}
    check = {"controllerName": "kueue.x-k8s.io/multikueue", "parameters": config}
    strategy = {"admissionChecks": [{"name": "finetune-test-far"}]}
    apply(
        kueue_object("AdmissionCheck", "finetune-test-far", spec=check),
        *queue_objects("far", cpu=1, admissionChecksStrategy=strategy),
    )
    status = submit("far", queue={"name": "far"}).until_phase("Failed", 60)
    assert "MultiKueue, which is not supported yet" in status["message"]


def test_a_hub_that_is_down_is_waited_for_without_quota_or_a_retry():
    apply(core_object("Secret", "no-hub", stringData={"HF_HUB_OFFLINE": "1"}))
    job = submit("offline", model={"name": "org/model"}, secrets=["no-hub"], limits={"retries": 0})
    status = job.until_reason("HubUnreachable", 240)

    assert (status["phase"], status["requeues"], status["retries"]) == ("Queued", 1, 0)
    until(lambda: not get("workloads")["items"])
    job.end_pause()
    job.until_phase("Starting")


def test_pods_that_the_namespace_forbids_are_explained():
    quota = {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "none"},
        "spec": {"hard": {"pods": 1}},
    }
    apply(quota)
    try:
        until(lambda: get("resourcequota", "none").get("status"))
        assert "exceeded quota" in submit("forbidden").until_reason("PodsRefused")["message"]
    finally:
        kubectl("delete", "resourcequota", "none")


def test_a_claim_for_one_node_is_refused_under_two_workers():
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
        "storageClassName": "",
    }
    apply({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "once"}, "spec": spec})
    job = submit("unshared", output="pvc://once/runs", compute={"workers": 2})

    assert "Use a ReadWriteMany claim" in job.until_phase("Failed")["message"]
    assert job.children("rayjobs") == []


def test_a_typo_fails_a_waiting_job_before_it_takes_any_quota():
    held = {"queue": {"name": "held"}}
    good = submit("sound", **held)
    bad = {
        "BadData": submit("no-file", data={"train": "pvc://storage/absent.csv"}, **held),
        "BadModel": submit("no-model", model={"name": "pvc://storage/absent"}, **held),
        "OutputNotWritable": submit("no-output", output="pvc://storage/train.csv", **held),
    }
    most_at_once = 0

    def all_judged():
        nonlocal most_at_once
        most_at_once = max(most_at_once, len(get("pods", "-l", "finetune.dev/inspects")["items"]))
        return all(job.status.get("phase") == "Failed" for job in bad.values())

    until(all_judged, 240)
    kubectl("wait", "ftj/sound", "--for=condition=Checked", "--timeout=120s")

    assert {reason: job.status["reason"] for reason, job in bad.items()} == {reason: reason for reason in bad}
    assert "pvc://storage/absent.csv" in bad["BadData"].status["message"]
    assert 0 < most_at_once <= 2
    assert good.status["phase"] == "Queued"
    good.until_no_pods()


def test_an_error_that_would_recur_fails_at_once_and_keeps_its_log_and_report():
    # On a fast path, the job would first try the plain one.
    job = submit("diverging", training={"learningRate": 1e30, "optimize": "none"})
    status = job.until_phase("Failed")

    assert (status["reason"], status["retries"], len(status["attempts"])) == ("LossNotFinite", 0, 1)
    job.until_no_pods()
    assert status["log"].endswith("/log.txt")
    assert "LossNotFinite" in job.read("log.txt")
    assert "stopped being finite" in job.read("report.html")
    waited = finetune("wait", job.name, "-n", job.namespace)
    assert (waited.exit_code, "stopped being finite" in waited.stderr) == (1, True)
    assert [event["type"] for event in job.events() if event["reason"] == "LossNotFinite"] == ["Warning"]


def test_a_pod_killed_for_memory_is_named_as_that():
    status = submit("cramped", compute={"memory": "900Mi"}).until_phase("Failed")
    assert status["reason"] == "OutOfMemory"
    assert "spec.compute.memory" in status["message"]
