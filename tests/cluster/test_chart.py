"""The chart's other values. tests/cluster/test_gke.py has those for GKE."""

import json

import yaml

from tests.cluster.cluster import apply, kubectl, queue_objects, submit
from tests.cluster.installation import CHART, helm
from tests.waiting import until


def rendered(*options, kinds):
    made = yaml.safe_load_all(helm("template", "finetune", CHART, *options))
    return [item for item in made if item and item["kind"] in kinds]


def test_kueue_accepts_the_values_for_autopilot():
    made = rendered("--values", CHART / "values-autopilot.yaml", kinds=("ResourceFlavor", "ClusterQueue"))
    accepted = kubectl("apply", "--dry-run=server", "-f", "-", stdin=yaml.safe_dump_all(made))
    assert len(accepted.splitlines()) == 5


def test_kueue_places_all_of_a_jobs_pods_in_one_part_of_a_topology():
    level = "kubernetes.io/hostname"
    flavor = {"nodeLabels": {"kubernetes.io/os": "linux"}, "topologyName": "finetune-test"}
    shared, local = queue_objects("near", cpu=1)
    shared["spec"]["resourceGroups"][0]["flavors"][0]["name"] = "finetune-test-near"
    values = {"topologies": {"finetune-test": [level]}, "flavors": {"finetune-test-near": flavor}}
    apply(*rendered("--set-json", json.dumps(values), kinds=("Topology", "ResourceFlavor")), shared, local)
    compute = {"workers": 2, "topology": {"level": level, "required": True}}
    assert level in submit("far", compute=compute).until_reason("NoMatchingHardware")["message"]

    job = submit("near", queue={"name": "near"}, compute=compute)

    def hosts():
        return [
            pod["spec"].get("nodeSelector", {}).get(level) for pod in job.children("pods", "ray.io/node-type")
        ]

    until(lambda: len(hosts()) == 2 and all(hosts()), what=lambda: job.status)
    assert len(set(hosts())) == 1
