"""A table of any size, as memory-mapped Arrow files."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from finetune_runtime.data.sampler import Indices
from finetune_runtime.utils import heartbeat


def write_shards(folder: Path, name: str, batches: Iterable[pa.RecordBatch], shard_bytes: int) -> list[Path]:
    paths: list[Path] = []
    remaining = iter(batches)
    for first in remaining:
        paths.append(folder / f"{name}-{len(paths):05d}.arrow")
        with pa.OSFile(str(paths[-1]), "wb") as file, pa.ipc.new_file(file, first.schema) as writer:
            for batch in chain([first], remaining):
                writer.write_batch(batch)
                heartbeat.beat("preparing the data")
                if file.tell() >= shard_bytes:
                    break
    return paths


def read_batches(shard: Path | bytes) -> Iterator[pa.RecordBatch]:
    reader = pa.ipc.open_file(pa.memory_map(str(shard)) if isinstance(shard, Path) else shard)
    return map(reader.get_batch, range(reader.num_record_batches))


class Shards:
    """Arrow's own `take` would first join all batches in memory."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._batches = [batch for path in paths for batch in read_batches(path)]
        self._starts = np.cumsum([0, *map(len, self._batches)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def column(self, name: str) -> pa.ChunkedArray:
        return pa.chunked_array([batch[name] for batch in self._batches])

    def take(self, rows: Indices) -> pa.RecordBatch:
        numbers = np.searchsorted(self._starts, rows, side="right") - 1
        offsets = (rows - self._starts[numbers]).tolist()
        return pa.concat_batches(
            [self._batches[n].slice(at, 1) for n, at in zip(numbers, offsets, strict=True)]
        )
