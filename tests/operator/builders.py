"""The objects that the operator observes, cut down to what it reads."""

from datetime import UTC, datetime, timedelta

from finetune_api.job import parse_job
from finetune_api.protocol import Outcome, ProgressReport
from finetune_api.status import Attempt, Progress, SavedCheckpoint, Status, Usage
from finetune_operator.decide.observed import Observed
from finetune_operator.decide.observed import condition as condition_of
from finetune_operator.settings import Settings
from tests.samples import manifest

NOW = datetime(2030, 1, 1, tzinfo=UTC)
SETTINGS = Settings(default_output="pvc://models/runs")
SUCCESS = Outcome(reason="Completed", message="Trained.", metrics={"accuracy": 0.9}, has_model=True)


def ago(seconds):
    return NOW - timedelta(seconds=seconds)


def job(name="sample", status=None, **changes):
    return parse_job(manifest(name, root="pvc://data/", **changes)).replace(status=status or Status())


def observed(of=None, **facts):
    own = condition_of((facts.get("workload") or {}).get("status"), "QuotaReserved")
    verdict = own if own.get("status") == "False" else None
    return Observed(**({"job": of or job(), "now": NOW, "settings": SETTINGS, "verdict": verdict} | facts))


def counted(seconds_ago=0, **figures):
    """The usage of a job that has held quota in the builders' Workload until then."""
    return Usage(counted_time=ago(seconds_ago), workload_uid="first", **figures)


def rayjob(state="Suspended", age=0, **status):
    labels = {"kueue.x-k8s.io/queue-name": "default"}
    return {
        "metadata": {"name": "child", "labels": labels, "creationTimestamp": ago(age).isoformat()},
        "spec": {"suspend": state == "Suspended"},
        "status": {"jobDeploymentStatus": state, "startTime": ago(age).isoformat()} | status,
    }


def condition(kind, status="True", reason="", message="", age=0):
    changed = ago(age).isoformat()
    return {
        "type": kind,
        "status": status,
        "reason": reason,
        "message": message,
        "lastTransitionTime": changed,
    }


def workload(*conditions, active=True, annotations=None, evictions=None, uid="first", age=0, **status):
    stats = {"evictions": [{"reason": reason, "count": count} for reason, count in (evictions or {}).items()]}
    return {
        "metadata": {
            "name": "its-workload",
            "uid": uid,
            "annotations": annotations,
            "creationTimestamp": ago(age).isoformat(),
        },
        "spec": {"active": active, "queueName": "default"},
        "status": {"conditions": list(conditions), "schedulingStats": stats} | status,
    }


def pending(message, reason="Pending"):
    return workload(condition("QuotaReserved", "False", reason, message))


def evicted(reason, message="", **options):
    released = condition("QuotaReserved", "False", "Pending", message)
    return workload(released, condition("Evicted", reason=reason, message=message), **options)


def admitted(age=0, **options):
    return workload(condition("QuotaReserved", age=age), condition("Admitted", age=age), **options)


def pod(name="head", state=None, **status):
    containers = [{"name": "ray", "image": "some/image", "state": state}] if state else []
    return {
        "metadata": {
            "name": name,
            "labels": {"ray.io/node-type": "head"},
            "creationTimestamp": ago(99).isoformat(),
        },
        "status": {"phase": "Running", "containerStatuses": containers} | status,
    }


def inspector(purpose, phase, age=0):
    metadata = {"labels": {"finetune.dev/inspects": purpose}, "creationTimestamp": ago(age).isoformat()}
    return {"metadata": metadata, "status": {"phase": phase}}


def report(attempt=1, step=5, reason="Training", ended=False, **fields):
    record = Attempt(
        number=attempt,
        host="head",
        start_time=NOW,
        end_time=NOW if ended else None,
        last_step=step,
        reason=reason,
    )
    progress = Progress(step=step, total_steps=100, epoch=0)
    return ProgressReport(
        attempts=[record], progress=progress, checkpoint=SavedCheckpoint(step=step, time=NOW), **fields
    )


def unschedulable(age=0):
    scheduled = condition("PodScheduled", "False", "Unschedulable", "0/2 nodes are available", age)
    return pod(phase="Pending", conditions=[scheduled])


def acts(decision):
    return [f"{type(action).__name__} {action.kind.plural}" for action in decision.actions]
