"""Installs the chart and a team's namespace. Without a cluster these tests fail; they never skip."""

import subprocess
from pathlib import Path

import pytest

from tests.cluster.cluster import (
    NAMESPACE,
    OPERATOR_NAMESPACE,
    apply,
    get,
    kubectl,
    kueue_object,
    queue_objects,
)
from tests.waiting import until

CHART = Path(__file__).parents[2] / "charts/finetune-operator"
RESTRICTED = "pod-security.kubernetes.io/enforce=restricted"


def pytest_addoption(parser):
    parser.addoption("--operator-image")
    parser.addoption("--workloads-image")
    parser.addoption("--storage-class", help="a ReadWriteMany class; without it, a folder on the one node")


@pytest.fixture(scope="session")
def workloads_image(pytestconfig):
    image = pytestconfig.getoption("workloads_image", None)
    assert image, "run these through `make test-cluster`"
    return image


@pytest.fixture(scope="session", autouse=True)
def installed(pytestconfig, workloads_image, samples):
    for name in (NAMESPACE, OPERATOR_NAMESPACE):
        apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    _make_storage(workloads_image, pytestconfig.getoption("storage_class"))
    kubectl("label", "namespace", NAMESPACE, OPERATOR_NAMESPACE, "--overwrite", RESTRICTED)
    for path in samples.iterdir():
        kubectl("cp", str(path), "shell:/storage/")
    kubectl("exec", "shell", "--", "chmod", "-R", "a+rwX", "/storage")

    values = {
        "images.operator": pytestconfig.getoption("operator_image"),
        "images.workloads": workloads_image,
        "defaults.output": "pvc://storage/runs",
        "defaults.queue": "one-job",
        "jobs.reportSeconds": 1,
        "jobs.checkAfterSeconds": 10,
        "jobs.maxInspectors": 2,
    }
    settings = [f"--set={key}={value}" for key, value in values.items()]
    helm = ["helm", "upgrade", "--install", "finetune", CHART, "-n", OPERATOR_NAMESPACE, "--wait", *settings]
    subprocess.run(helm, check=True)
    apply(
        kueue_object("ResourceFlavor", "finetune-test"),
        kueue_object("WorkloadPriorityClass", "finetune-test-high", value=1000),
        *queue_objects("one-job", cpu=1),
        *queue_objects("held", cpu=1, stopPolicy="Hold"),
    )


@pytest.fixture(autouse=True)
def clean_slate(request):
    failures = request.session.testsfailed
    yield
    if request.session.testsfailed > failures:
        print(kubectl("get", "ftj", "-o", "yaml"), kubectl("get", "pods,rayjobs,workloads"))
        print(
            kubectl(
                "logs", "deployment/finetune-operator", "--tail=60", namespace=OPERATOR_NAMESPACE, check=False
            )
        )
    kubectl("delete", "ftj", "--all")
    until(lambda: not get("pods,rayjobs", "-l", "finetune.dev/job")["items"], 120, 0.5)


@pytest.fixture
def operator_switch():
    """Turns the operator off and on. It is on again after the test."""

    def switch(on):
        kubectl(
            "scale", "deployment/finetune-operator", f"--replicas={int(on)}", namespace=OPERATOR_NAMESPACE
        )
        if on:
            kubectl("rollout", "status", "deployment/finetune-operator", namespace=OPERATOR_NAMESPACE)
        else:
            kubectl("delete", "pods", "--all", "--grace-period=1", namespace=OPERATOR_NAMESPACE)

    yield switch
    switch(True)


def _make_storage(image, storage_class):
    size = {"storage": "10Gi"}
    shared = {"accessModes": ["ReadWriteMany"], "storageClassName": storage_class or "finetune-test"}
    if not storage_class:
        folder = {"path": "/var/lib/finetune-test", "type": "DirectoryOrCreate"}
        spec = shared | {"capacity": size, "hostPath": folder}
        apply(
            {
                "apiVersion": "v1",
                "kind": "PersistentVolume",
                "metadata": {"name": "finetune-test"},
                "spec": spec,
            }
        )
    spec = shared | {"resources": {"requests": size}}
    apply(
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "storage"}, "spec": spec}
    )

    # As root, and so before the namespace is restricted: it has to open the volume to the jobs' user.
    container = {
        "name": "shell",
        "image": image,
        "command": ["sleep", "infinity"],
        "securityContext": {"runAsUser": 0},
        "volumeMounts": [{"name": "storage", "mountPath": "/storage"}],
    }
    volumes = [{"name": "storage", "persistentVolumeClaim": {"claimName": "storage"}}]
    spec = {"containers": [container], "volumes": volumes, "terminationGracePeriodSeconds": 1}
    until(lambda: kubectl("get", "serviceaccount", "default", check=False).returncode == 0)
    if kubectl("get", "pod", "shell", check=False).returncode:
        apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "shell"}, "spec": spec})
    kubectl("wait", "pod/shell", "--for=condition=Ready", "--timeout=600s")
