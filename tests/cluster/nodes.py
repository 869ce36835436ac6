"""Nodes without a kubelet. The real scheduler places pods on them, which then never start."""

import threading
from contextlib import ExitStack
from datetime import UTC, datetime

from tests.cluster.cluster import apply, core_object, get, kubectl, patch

_LABEL = "finetune.dev/pretend"


class PretendNodes(ExitStack):
    def __enter__(self):
        self._names, self._leaving = [], threading.Event()
        threading.Thread(target=self._keep_ready, daemon=True).start()
        self.callback(self._remove)
        return self

    def add(self, name, labels, taints, gpus=0):
        node = core_object("Node", name, spec={"taints": taints})
        node["metadata"]["labels"] = labels | {_LABEL: "true"}
        apply(node)
        room = {
            "cpu": "16",
            "memory": "64Gi",
            "ephemeral-storage": "200Gi",
            "nvidia.com/gpu": gpus,
            "pods": 9,
        }
        patch("node", name, status={"capacity": room, "allocatable": room, "conditions": [_ready()]})
        self._names.append(name)

    def clear(self):
        """No kubelet confirms that a deleted pod has gone."""
        for pod in get("pods", "--all-namespaces")["items"]:
            if pod["spec"].get("nodeName") in self._names:
                name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
                kubectl("delete", "pod", name, "--force", "--ignore-not-found", namespace=namespace)

    def _keep_ready(self):
        while not self._leaving.wait(15):
            for name in self._names:
                patch("node", name, status={"conditions": [_ready()]})

    def _remove(self):
        self._leaving.set()
        self.clear()
        kubectl("delete", "nodes", f"--selector={_LABEL}")


def _ready():
    return {"type": "Ready", "status": "True", "lastHeartbeatTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"}
