"""The kinds of object that the operator reads or writes."""

from dataclasses import dataclass

from finetune_api.job import GROUP, JOB_UID_LABEL, PLURAL, VERSION


@dataclass(frozen=True)
class Kind:
    group: str
    version: str
    plural: str
    owner_label: str | None = None
    """The label that holds the owner's UID. Objects without it are not watched."""
    namespaced: bool = True

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        root = f"/apis/{self.group}/{self.version}" if self.group else f"/api/{self.version}"
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{root}{scope}/{self.plural}" + (f"/{name}" if name else "")


JOBS = Kind(GROUP, VERSION, PLURAL)
RAYJOBS = Kind("ray.io", "v1", "rayjobs", JOB_UID_LABEL)
PODS = Kind("", "v1", "pods", JOB_UID_LABEL)
WORKLOADS = Kind("kueue.x-k8s.io", "v1beta2", "workloads", "kueue.x-k8s.io/job-uid")
PRIORITIES = Kind("kueue.x-k8s.io", "v1beta2", "workloadpriorityclasses", namespaced=False)
FLAVORS = Kind("kueue.x-k8s.io", "v1beta2", "resourceflavors", namespaced=False)
ADMISSION_CHECKS = Kind("kueue.x-k8s.io", "v1beta2", "admissionchecks", namespaced=False)
LOCAL_QUEUES = Kind("kueue.x-k8s.io", "v1beta2", "localqueues")
WATCHED = (JOBS, RAYJOBS, PODS, WORKLOADS, PRIORITIES, FLAVORS, ADMISSION_CHECKS, LOCAL_QUEUES)

CLAIMS = Kind("", "v1", "persistentvolumeclaims")
CONFIG_MAPS = Kind("", "v1", "configmaps")
LEASES = Kind("coordination.k8s.io", "v1", "leases")
NETWORK_POLICIES = Kind("networking.k8s.io", "v1", "networkpolicies")
EVENTS = Kind("", "v1", "events")
TOKEN_REVIEWS = Kind("authentication.k8s.io", "v1", "tokenreviews")
VISIBLE_QUEUES = Kind("visibility.kueue.x-k8s.io", "v1beta2", "localqueues")
