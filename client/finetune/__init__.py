"""The Python SDK, and the `finetune` command on top of it."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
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

_MODULES = {"Client": "client", "FineTuneJob": "jobs", "Result": "jobs", "predict": "prediction"}


def __getattr__(name: str) -> Any:
    """On demand, so that the command can catch a Ctrl-C that comes while these load."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES.get(name, 'errors')}"), name)
