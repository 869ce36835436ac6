"""All that the SDK raises. Each says the cause and the remedy in one line."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from finetune.jobs import FineTuneJob


class FineTuneError(Exception):
    pass


class ClusterUnreachable(FineTuneError):
    """There is no login, or the API server does not answer."""


class PermissionDenied(FineTuneError):
    pass


class JobNotFound(FineTuneError):
    pass


class InvalidJob(FineTuneError):
    """The manifest, or a file that it names, cannot be used."""


class NotAvailable(FineTuneError):
    """What was asked for is not there, or not yet: a model, a file, or the operator itself."""


class WaitTimeout(FineTuneError):
    pass


class JobFailed(FineTuneError):
    def __init__(self, job: "FineTuneJob") -> None:
        super().__init__(f"{job.name} failed. {job.status.reason}: {job.status.message}")
        self.job = job


@contextmanager
def needing_train_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise NotAvailable(
            f"This needs {error.name}. Install finetune-operator with its `train` extra."
        ) from None
