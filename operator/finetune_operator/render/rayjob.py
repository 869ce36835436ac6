"""A job's RayJob. N workers are N pods: the head trains too, and there is no submitter."""

import math

from finetune_api.base import Json
from finetune_api.job import FineTuneJob
from finetune_api.protocol import BUSY_FILE, POD_LOG, SCRIPT_FOLDER, SIGNAL_FOLDER, STOP_FILE, JobConfig
from finetune_api.spec import Compute, Spec
from finetune_operator.render.names import child_metadata, child_name, queue_labels
from finetune_operator.render.overrides import CONFINED, DRIVER_CONTAINER, RAY_CONTAINER, access_part, merged
from finetune_operator.render.pod import container, job_config_env, overrides_of, pod_template
from finetune_operator.settings import Settings

GPU = "nvidia.com/gpu"
ENTRYPOINT = "python -m finetune_runtime.entrypoints.train"
LAUNCHER = f"{SCRIPT_FOLDER}/launcher.py"

_OLDEST_RAY = "2.53.0"  # KubeRay only uses it to decide which of Ray's features it may rely on
_MAX_RUNNING_LABEL = "kueue.x-k8s.io/max-exec-time-seconds"
_NODE_LIFETIME_ANNOTATION = "provreq.kueue.x-k8s.io/maxRunDurationSeconds"
_NODE_LIFETIMES = (600, 604_800)  # what GKE's queued provisioning takes
# Node drains spend KubeRay's retries too, so its limit is only a bound. The run folder has the real one.
_SPARE_RESTARTS = 50
_HOLD_UNTIL_SAVED = f"touch {SIGNAL_FOLDER}/{STOP_FILE} && flock {SIGNAL_FOLDER}/{BUSY_FILE} true"
# GKE mounts the driver without telling the linker. A variable of the pod would replace the image's own value.
_FIND_DRIVER = (
    "export PATH=$PATH:/usr/local/nvidia/bin"
    " LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/local/nvidia/lib64"
)
# Each is a process that loads Ray while the job starts, and that a built-in task has no use for.
_NO_LOG_MONITOR = {"include-log-monitor": "0"}  # KubeRay would drop a `false`
_NO_AUTOSCALER = {"no-monitor": "true"}
_SIGNAL_MOUNT = {"name": "stop-signal", "mountPath": SIGNAL_FOLDER}
_SIDECAR_RESOURCES = {"requests": {"cpu": "0", "memory": "0"}, "limits": {"memory": "2Gi"}}
_SCRIPT_MOUNT = {"name": "script", "mountPath": SCRIPT_FOLDER}


def render_rayjob(job: FineTuneJob, job_config: JobConfig, settings: Settings, seconds_run: int = 0) -> Json:
    """`seconds_run` are those of the job's earlier RayJobs."""
    spec = job.spec
    metadata = child_metadata(job, child_name(job), queue_labels(job, settings))
    if limit := spec.limits.running_seconds:
        seconds = max(1, limit - seconds_run)
        metadata["labels"][_MAX_RUNNING_LABEL] = str(seconds)
        lifetime = sorted(
            [*_NODE_LIFETIMES, seconds + spec.limits.start_seconds + spec.checkpoint.grace_seconds]
        )[1]
        metadata["annotations"] = {_NODE_LIFETIME_ANNOTATION: str(lifetime)}
    cluster: Json = {
        "rayVersion": _OLDEST_RAY,
        "authOptions": {"mode": "token"},
        "headGroupSpec": _group(job, job_config, settings, is_head=True),
    }
    if others := spec.compute.workers - 1:
        size = {"groupName": "workers", "replicas": others, "minReplicas": others, "maxReplicas": others}
        cluster["workerGroupSpecs"] = [size | _group(job, job_config, settings, is_head=False)]
    return {
        "apiVersion": "ray.io/v1",
        "kind": "RayJob",
        "metadata": metadata,
        "spec": {
            "entrypoint": f"python {LAUNCHER} detached" if spec.custom else ENTRYPOINT,
            "submissionMode": "HTTPMode",
            "suspend": True,  # only Kueue clears it, so no job runs outside the queue
            "shutdownAfterJobFinishes": True,
            "backoffLimit": spec.limits.retries + _SPARE_RESTARTS,
            "rayClusterSpec": cluster,
        },
    }


def node_tolerations(compute: Compute, settings: Settings) -> list[Json]:
    """GKE adds these to pods by itself, but Kueue matches a flavor's taints before there are any."""
    taints = {GPU: compute.gpus, settings.spot_label: compute.spot}
    return [
        {"key": key, "operator": "Exists", "effect": "NoSchedule"} for key, wanted in taints.items() if wanted
    ]


def _group(job: FineTuneJob, job_config: JobConfig, settings: Settings, is_head: bool) -> Json:
    spec, overrides = job.spec, overrides_of(job, settings)
    own = {
        "containers": [_ray_container(job_config, settings)],
        "volumes": [{"name": "stop-signal", "emptyDir": {}}],
        "terminationGracePeriodSeconds": spec.checkpoint.grace_seconds,
        # Process 1 ignores a SIGTERM that it has no handler for. As process 1, a Ray that is still starting,
        # or KubeRay's init container, would hold an evicted pod's GPUs for the whole grace period.
        "shareProcessNamespace": True,
    }
    parts = [{"spec": own}, _placement(spec.compute, settings)]
    if spec.custom:
        parts.append(
            _sidecar(job_config, settings, overrides) if is_head else _sidecar_placeholder(spec, settings)
        )
    template = pod_template(job, job_config, settings)
    for part in (*parts, *overrides):
        template = merged(template, part)
    if spec.custom:  # Ray Data needs a CPU beside the workers'
        start = {"num-cpus": str(max(2, math.ceil(spec.compute.cores)))}
    else:
        start = {
            # One slot for each training process, so that Ray spreads them evenly over the pods.
            "num-cpus": str(max(1, spec.compute.gpus)),
            "object-store-memory": str(100 * 2**20),  # rows and weights travel through the run folder
        }
        start |= _NO_LOG_MONITOR | (_NO_AUTOSCALER if is_head else {})
    return {"rayStartParams": start, "template": template}


def _ray_container(job_config: JobConfig, settings: Settings) -> Json:
    spec, compute = job_config.spec, job_config.spec.compute
    limits = {"memory": compute.memory_quantity} | ({GPU: str(compute.gpus)} if compute.gpus else {})
    requests = (
        limits | {"cpu": compute.cpu_quantity} | ({"ephemeral-storage": compute.disk} if compute.disk else {})
    )
    health = {"httpGet": {"path": "/api/healthz", "port": 52365}, "timeoutSeconds": 5}
    own: Json = {
        # KubeRay appends `ray start`, in the same shell. Kubernetes turns each $$ into one $.
        "command": [f"ln -sf /proc/$$$$/fd/1 {POD_LOG}" + (f" && {_FIND_DRIVER}" if compute.gpus else "")],
        "resources": {"requests": requests, "limits": limits},
        "env": [
            # The hook does the waiting. Ray's own drain would hold the GPUs for 30 seconds more.
            {"name": "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S", "value": "0"},
            # KubeRay stops the Ray job of a RayJob that is deleted, and Ray would kill it after 3 seconds.
            {"name": "RAY_JOB_STOP_WAIT_TIME_S", "value": str(spec.checkpoint.grace_seconds)},
        ],
        "volumeMounts": [_SIGNAL_MOUNT],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "lifecycle": {"preStop": {"exec": {"command": ["sh", "-c", _HOLD_UNTIL_SAVED]}}},
        # KubeRay's own probe starts late and runs seldom, which costs ten seconds at every start.
        "readinessProbe": health | {"periodSeconds": 1, "failureThreshold": 30},
        "livenessProbe": health | {"periodSeconds": 10, "failureThreshold": 60},
    }
    if spec.custom:
        given = {
            "env": [
                {"name": name, "value": text.replace("$", "$$")} for name, text in spec.custom.env.items()
            ]
        }
    else:
        given = job_config_env(job_config)
    ray: Json = merged(
        container(RAY_CONTAINER, spec.image or settings.image, job_config, settings), merged(given, own)
    )
    return ray


def _sidecar(job_config: JobConfig, settings: Settings, overrides: list[Json]) -> Json:
    """A sidecar in our image, since the user's has only Ray. It shares the head's requests."""
    own = {
        "restartPolicy": "Always",
        "command": ["python", "-m", "finetune_runtime.entrypoints.sidecar"],
        "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
        "volumeMounts": [_SIGNAL_MOUNT, _SCRIPT_MOUNT],
        "resources": _SIDECAR_RESOURCES,
        "startupProbe": {
            "exec": {"command": ["test", "-e", LAUNCHER]},
            "periodSeconds": 1,
            "failureThreshold": 300,
        },
    }
    sidecar = container(DRIVER_CONTAINER, settings.operator_image, job_config, settings)
    access = (access_part(override, DRIVER_CONTAINER)["spec"]["containers"][0] for override in overrides)
    for part in (job_config_env(job_config), own, *access):
        sidecar = merged(sidecar, part)
    return {
        "spec": {
            "initContainers": [sidecar],
            "containers": [{"name": RAY_CONTAINER, "volumeMounts": [_SCRIPT_MOUNT]}],
            "volumes": [{"name": "script", "emptyDir": {}}],
        }
    }


def _sidecar_placeholder(spec: Spec, settings: Settings) -> Json:
    """GKE provisions one set of pods, and Kueue merges two only if their init containers ask alike."""
    idle = {
        "name": DRIVER_CONTAINER,
        "image": spec.image or settings.image,
        "imagePullPolicy": settings.image_pull_policy,
        "command": ["true"],
        "resources": _SIDECAR_RESOURCES,
        "securityContext": CONFINED,
    }
    return {"spec": {"initContainers": [idle]}}


def _placement(compute: Compute, settings: Settings) -> Json:
    selector = {settings.accelerator_label: compute.accelerator} if compute.accelerator else {}
    selector |= {settings.spot_label: "true"} | settings.spot_selector if compute.spot else {}
    part: Json = {"spec": {"tolerations": node_tolerations(compute, settings)}}
    if selector:
        part["spec"]["nodeSelector"] = selector
    if topology := compute.topology:
        strength = "required" if topology.required else "preferred"
        annotations = {f"kueue.x-k8s.io/podset-{strength}-topology": topology.level}
        if compute.workers > 1:  # or Kueue would place the head apart from the workers
            annotations["kueue.x-k8s.io/podset-group-name"] = "job"
        part["metadata"] = {"annotations": annotations}
    return part
