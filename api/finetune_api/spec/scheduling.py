"""The hardware that a job asks for, and where it waits for it."""

from typing import Annotated

from pydantic import Field

from finetune_api.base import Rule, Section
from finetune_api.spec.fields import Bytes, Cores, LabelValue, Name, bytes_in


class Topology(Section):
    level: Name
    """A node label that the Topology lists, such as cloud.google.com/gce-topology-block."""
    required: bool = False
    """Whether to wait until all pods fit under one value of it, rather than spread further."""


class Compute(Section):
    workers: Annotated[int, Field(ge=1, le=256)] = 1
    """Pods that train together."""
    gpus_per_worker: Annotated[int, Field(ge=0, le=16)] | None = None
    """GPUs in each pod. By default 1 if an accelerator is named, otherwise 0. A local run uses the GPUs
    that it finds unless this is 0."""
    accelerator: LabelValue | None = None
    """The type of GPU, as the nodes' label spells it: nvidia-l4, for example."""
    cpu: Cores | None = None
    """Cores to request for each pod, such as 4 or 500m. By default 3 for each GPU, or 2 without any."""
    memory: Bytes | None = None
    """Memory for each pod, such as 16Gi. By default 12Gi for each GPU, or 8Gi without any."""
    disk: Bytes | None = None
    """Local disk to request for each pod, for the model's files and the encoded rows. The queue must have a
    quota of ephemeral-storage."""
    spot: bool = False
    """Whether to run on spot nodes only."""
    topology: Topology | None = None
    """Keeps the pods close together. The queue's flavor must have a Kueue Topology."""

    rules = (
        Rule(
            "an accelerator needs gpusPerWorker of at least 1",
            "!has(self.accelerator) || !has(self.gpusPerWorker) || self.gpusPerWorker > 0",
            lambda self: self.accelerator is None or self.gpus_per_worker != 0,
        ),
    )

    @property
    def gpus(self) -> int:
        """GPUs in each pod."""
        return int(self.accelerator is not None) if self.gpus_per_worker is None else self.gpus_per_worker

    @property
    def processes(self) -> int:
        """One for each GPU, or for each worker without any."""
        return self.workers * max(1, self.gpus)

    @property
    def cpu_quantity(self) -> str:
        return str(self.cpu or 3 * self.gpus or 2)

    @property
    def memory_quantity(self) -> str:
        return self.memory or f"{12 * self.gpus or 8}Gi"

    @property
    def memory_bytes(self) -> int:
        return bytes_in(self.memory_quantity)

    @property
    def cores(self) -> float:
        quantity = self.cpu_quantity
        return int(quantity[:-1]) / 1000 if quantity.endswith("m") else float(quantity)


class Queue(Section):
    name: LabelValue | None = None
    """A Kueue LocalQueue in the job's namespace. By default the one that the operator was installed with."""
    priority: LabelValue | None = None
    """A Kueue WorkloadPriorityClass."""
