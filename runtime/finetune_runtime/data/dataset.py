"""Reads preprocessed rows back from their Arrow files."""

from pathlib import Path

import pyarrow as pa

from finetune_runtime.data.sampler import Indices
from finetune_runtime.data.shards import Shards, read_batches

SHARD_NAME = "rows"


class ArrowDataset:
    """The training or the validation rows: a selection from the shards that both share."""

    def __init__(self, folder: Path, name: str) -> None:
        self._shards = Shards(sorted(folder.glob(f"{SHARD_NAME}-*.arrow")))
        (index,) = read_batches(folder / f"{name}-00000.arrow")
        self._positions: Indices = index["position"].to_numpy()
        self.sizes: Indices = index["size"].to_numpy()
        """Each row's tokens."""
        self.targets: Indices = index["targets"].to_numpy()
        """How many terms each row adds to the loss."""

    def __len__(self) -> int:
        return len(self._positions)

    def take(self, rows: Indices) -> pa.RecordBatch:
        return self._shards.take(self._positions[rows])
