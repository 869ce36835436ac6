"""The peer: an ordinary kopf operator, which makes the same objects."""

import kopf
from kubernetes import client, config

from finetune_api.job import GROUP, PLURAL, VERSION, parse_job
from finetune_operator.render.network_policy import render_network_policy
from finetune_operator.render.pod import job_config_for
from finetune_operator.render.rayjob import render_rayjob
from finetune_operator.settings import Settings

config.load_kube_config()
api, SETTINGS = client.CustomObjectsApi(), Settings()


@kopf.on.startup()
def configure(settings, **_):
    settings.posting.enabled = False


@kopf.on.create(GROUP, VERSION, PLURAL)
def create(body, namespace, patch, **_):
    job = parse_job(dict(body))
    policy, rayjob = (
        render_network_policy(job, SETTINGS),
        render_rayjob(job, job_config_for(job, SETTINGS), SETTINGS),
    )
    api.create_namespaced_custom_object("networking.k8s.io", "v1", namespace, "networkpolicies", policy)
    api.create_namespaced_custom_object("ray.io", "v1", namespace, "rayjobs", rayjob)
    patch.status.update(phase="Queued", rayJob=rayjob["metadata"]["name"])
