"""The Python SDK, and the `finetune` command on top of it."""

from finetune.client import Client
from finetune.errors import (
    ClusterUnreachable,
    FineTuneError,
    InvalidJob,
    JobFailed,
    JobNotFound,
    NotAvailable,
    PermissionDenied,
    WaitTimeout,
)
from finetune.jobs import FineTuneJob, Result
from finetune.prediction import predict

__all__ = [
    "Client",
    "ClusterUnreachable",
    "FineTuneError",
    "FineTuneJob",
    "InvalidJob",
    "JobFailed",
    "JobNotFound",
    "NotAvailable",
    "PermissionDenied",
    "Result",
    "WaitTimeout",
    "predict",
]
