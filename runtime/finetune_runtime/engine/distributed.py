"""The processes that train together."""

from dataclasses import dataclass
from typing import Any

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
        return self.gather_rows([torch.tensor([numbers], dtype=torch.float64)])

    def first_text(self, text: str | None) -> str | None:
        """That of the first rank which has any."""
        own = (text or "").encode(errors="replace")[:_TEXT_BYTES].ljust(_TEXT_BYTES, b"\0")
        texts = (bytes(row).rstrip(b"\0") for row in self.gather(*own).long().tolist())
        return next((found.decode(errors="ignore") for found in texts if found), None)

    def gather_rows(self, micro_batches: list[Tensor]) -> Tensor:
        """Every rank's rows, on every rank. A rank may have none."""
        own = torch.cat(micro_batches).double() if micro_batches else torch.zeros(0, 0, dtype=torch.float64)
        shapes = torch.zeros(self.size, 2, dtype=torch.int64)
        shapes[self.rank] = torch.tensor(own.shape)
        self.all_reduce(shapes)
        rows = torch.zeros(int(shapes[:, 0].sum()), int(shapes[:, 1].max()), dtype=torch.float64)
        if micro_batches:
            start = int(shapes[: self.rank, 0].sum())
            rows[start : start + len(own)] = own
        self.all_reduce(rows)
        return rows
