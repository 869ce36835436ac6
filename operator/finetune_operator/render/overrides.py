"""spec.podTemplate: what it may hold, and how a template is merged into ours."""

from collections.abc import Iterator
from typing import Any

from finetune_api.base import Json
from finetune_api.reasons import JobError, Reason

RAY_CONTAINER, DRIVER_CONTAINER = "ray", "finetune-driver"
CONFINED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}

# The operator and KubeRay may do more than the job's owner. So this lists what is allowed, and holds also
# in a namespace without a Pod Security level.
_POD_FIELDS = {
    *("affinity", "nodeSelector", "tolerations", "topologySpreadConstraints", "runtimeClassName"),
    *("containers", "initContainers", "volumes", "resourceClaims", "securityContext"),
    *("dnsConfig", "dnsPolicy", "hostAliases", "imagePullSecrets"),
}
_IDENTITY_FIELDS = {"runAsUser", "runAsGroup", "fsGroup", "supplementalGroups"}
_VOLUME_FIELDS = {
    *("name", "configMap", "csi", "downwardAPI", "emptyDir", "ephemeral"),
    *("persistentVolumeClaim", "projected", "secret"),
}
_ACCESS_FIELDS = {"env", "envFrom", "volumeMounts"}
_OUR_CONTAINERS_FIELDS = {"name", "resources", "ports", *_ACCESS_FIELDS}
_OTHER_CONTAINERS_FIELDS = {
    *_OUR_CONTAINERS_FIELDS,
    *("image", "imagePullPolicy", "command", "args", "workingDir", "restartPolicy"),
}
_RESERVED_KEYS = ("finetune.dev/", "ray.io/", "kueue.x-k8s.io/", "container.apparmor.", "k8s.v1.cni.cncf.io/")


def checked(template: Json) -> Json:
    """With the containers that it adds confined as ours are."""
    try:
        problem = next(_problems(template), None)
    except AttributeError, KeyError, TypeError:
        problem = "is not a pod's template. Check its lists, and that each container has a name"
    if problem:
        raise JobError(Reason.INVALID_SPEC, f"spec.podTemplate: {problem}.")
    spec = template.get("spec", {})
    confined = {
        kind: [container | {"securityContext": CONFINED} for container in spec[kind]]
        for kind in ("containers", "initContainers")
        if kind in spec
    }
    return template | {"spec": spec | confined}


def access_part(template: Json, container: str) -> Json:
    """What another of our containers needs to see the files and services that training does."""
    spec = template.get("spec", {})
    ray: Json = next((c for c in spec.get("containers", []) if c["name"] == RAY_CONTAINER), {})
    kept = ("volumes", "securityContext", "dnsConfig", "dnsPolicy", "hostAliases", "imagePullSecrets")
    own = {"name": container} | {field: ray[field] for field in _ACCESS_FIELDS & ray.keys()}
    return {
        "metadata": template.get("metadata", {}),
        "spec": {field: spec[field] for field in kept if field in spec} | {"containers": [own]},
    }


def merged(base: Any, over: Any) -> Any:
    """Maps merge, items of a list merge by `name` or are added, and other values are replaced."""
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: merged(base.get(key), value) for key, value in over.items()}
    if isinstance(base, list) and isinstance(over, list):
        changes = {_key(item): item for item in over}
        known = set(map(_key, base))
        kept = [merged(item, changes.get(_key(item), item)) for item in base]
        return kept + [item for key, item in changes.items() if key not in known]
    return over


def _key(item: Any) -> str:
    return str((item.get("mountPath") or item.get("name") or item) if isinstance(item, dict) else item)


def _problems(template: Json) -> Iterator[str]:
    def beyond(allowed: set[str], section: Json, where: str) -> Iterator[str]:
        for field in sorted(section.keys() - allowed):
            yield f"{where}{field} may not be set. A platform team can, in the chart's jobs.podTemplate"

    metadata, spec = template.get("metadata", {}), template.get("spec", {})
    yield from beyond({"metadata", "spec"}, template, "")
    yield from beyond({"labels", "annotations"}, metadata, "metadata.")
    for key in (key for keys in metadata.values() for key in keys):
        if key.startswith(_RESERVED_KEYS) and not key.startswith("kueue.x-k8s.io/podset-"):
            yield f"{key} is reserved"
    yield from beyond(_POD_FIELDS, spec, "spec.")
    yield from beyond(_IDENTITY_FIELDS, spec.get("securityContext", {}), "spec.securityContext.")
    for volume in spec.get("volumes", []):
        yield from beyond(_VOLUME_FIELDS, volume, "a volume's ")
    for container in [*spec.get("containers", []), *spec.get("initContainers", [])]:
        is_ours = container["name"] in (RAY_CONTAINER, DRIVER_CONTAINER)
        fields = _OUR_CONTAINERS_FIELDS if is_ours else _OTHER_CONTAINERS_FIELDS
        yield from beyond(fields, container, f"in container {container['name']}, ")
        for port in container.get("ports", []):
            yield from beyond({"name", "containerPort", "protocol"}, port, "a port's ")
