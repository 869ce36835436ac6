"""The claims, mounted buckets and ConfigMaps that a job's locations are on."""

from finetune_api.base import Json
from finetune_api.locations import CLAIM_SCHEME, FUSE_SCHEME, claim_of, path_in_pod, volume_of
from finetune_api.protocol import JobConfig

USER = 1000  # our images', and Ray's
FUSE_DRIVER = "gcsfuse.csi.storage.gke.io"


def volumes_of(job_config: JobConfig) -> list[str]:
    spec = job_config.spec
    mounts = spec.custom.mounts if spec.custom else []
    locations = [job_config.run_folder, *spec.inputs.values(), job_config.resume_from or "", *mounts]
    return list(dict.fromkeys(filter(None, map(volume_of, locations))))


def claims_of(job_config: JobConfig) -> list[str]:
    return list(filter(None, map(claim_of, volumes_of(job_config))))


def render_volumes(job_config: JobConfig, only_output: bool) -> tuple[list[Json], list[Json]]:
    """The pod's volumes and a container's mounts. Only the output's can be written to."""
    volumes, mounts = [], []
    for number, root in enumerate(volumes_of(job_config)):
        name, read_only = f"storage-{number}", root != volume_of(job_config.run_folder)
        if not (read_only and only_output):
            volumes.append({"name": name} | _source(root, read_only))
            mounts.append({"name": name, "mountPath": path_in_pod(root), "readOnly": read_only})
    return volumes, mounts


def _source(root: str, read_only: bool) -> Json:
    name = root.partition("://")[2]
    if root.startswith(CLAIM_SCHEME):
        return {"persistentVolumeClaim": {"claimName": name, "readOnly": read_only}}
    if root.startswith(FUSE_SCHEME):
        uncached = "metadata-cache:ttl-secs:0,metadata-cache:negative-ttl-secs:0"  # other pods write too
        options = f"implicit-dirs,uid={USER},gid={USER},{uncached}"
        attributes = {"bucketName": name, "mountOptions": options}
        return {"csi": {"driver": FUSE_DRIVER, "readOnly": read_only, "volumeAttributes": attributes}}
    # Optional, so that the job can say that it is missing. The kubelet would only keep the pod waiting.
    return {"configMap": {"name": name, "optional": True}}
