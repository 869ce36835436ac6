"""Times two pods from `kubectl apply` to their first step: a FineTuneJob, and a default RayJob with Trainer.

    tests/cluster/harness/with-cluster python -m benchmarks.admission MODEL_FOLDER TRAIN VALIDATION

The queue is free, so both are admitted at once. The data are CSV files with the columns `text` and `label`.
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from tests.cluster.cluster import apply, get, in_shell, kubectl, submit
from tests.cluster.installation import install
from tests.waiting import until

OPERATOR_IMAGE, IMAGE = "localhost/finetune-operator:test", "localhost/finetune-workloads:test"
REPEATS = 3
STEPS = 1000


def pod(cpu: str, memory: str) -> dict[str, Any]:
    restricted = {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    container = {
        "name": "ray",
        "image": IMAGE,
        "resources": {"requests": {"cpu": cpu, "memory": memory}, "limits": {"memory": memory}},
        "securityContext": restricted,
        "volumeMounts": [{"name": "storage", "mountPath": "/storage"}],
    }
    volumes = [{"name": "storage", "persistentVolumeClaim": {"claimName": "storage"}}]
    return {"containers": [container], "volumes": volumes, "terminationGracePeriodSeconds": 1}


def start_peer(name: str) -> str:
    """Returns the file that appears at the first step."""
    group = {"rayStartParams": {"num-cpus": "1"}, "template": {"spec": pod("450m", "6Gi")}}
    workers = group | {"groupName": "workers", "replicas": 1, "minReplicas": 1, "maxReplicas": 1}
    files = " ".join(f"/storage/{file}" for file in ("timed-model", "timed-train.csv", "timed-dev.csv", name))
    spec = {
        "entrypoint": f"python /storage/peer_scripts.py ray-trainer {files} {STEPS}",
        "shutdownAfterJobFinishes": True,
        "submitterPodTemplate": {"spec": pod("100m", "1Gi") | {"restartPolicy": "Never"}},
        "rayClusterSpec": {
            "rayVersion": "2.61.0",
            "authOptions": {"mode": "token"},
            "headGroupSpec": group,
            "workerGroupSpecs": [workers],
        },
    }
    metadata = {"name": name, "labels": {"kueue.x-k8s.io/queue-name": "one-job"}}
    apply({"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": metadata, "spec": spec})
    return f"/storage/{name}/first-step"


def start_ours(name: str) -> str:
    submit(
        name,
        model={"name": "pvc://storage/timed-model"},
        data={"train": "pvc://storage/timed-train.csv", "validation": "pvc://storage/timed-dev.csv"},
        training={"maxSteps": STEPS, "batchSize": 32},
        compute={"workers": 2, "memory": "6Gi"},
        checkpoint={"everySteps": 1},
    )
    return f"/storage/runs/*/{name}-*/checkpoints"


def main() -> None:
    model, train, validation = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(model, f"{scratch}/timed-model")
        shutil.copy(train, f"{scratch}/timed-train.csv")
        shutil.copy(validation, f"{scratch}/timed-dev.csv")
        shutil.copy(Path(__file__).with_name("peer_scripts.py"), scratch)
        install(OPERATOR_IMAGE, IMAGE, Path(scratch))
    times: dict[str, list[float]] = {"ours": [], "peer": []}
    for _ in range(REPEATS):
        for name, start in (("ours", start_ours), ("peer", start_peer)):
            began = time.time()
            sign = start(f"{name}-{int(began)}")
            in_shell("timeout", "180", "sh", "-c", f"until [ -e {sign} ]; do sleep 0.2; done")
            times[name].append(time.time() - began)
            print(f"{name}: {times[name][-1]:.1f} s", flush=True)
            kubectl("delete", "ftj,rayjobs", "--all")
            until(lambda: not get("pods", "-l", "ray.io/node-type")["items"], 120, 1)
    ours, peer = map(statistics.median, times.values())
    print(f"Medians: ours {ours:.1f} s, peer {peer:.1f} s, ratio {peer / ours:.2f}")


if __name__ == "__main__":
    main()
