"""Lets only the job's own pods reach its pods, and KubeRay its dashboard."""

from finetune_api.base import Json
from finetune_api.job import JOB_UID_LABEL, FineTuneJob
from finetune_operator.render.names import child_metadata, child_name
from finetune_operator.settings import Settings

_DASHBOARD_PORT = 8265


def render_network_policy(job: FineTuneJob, settings: Settings) -> Json:
    own = {"matchLabels": {JOB_UID_LABEL: job.metadata.uid}}
    kuberay = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": settings.kuberay_namespace}}
    }
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": child_metadata(job, child_name(job), {}),
        "spec": {
            "podSelector": own,
            "policyTypes": ["Ingress"],
            "ingress": [
                {"from": [{"podSelector": own}]},
                {"from": [kuberay, *settings.also_allow], "ports": [{"port": _DASHBOARD_PORT}]},
            ],
        },
    }
