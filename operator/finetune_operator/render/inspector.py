"""The short-lived CPU pod that reads a job's storage, which the operator itself never touches."""

from typing import Literal

from finetune_api.base import Json
from finetune_api.job import FineTuneJob
from finetune_api.pod import Assignment
from finetune_operator.render.names import INSPECTS_LABEL, child_metadata, child_name
from finetune_operator.render.pod import pod_spec
from finetune_operator.settings import Settings

Purpose = Literal["check", "result"]

_DEADLINE_SECONDS = 900


def render_inspector(job: FineTuneJob, assignment: Assignment, settings: Settings, purpose: Purpose) -> Json:
    container = {
        "name": purpose,
        "command": ["python", "-m", "finetune_workloads.pod.inspector", purpose],
        "resources": {"requests": {"cpu": "100m", "memory": "1Gi"}, "limits": {"memory": "4Gi"}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    limits = {"activeDeadlineSeconds": _DEADLINE_SECONDS, "terminationGracePeriodSeconds": 1}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": child_metadata(job, f"{child_name(job)}-{purpose}", {INSPECTS_LABEL: purpose}),
        "spec": pod_spec(assignment, settings, container) | limits,
    }
