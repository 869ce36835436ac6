"""A job's RayJob. N workers are N pods: the head trains too, and there is no submitter."""

from finetune_api.base import Json
from finetune_api.job import FineTuneJob
from finetune_api.pod import BUSY_FILE, NOTICE_FOLDER, POD_LOG, STOP_FILE, Assignment
from finetune_operator.render.names import child_metadata, child_name, job_labels, queue_labels
from finetune_operator.render.pod import pod_spec
from finetune_operator.settings import Settings

GPU = "nvidia.com/gpu"
ENTRYPOINT = "python -m finetune_workloads.pod.train"

_OLDEST_RAY = "2.61.0"  # KubeRay only uses it to decide which of Ray's features it may rely on
_MAX_RUNNING_LABEL = "kueue.x-k8s.io/max-exec-time-seconds"
# Node drains spend KubeRay's retries too, so its limit is only a bound. The run folder has the real one.
_SPARE_RESTARTS = 50
_HOLD_UNTIL_SAVED = f"touch {NOTICE_FOLDER}/{STOP_FILE} && flock {NOTICE_FOLDER}/{BUSY_FILE} true"


def render_rayjob(job: FineTuneJob, assignment: Assignment, settings: Settings) -> Json:
    spec = job.spec
    labels = queue_labels(job, settings)
    if spec.limits.running_seconds:
        labels[_MAX_RUNNING_LABEL] = str(spec.limits.running_seconds)
    cluster: Json = {
        "rayVersion": _OLDEST_RAY,
        "authOptions": {"mode": "token"},
        "headGroupSpec": _group(job, assignment, settings),
    }
    if others := spec.compute.workers - 1:
        size = {"groupName": "workers", "replicas": others, "minReplicas": others, "maxReplicas": others}
        cluster["workerGroupSpecs"] = [size | _group(job, assignment, settings)]
    return {
        "apiVersion": "ray.io/v1",
        "kind": "RayJob",
        "metadata": child_metadata(job, child_name(job), labels),
        "spec": {
            "entrypoint": ENTRYPOINT,
            "submissionMode": "HTTPMode",
            "suspend": True,  # only Kueue clears it, so no job runs outside the queue
            "shutdownAfterJobFinishes": True,
            "backoffLimit": spec.limits.retries + _SPARE_RESTARTS,
            "rayClusterSpec": cluster,
        },
    }


def _group(job: FineTuneJob, assignment: Assignment, settings: Settings) -> Json:
    compute = job.spec.compute
    limits = {"memory": compute.memory_quantity} | ({GPU: str(compute.gpus)} if compute.gpus else {})
    health = {"httpGet": {"path": "/api/healthz", "port": 52365}, "timeoutSeconds": 5}
    container = {
        "name": "ray",
        # KubeRay appends `ray start`, in the same shell. Kubernetes turns each $$ into one $.
        "command": [f"ln -sf /proc/$$$$/fd/1 {POD_LOG}"],
        "resources": {"requests": limits | {"cpu": compute.cpu_quantity}, "limits": limits},
        # The hook does the waiting. Ray's own drain would hold the GPUs for 30 seconds more.
        "env": [{"name": "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S", "value": "0"}],
        "lifecycle": {"preStop": {"exec": {"command": ["sh", "-c", _HOLD_UNTIL_SAVED]}}},
        # KubeRay's own probe starts late and runs seldom, which costs ten seconds at every start.
        "readinessProbe": health | {"periodSeconds": 1, "failureThreshold": 30},
        "livenessProbe": health | {"periodSeconds": 10, "failureThreshold": 60},
    }
    pod = pod_spec(assignment, settings, container)
    pod["terminationGracePeriodSeconds"] = job.spec.checkpoint.grace_seconds
    # Process 1 ignores a SIGTERM that it has no handler for. As process 1, a Ray that is still starting,
    # or KubeRay's init container, would hold an evicted pod's GPUs for the whole grace period.
    pod["shareProcessNamespace"] = True
    pod["volumes"].append({"name": "notice", "emptyDir": {}})
    pod["containers"][0]["volumeMounts"].append({"name": "notice", "mountPath": NOTICE_FOLDER})
    if compute.gpus:
        # GKE adds this to pods by itself, but Kueue matches a flavor's taints before there are any.
        pod["tolerations"].append({"key": GPU, "operator": "Exists", "effect": "NoSchedule"})
    if compute.accelerator:
        pod["nodeSelector"] = {settings.accelerator_label: compute.accelerator}
    return {
        "rayStartParams": {
            # One slot for each training process, so that Ray spreads them evenly over the pods.
            "num-cpus": str(max(1, compute.gpus)),
            "object-store-memory": str(100 * 2**20),  # rows and weights travel through the run folder
        },
        "template": {"metadata": {"labels": job_labels(job)}, "spec": pod},
    }
