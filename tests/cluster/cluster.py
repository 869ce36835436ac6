"""The test cluster as a user sees it: through kubectl."""

import base64
import json
import subprocess
from dataclasses import dataclass
from functools import cache

import yaml

from finetune.cluster.api import Api
from finetune_api.job import API_VERSION, PLURAL
from tests.hooks import hold
from tests.samples import manifest, merged
from tests.waiting import until

NAMESPACE = "finetune-test"
OPERATOR_NAMESPACE = "finetune-system"
CLAIM = "pvc://storage/"
NEVER_STARTS = {"compute": {"accelerator": "no-such-gpu"}}
TWO_PODS = {
    "compute": {"workers": 2},
    "training": {"maxSteps": 200, "validateEverySteps": 50},
    "checkpoint": {"everySeconds": 0},
}
SHARED_JOB = "running"
"""The name of a job, and of its fixture, that lasts from one test to the next."""
RELEASE_FILE = "/tmp/released"
CONFINED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "runAsNonRoot": True,
    "seccompProfile": {"type": "RuntimeDefault"},
}


def kubectl(*arguments, stdin=None, check=True, namespace=NAMESPACE):
    done = subprocess.run(
        ["kubectl", "-n", namespace, *arguments], input=stdin, capture_output=True, text=True
    )
    assert done.returncode == 0 or not check, f"kubectl {' '.join(arguments)}: {done.stderr}"
    return done.stdout if check else done


def get(*arguments, namespace=NAMESPACE):
    return json.loads(kubectl("get", *arguments, "-o", "json", namespace=namespace))


@cache
def _api():
    """For what is polled: starting kubectl twice a second takes time from the pods."""
    return Api.from_kubeconfig(None, None)


def patch(kind, name, namespace=NAMESPACE, **changes):
    options = ["--subresource=status"] if "status" in changes else []
    kubectl("patch", kind, name, "--type=merge", *options, "-p", json.dumps(changes), namespace=namespace)


def apply(*objects, namespace=NAMESPACE):
    kubectl("apply", "-f", "-", stdin=yaml.safe_dump_all(objects), namespace=namespace)


def core_object(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}


def replicas():
    """The operator's pods that are not leaving, the acting one first."""
    holder = get("lease", "finetune-operator", namespace=OPERATOR_NAMESPACE)["spec"].get("holderIdentity")
    pods = get("pods", "-l", "app.kubernetes.io/name=finetune-operator", namespace=OPERATOR_NAMESPACE)[
        "items"
    ]
    staying = (pod for pod in pods if "deletionTimestamp" not in pod["metadata"])
    return sorted(staying, key=lambda pod: f"{pod['status'].get('podIP')}:8080" != holder)


def path_to(replica, page):
    return f"/api/v1/namespaces/{OPERATOR_NAMESPACE}/pods/{replica['metadata']['name']}:8080/proxy/{page}"


def metrics_token():
    return base64.b64decode(
        get("secret", "finetune-metrics", namespace=OPERATOR_NAMESPACE)["data"]["token"]
    ).decode()


def operator_log():
    selector = "--selector=app.kubernetes.io/name=finetune-operator"
    return kubectl("logs", selector, "--tail=-1", namespace=OPERATOR_NAMESPACE, check=False).stdout


def in_shell(*command, stdin=None):
    """Runs a command in a pod that has the claim at /storage."""
    return kubectl("exec", "-i", "shell", "--", *command, stdin=stdin or "")


def on_volume(location):
    return location.replace(CLAIM, "/storage/")


def kueue_object(kind, name, **fields):
    return {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name}, **fields}


def activate_check(name):
    """As its controller would."""
    active = {"type": "Active", "status": "True", "reason": "Active", "message": ""}
    patch(
        "admissioncheck",
        name,
        status={"conditions": [active | {"lastTransitionTime": "2030-01-01T00:00:00Z"}]},
    )


def queue_objects(name, cpu, **spec):
    quotas = {"cpu": cpu, "memory": "16Gi", "nvidia.com/gpu": 2}
    flavor = {
        "name": "finetune-test",
        "resources": [{"name": n, "nominalQuota": q} for n, q in quotas.items()],
    }
    spec |= {
        "namespaceSelector": {},
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "resourceGroups": [{"coveredResources": list(quotas), "flavors": [flavor]}],
    }
    return (
        kueue_object("ClusterQueue", f"finetune-test-{name}", spec=spec),
        kueue_object("LocalQueue", name, spec={"clusterQueue": f"finetune-test-{name}"}),
    )


def cluster_manifest(name, **changes):
    """By default a job of a few seconds that fills the queue `one-job`."""
    workers = changes.get("compute", {}).get("workers", 1)
    base = {"compute": {"cpu": f"{1000 // workers}m", "memory": "3Gi"}}
    return manifest(name, root=CLAIM, **merged(base, changes, keep_none=True))


def with_hook(name, code):
    """The part of a spec that has the job's pods run code from tests.hooks."""
    apply(core_object("ConfigMap", name, data={"sitecustomize.py": code}))
    ray = {
        "name": "ray",
        "env": [{"name": "PYTHONPATH", "value": "/hook"}],
        "volumeMounts": [{"name": "hook", "mountPath": "/hook"}],
    }
    return {
        "podTemplate": {
            "spec": {"containers": [ray], "volumes": [{"name": "hook", "configMap": {"name": name}}]}
        }
    }


def held_after(steps):
    """Each attempt waits there, until it is told to stop or `Job.release` is called."""
    return with_hook(f"hold-{steps}", hold(steps, RELEASE_FILE))


def submit(name, **changes):
    apply(cluster_manifest(name, **changes))
    return Job(name)


def delete_jobs(but="none"):
    kubectl("delete", "ftj", f"--field-selector=metadata.name!={but}")
    theirs = f"finetune.dev/job,finetune.dev/job!={but}"
    until(lambda: not get("pods,rayjobs", "-l", theirs)["items"], 120, 0.5)


@dataclass
class Job:
    name: str
    namespace: str = NAMESPACE

    @property
    def status(self):
        path = f"/apis/{API_VERSION}/namespaces/{self.namespace}/{PLURAL}/{self.name}"
        return _api().request("GET", path).get("status", {})

    def until(self, holds, seconds=240):
        def probe():
            status = self.status
            reached = holds(status)
            assert reached or status.get("phase") not in ("Succeeded", "Failed"), status
            return reached and status

        return until(probe, seconds, 0.5, what=lambda: self.status)

    def until_phase(self, phase, seconds=240):
        return self.until(lambda status: status.get("phase") == phase, seconds)

    def until_reason(self, reason, seconds=120):
        return self.until(lambda status: status.get("reason") == reason, seconds)

    def until_training(self, attempt=1, steps=1):
        """Returns once that attempt has taken so many steps."""

        def trains(status):
            last = (status.get("attempts") or [{}])[-1]
            return (
                last.get("number") == attempt and last.get("lastStep", 0) >= last.get("firstStep", 0) + steps
            )

        return self.until(trains)

    def release(self):
        for pod in self.pods():
            kubectl("exec", pod, "--", "touch", RELEASE_FILE)

    def patch(self, **spec):
        patch("ftj", self.name, self.namespace, spec=spec)

    def end_pause(self):
        patch("ftj", self.name, self.namespace, status={"requeueTime": "2000-01-01T00:00:00Z"})

    @property
    def workload(self):
        (rayjob,) = self.children("rayjobs")
        selector = f"kueue.x-k8s.io/job-uid={rayjob['metadata']['uid']}"
        (found,) = get("workloads", "-l", selector, namespace=self.namespace)["items"]
        return found

    def children(self, kind, *selectors):
        selector = ",".join([f"finetune.dev/job={self.name[:63]}", *selectors])
        return get(kind, "-l", selector, namespace=self.namespace)["items"]

    def pods(self, node_type=None):
        selector = f"ray.io/node-type={node_type}" if node_type else "ray.io/node-type"
        return [pod["metadata"]["name"] for pod in self.children("pods", selector)]

    def until_no_pods(self, seconds=60):
        until(lambda: not self.children("pods"), seconds, 0.2)

    def read(self, file):
        return in_shell("cat", f"{on_volume(self.status['runFolder'])}/{file}")

    def weights(self):
        return in_shell("sha256sum", f"{on_volume(self.status['model'])}/model.safetensors").split()[0]

    def events(self):
        return get(
            "events", "--field-selector", f"involvedObject.kind=FineTuneJob,involvedObject.name={self.name}"
        )["items"]


def token_of(role, namespace=NAMESPACE):
    """For an account that has only that role, in that namespace."""
    binding = core_object("RoleBinding", role) | {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": role, "namespace": namespace}],
    }
    apply(core_object("ServiceAccount", role), binding, namespace=namespace)
    return kubectl("create", "token", role, namespace=namespace).strip()


def write_kubeconfig(path, token, cluster=None):
    """By default for the test cluster."""
    cluster = (
        cluster
        or json.loads(kubectl("config", "view", "--minify", "--flatten", "-o", "json"))["clusters"][0][
            "cluster"
        ]
    )
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": {"token": token}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u", "namespace": NAMESPACE}}],
        "current-context": "c",
    }
    path.write_text(json.dumps(config))
    return path
