"""Installing, upgrading and removing the operator."""

import json
import re
import shlex
import shutil
import subprocess

from tests.cluster.cluster import (
    OPERATOR_NAMESPACE,
    Job,
    apply,
    cluster_manifest,
    get,
    kubectl,
    kueue_object,
    queue_objects,
    replicas,
    submit,
)
from tests.cluster.installation import CHART, await_operator, chart_restored, helm
from tests.cluster.test_faults import POST_REPORT
from tests.manual import ROOT, block_with
from tests.waiting import until

ENDLESS = {"training": {"maxSteps": 10_000_000, "validateEverySteps": 10_000_000}}


def install_as_told(page, values, *changes):
    """By a guide's commands, with the tests' images."""
    commands = block_with("helm install", page)
    for kind, image in values["images"].items():
        commands = re.sub(rf"\$?REGISTRY/finetune-{kind}:\S+", image, commands)
    commands = commands.replace("--create-namespace", shlex.join(["--create-namespace", *changes]))
    done = subprocess.run(
        ["bash", "-ec", f"BUCKET=models; {commands}"], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    await_operator()
    return done.stdout


def until_it_advances(job):
    step = job.status["progress"]["step"]
    return job.until(lambda status: status["progress"]["step"] > step, 60)


def test_a_running_job_outlasts_an_upgrade_and_an_uninstall(tmp_path):
    job = submit("steady", **ENDLESS)
    job.until_training()
    (head,) = job.pods()
    for replica in replicas():  # each takes reports: the one that stands by passes them on
        address = f"http://{replica['status']['podIP']}:8080/reports"
        post = ("python", "-c", POST_REPORT, "/var/run/finetune/token", address)
        assert int(kubectl("exec", "-i", head, "--", *post, stdin="{}")) == 200
    before = {pod["metadata"]["name"] for pod in replicas()}

    with chart_restored() as values:
        newer = shutil.copytree(CHART, tmp_path / "chart")
        crd = newer / "templates/crd.yaml"
        crd.write_text(crd.read_text().replace("Rows in one optimizer step", "Rows in a newer step"))
        # New jobs would now get another RayJob than the one that runs.
        helm("upgrade", "finetune", newer, "--reuse-values", "--set=jobs.podTemplate.metadata.labels.new=yes")
        await_operator()
        assert not before & {pod["metadata"]["name"] for pod in replicas()}
        assert "Rows in a newer step" in json.dumps(get("crd", "finetunejobs.finetune.dev"))
        until_it_advances(job)

        helm("uninstall", "finetune", "--wait")
        assert job.status["phase"] == "Running"
        install_as_told("docs/install.md", values)
        status = until_it_advances(job)

    assert job.pods() == [head]
    assert (len(status["attempts"]), status["retries"], status["preemptions"]) == (1, 0, 0)
    # Not of the replicas that are leaving, for which the kubelet may answer with an error as text.
    for replica in replicas():
        lines = kubectl("logs", replica["metadata"]["name"], namespace=OPERATOR_NAMESPACE).splitlines()
        assert lines
        assert all({"severity", "message", "timestamp"} <= json.loads(line).keys() for line in lines)


def test_the_gke_values_leave_a_team_ready_and_the_operator_keeps_to_its_namespace():
    team = "finetune-test-team"
    changes = [f"--set=teams[0].namespace={team}", f"--set=watchNamespaces={{{team}}}"]
    with chart_restored() as values:
        helm("uninstall", "finetune", "--wait")
        said = install_as_told("docs/gke.md", values, *changes, "--set=monitoring.gke=false")
        assert f"finetune doctor --namespace {team}" in said
        assert f"You may run jobs in {team}" in said
        unserved = submit("unserved")

        compute = {"accelerator": "nvidia-l4", "spot": True, "gpusPerWorker": 2, "workers": 2, "disk": "20Gi"}
        inputs = {"model": {"name": "a/b"}, "data": {"train": "gcsfuse://data/a.csv", "validation": None}}
        spot = cluster_manifest("spot", compute=compute, queue={"name": "spot", "priority": "low"}, **inputs)
        apply(spot, namespace=team)
        job = Job("spot", team)
        assert job.until_reason("Unschedulable")["runFolder"].startswith(f"gs://models/runs/{team}/")
        pod = job.children("pods")[0]
        kubectl("delete", "ftj", job.name, "--cascade=foreground", namespace=team)

        assert pod["spec"]["serviceAccountName"] == "finetune"
        assert pod["spec"]["nodeSelector"] == {
            "cloud.google.com/gke-accelerator": "nvidia-l4",
            "cloud.google.com/gke-nodepool": "l4-spot",
            "cloud.google.com/gke-spot": "true",
        }
        assert pod["metadata"]["annotations"]["gke-gcsfuse/volumes"] == "true"
        assert unserved.status == {}
        account = f"--as=system:serviceaccount:{OPERATOR_NAMESPACE}:finetune-operator"
        assert kubectl("auth", "can-i", "list", "pods", account, check=False).stdout.strip() == "no"
        unserved.patch(suspend=True)
    unserved.until_phase("Suspended")
    assert len(get("localqueues", namespace=team)["items"]) == 3
    kubectl("delete", "namespace", team, "--wait=false")
    for kind in (
        "clusterqueues",
        "resourceflavors",
        "workloadpriorityclasses",
        "admissionchecks",
        "provisioningrequestconfigs",
    ):
        kubectl("delete", kind, "--selector=app.kubernetes.io/name=finetune-operator", "--wait=false")


def test_kueue_places_all_of_a_jobs_pods_in_one_part_of_a_topology():
    level = "kubernetes.io/hostname"
    flavor = {"nodeLabels": {"kubernetes.io/os": "linux"}, "topologyName": "finetune-test"}
    shared, local = queue_objects("near", cpu=1)
    shared["spec"]["resourceGroups"][0]["flavors"][0]["name"] = "finetune-test-near"
    topology = kueue_object("Topology", "finetune-test", spec={"levels": [{"nodeLabel": level}]})
    apply(topology, kueue_object("ResourceFlavor", "finetune-test-near", spec=flavor), shared, local)

    job = submit(
        "near", queue={"name": "near"}, compute={"workers": 2, "topology": {"level": level, "required": True}}
    )

    def hosts():
        return [
            pod["spec"].get("nodeSelector", {}).get(level) for pod in job.children("pods", "ray.io/node-type")
        ]

    until(lambda: len(hosts()) == 2 and all(hosts()), what=lambda: job.status)
    assert len(set(hosts())) == 1
