"""Installing, upgrading and removing the operator."""

from tests.cluster.cluster import (
    OPERATOR_NAMESPACE,
    Job,
    apply,
    cluster_manifest,
    get,
    kubectl,
    kueue_object,
    queue_objects,
    submit,
)
from tests.cluster.installation import chart_restored, helm, install_as_told
from tests.waiting import until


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
