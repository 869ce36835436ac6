"""The GKE guide's own commands and values, on nodes with GKE's labels and taints."""

import shlex
import time

import pytest

from tests.client.test_commands import finetune
from tests.cluster.cluster import (
    OPERATOR_NAMESPACE,
    Job,
    activate_check,
    apply,
    cluster_manifest,
    get,
    in_shell,
    kubectl,
    patch,
    submit,
    token_of,
    write_kubeconfig,
)
from tests.cluster.installation import chart_restored, helm, install_as_told, make_claim
from tests.cluster.nodes import PretendNodes
from tests.manual import ROOT, block_with
from tests.waiting import until

TEAM, GKE = "team-a", "cloud.google.com"
L4 = {"accelerator": "nvidia-l4"}
ON_CPU_POOL = {"podTemplate": {"spec": {"tolerations": [{"key": "pretend", "operator": "Exists"}]}}}


def add_gpu_node(nodes, name, pool, provisioning="standard", *taints):
    labels = {"gke-accelerator": "nvidia-l4", "gke-nodepool": pool, "gke-provisioning": provisioning}
    labels |= {"gke-spot": "true"} if provisioning == "spot" else {}
    tainted = [{"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}]
    tainted += [{"key": f"{GKE}/{key}", "value": "true", "effect": "NoSchedule"} for key in taints]
    nodes.add(name, {f"{GKE}/{key}": value for key, value in labels.items()}, tainted, gpus=1)


@pytest.fixture(scope="module")
def nodes(pytestconfig):
    changes = [
        f"--set=watchNamespaces={{{TEAM}}}",
        "--set=monitoring.gke=false",
        "--set=jobs.nodeWaitSeconds=8",
    ]
    changes += ["--set-string=defaults.output=pvc://storage/runs"]
    with chart_restored() as values, PretendNodes() as pretend:
        helm("uninstall", "finetune", "--wait")
        said = install_as_told("docs/gke.md", values, *changes)
        assert f"finetune doctor --namespace {TEAM}" in said
        assert f"You may run jobs in {TEAM}" in said
        make_claim(TEAM, pytestconfig.getoption("storage_class"))
        pretend.add(
            "cpu", {f"{GKE}/gke-provisioning": "standard"}, [{"key": "pretend", "effect": "NoSchedule"}]
        )
        add_gpu_node(pretend, "l4", "l4")
        add_gpu_node(pretend, "l4-spot", "l4-spot", "spot")
        add_gpu_node(pretend, "l4-flex", "l4-flex", "flex-start", "gke-queued")
        yield pretend
    assert len(get("localqueues", namespace=TEAM)["items"]) == 4
    kubectl("delete", "namespace", TEAM, "--wait=false")
    kinds = "clusterqueues,resourceflavors,workloadpriorityclasses,admissionchecks,provisioningrequestconfigs"
    kubectl("delete", kinds, "--selector=app.kubernetes.io/name=finetune-operator", "--wait=false")
    kubectl("delete", "persistentvolume", TEAM, "--wait=false", "--ignore-not-found")


@pytest.fixture(autouse=True)
def emptied(nodes):
    yield
    print(kubectl("get", "ftj,pods", "-o", "wide", namespace=TEAM))
    kubectl("delete", "ftj", "--all", namespace=TEAM)
    until(lambda: nodes.clear() or not get("pods,rayjobs,workloads", namespace=TEAM)["items"])


@pytest.fixture
def member(tmp_path, monkeypatch):
    """Runs `finetune` in the repository's root, with the chart's role alone."""
    kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", token_of("finetune-editor", TEAM))
    monkeypatch.chdir(ROOT)

    def run(*arguments):
        done = finetune(*arguments, "--namespace", TEAM, "--kubeconfig", kubeconfig)
        assert done.exit_code == 0, done.output
        return done.output

    return run


def in_team(name, **changes):
    apply(cluster_manifest(name, **changes), namespace=TEAM)
    return Job(name, TEAM)


def node_of(job):
    def placed():
        staying = (
            pod
            for pod in job.children("pods", "ray.io/node-type")
            if "deletionTimestamp" not in pod["metadata"]
        )
        return next((pod["spec"].get("nodeName") for pod in staying), None)

    return until(placed, 60, what=lambda: job.status)


def test_the_first_job_gets_its_gpu_and_files_move_while_cpu_jobs_wait(member, tmp_path):
    assert node_of(in_team("filler", compute={"cpu": 8}, **ON_CPU_POOL)) == "cpu"
    waiting = in_team("waiting", **ON_CPU_POOL)
    _, submitting, downloading = block_with("finetune submit", "docs/gke.md").splitlines()

    assert "Warning" not in member(*shlex.split(submitting.replace("--follow", ""))[1:])
    job = Job("support-intents", TEAM)
    assert node_of(job) == "l4"
    folder = job.status["runFolder"].replace("pvc://storage", "/storage")
    assert "train.csv" in in_shell("find", folder)
    (pod,) = job.children("pods", "ray.io/node-type")
    assert pod["spec"]["serviceAccountName"] == "finetune"

    # No pod runs on that node, so the test ends the job.
    in_shell("sh", "-c", f"cd {folder} && mkdir model && echo weights >model/file && echo Trained. >log.txt")
    attempt = {"number": 1, "host": "head", "startTime": "2030-01-01T00:00:00Z", "reason": "Completed"}
    patch("ftj", job.name, TEAM, status={"phase": "Succeeded", "attempts": [attempt]})
    assert member("logs", job.name) == "Trained.\n"
    member(*shlex.split(downloading)[1:], tmp_path / "model")
    assert (tmp_path / "model/file").read_text() == "weights\n"
    (files,) = job.children("pods", "finetune.dev/inspects=files")
    assert not [each for each in files["spec"]["tolerations"] if "gpu" in each["key"]]
    assert waiting.status["reason"] == "WaitingForQuota"


def test_each_job_gets_its_kind_of_node_or_is_told_that_there_is_none(member):
    assert node_of(in_team("spot", compute=L4 | {"spot": True}, queue={"name": "spot"})) == "l4-spot"
    for job, missing in (
        (
            in_team("thrifty", compute=L4 | {"spot": True}),
            "Queue default has no spot nodes with nvidia-l4 GPUs",
        ),
        (in_team("plain", queue={"name": "spot"}), "Queue spot has no nodes for a job without GPUs"),
    ):
        assert missing in job.until_reason("NoMatchingHardware")["message"]

    for name in ("first", "like-it"):  # Kueue does not look at the second
        options = f"--set=metadata.name={name}", "--set=compute.accelerator=nvidia-a100", "--set=output=null"
        said = member("submit", "examples/gpu.yaml", *options, "--set=data={train: s3://a/b.csv}")
        assert "cannot start as things stand. Queue default has no nodes with nvidia-a100 GPUs" in said


def test_a_stock_out_gives_the_quota_back_and_the_job_goes_on_once_there_are_nodes(nodes):
    job = in_team("patient", compute=L4 | {"workers": 2}, limits={"startSeconds": 15, "runningSeconds": 3600})
    status = job.until(lambda status: status.get("requeueTime"), 60)
    assert (status["phase"], status["reason"]) == ("Queued", "Unschedulable")
    assert "No nodes with nvidia-l4 GPUs came free" in status["message"]
    until(lambda: nodes.clear() or not get("workloads", namespace=TEAM)["items"])
    add_gpu_node(nodes, "l4-second", "l4")

    until(lambda: {pod["spec"].get("nodeName") for pod in job.children("pods")} == {"l4", "l4-second"}, 60)
    status = job.status
    assert (status["preemptions"], status["retries"], status["usage"]["secondsWithoutNodes"] >= 7) == (
        0,
        0,
        True,
    )


def test_a_job_outlasts_its_provisioned_nodes():
    activate_check("finetune-queued-provisioning")  # GKE is not here to answer it, so the test does
    job = in_team("flexible", compute=L4, queue={"name": "flex"}, limits={"runningSeconds": 3600})

    def answer(state, message):
        workload = job.workload
        checks = [workload["status"]["admissionChecks"][0] | {"state": state, "message": message}]
        patch("workload", workload["metadata"]["name"], TEAM, status={"admissionChecks": checks})

    job.until_reason("WaitingForAdmissionCheck")
    answer("Ready", "Provisioned")
    assert node_of(job) == "l4-flex"
    job.until(lambda status: status["phase"] == "Starting")
    time.sleep(2)
    answer("Rejected", "Capacity revoked")

    usage = job.until_reason("NodesNotProvisioned")["usage"]
    job.until_reason("WaitingForAdmissionCheck")
    assert (
        job.workload["spec"]["maximumExecutionTimeSeconds"]
        <= 3600 - usage["seconds"] + usage["secondsWithoutNodes"]
        < 3600
    )


def test_the_operator_keeps_to_its_namespaces():
    unserved = submit("unserved")
    in_team("served", suspend=True).until_phase("Suspended")

    assert unserved.status == {}
    account = f"--as=system:serviceaccount:{OPERATOR_NAMESPACE}:finetune-operator"
    assert kubectl("auth", "can-i", "list", "pods", account, check=False).stdout.strip() == "no"
