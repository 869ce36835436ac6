"""Installs the chart and a team's namespace, with a claim that holds the given folder's files."""

import json
import re
import shlex
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.cluster.cluster import (
    NAMESPACE,
    OPERATOR_NAMESPACE,
    apply,
    get,
    kubectl,
    kueue_object,
    patch,
    path_to,
    queue_objects,
    replicas,
)
from tests.manual import ROOT, block_with
from tests.waiting import until

CHART = Path(__file__).parents[2] / "charts/finetune-operator"
RESTRICTED = "pod-security.kubernetes.io/enforce=restricted"


def helm(*arguments, stdin=None):
    command = ["helm", "--namespace", OPERATOR_NAMESPACE, *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install_chart(values):
    """Returns once only new replicas are left, and one of them acts."""
    helm("upgrade", "--install", "finetune", CHART, "--values=-", stdin=json.dumps(values))
    await_operator()


def install_as_told(page, values, *changes):
    """By a guide's commands, with the tests' images."""
    commands = block_with("helm install finetune", page)
    for kind, image in values["images"].items():
        commands = re.sub(rf"\$?REGISTRY/finetune-{kind}:\S+", image, commands)
    commands = commands.replace("--create-namespace", shlex.join(["--create-namespace", *changes]))
    done = subprocess.run(
        ["bash", "-ec", f"BUCKET=models; {commands}"], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    await_operator()
    return done.stdout


def await_operator():
    kubectl(
        "rollout", "status", "deployment/finetune-operator", "--timeout=180s", namespace=OPERATOR_NAMESPACE
    )
    until(
        lambda: kubectl("get", "lease", "finetune-operator", namespace=OPERATOR_NAMESPACE, check=False).stdout
    )
    until(lambda: kubectl("get", "--raw", path_to(replicas()[0], "readyz"), check=False).stdout == "acting")


@contextmanager
def chart_restored():
    """Gives the chart's values, and installs it with them again afterwards."""
    values = json.loads(helm("get", "values", "finetune", "--output=json"))
    try:
        yield values
    finally:
        install_chart(values)


def install(operator_image, workloads_image, samples, storage_class=None):
    for name in (NAMESPACE, OPERATOR_NAMESPACE):
        apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    _make_storage(workloads_image, storage_class)
    kubectl("label", "namespace", NAMESPACE, OPERATOR_NAMESPACE, "--overwrite", RESTRICTED)
    for path in samples.iterdir():
        kubectl("cp", str(path), "shell:/storage/")
    kubectl("exec", "shell", "--", "chmod", "-R", "a+rwX", "/storage")

    values = {
        "images": {"operator": operator_image, "workloads": workloads_image},
        "defaults": {"output": "pvc://storage/runs", "queue": "one-job"},
        "jobs": {"reportSeconds": 1, "checkAfterSeconds": 10, "maxInspectors": 2},
    }
    install_chart(values)
    for node in get("nodes")["items"]:  # as a device plugin would, though no pod gets a device
        patch("node", node["metadata"]["name"], status={"capacity": {"nvidia.com/gpu": "2"}})
    apply(
        kueue_object("ResourceFlavor", "finetune-test"),
        kueue_object("WorkloadPriorityClass", "finetune-test-high", value=1000),
        *queue_objects("one-job", cpu=1),
        *queue_objects("held", cpu=1, stopPolicy="Hold"),
    )


def make_claim(namespace, storage_class=None):
    """Without a class, all namespaces' claims are the same folder."""
    size = {"storage": "10Gi"}
    shared = {"accessModes": ["ReadWriteMany"], "storageClassName": storage_class or "finetune-test"}
    if not storage_class:
        folder = {"path": "/var/lib/finetune-test", "type": "DirectoryOrCreate"}
        spec = shared | {"capacity": size, "hostPath": folder}
        apply(
            {
                "apiVersion": "v1",
                "kind": "PersistentVolume",
                "metadata": {"name": namespace},
                "spec": spec,
            }
        )
    spec = shared | {"resources": {"requests": size}}
    apply(
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "storage"}, "spec": spec},
        namespace=namespace,
    )


def _make_storage(image, storage_class):
    make_claim(NAMESPACE, storage_class)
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
