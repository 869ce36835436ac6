"""The processes that train together."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.torch
import torch
import torch.distributed as dist
from torch import Tensor

from finetune_runtime.data.sampler import Indices

_TEXT_BYTES = 300


@dataclass
class DistContext:
    rank: int
    size: int
    device: torch.device
    collectives: int = 0
    """Collectives entered so far."""

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def share_of(self, rows: Indices, rank: int) -> Indices:
        """A rank's rows. There may be none, and it then takes part with a gradient of zero."""
        return rows[rank :: self.size]

    def all_reduce(self, tensor: Tensor) -> None:
        if self.size > 1:
            self.collectives += 1
            dist.all_reduce(tensor)

    def all_reduce_async(self, tensor: Tensor) -> Any:
        """Returns something to `wait()` on."""
        self.collectives += 1
        return dist.all_reduce(tensor, async_op=True)

    def broadcast(self, tensor: Tensor) -> None:
        if self.size > 1:
            self.collectives += 1
            dist.broadcast(tensor, src=0)

    def any_rank(self, *flags: bool) -> list[bool]:
        """Which flags any rank has raised. They travel between CPUs, so no GPU is waited for."""
        counts = torch.tensor(flags, dtype=torch.int32)
        self.all_reduce(counts)
        return [count > 0 for count in counts.tolist()]

    def gather(self, *numbers: float) -> Tensor:
        """A row for each rank."""
        rows = torch.zeros(self.size, len(numbers), dtype=torch.float64)
        rows[self.rank] = torch.tensor(numbers, dtype=torch.float64)
        self.all_reduce(rows)
        return rows

    def first_text(self, text: str | None) -> str | None:
        """That of the first rank which has any."""
        texts = self._gather_bytes((text or "").encode(errors="replace")[:_TEXT_BYTES])
        return next((found.decode(errors="ignore") for found in texts if found), None)

    def gather_tensors(self, own: dict[str, Tensor]) -> dict[str, Tensor]:
        """Every rank's, joined by name in rank order, on every rank's CPU. A rank may have none."""
        own = {name: tensor.cpu().contiguous() for name, tensor in own.items()}
        if self.size == 1:
            return own
        parts = [safetensors.torch.load(part) for part in self._gather_bytes(safetensors.torch.save(own))]
        return {name: torch.cat([part[name] for part in parts if part]) for name in max(parts, key=len)}

    def _gather_bytes(self, own: bytes) -> list[bytes]:
        """torch's `all_gather_object` would unpickle what arrives."""
        sizes = self.gather(len(own)).long().flatten().tolist()
        content = torch.zeros(sum(sizes) + 1, dtype=torch.uint8)
        parts = content[:-1].split(sizes)
        parts[self.rank].numpy()[:] = np.frombuffer(own, np.uint8)
        self.all_reduce(content)
        return [part.numpy().tobytes() for part in parts]
