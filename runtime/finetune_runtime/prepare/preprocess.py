"""Turns raw rows into the model's inputs, in this process or on Ray Data, to the same result."""

import logging
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from finetune_api.reasons import JobError, Reason
from finetune_runtime.data.features.base import Target
from finetune_runtime.data.file import ORIGIN
from finetune_runtime.data.holdout import digests_of
from finetune_runtime.data.shards import read_batches
from finetune_runtime.tasks.base import Task

log = logging.getLogger(__name__)

DIGEST = "digest"
"""The column that is equal where rows' inputs are."""
SHARDS_WORTH_DISTRIBUTING = 12  # fewer are encoded before Ray Data's workers have loaded the tokenizer


@dataclass(frozen=True)
class Preprocessor:
    task: Task
    target: Target | None

    def preprocess_all(self, shards: list[Path], distributed: bool) -> Iterator[pa.RecordBatch]:
        if distributed and len(shards) >= SHARDS_WORTH_DISTRIBUTING:
            return self._on_ray_data(shards)
        return (self._preprocess(rows) for shard in shards for rows in read_batches(shard))

    def _preprocess(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        columns = self.task.preprocess(rows)
        columns |= {name: pa.array(columns[name], pa.int32()) for name in ("length", "targets")}
        if not self.task.joins_rows:
            columns[DIGEST] = digests_of(columns.pop("inputs", None) or self._inputs(rows))
        if self.target:
            columns[self.target.name] = self.target.encode(rows[self.target.name].to_pylist())
        return pa.record_batch(columns)

    def _inputs(self, rows: pa.RecordBatch) -> list[Any]:
        names = (name for name in rows.column_names if name not in (ORIGIN, self.target and self.target.name))
        columns = [rows[name].to_pylist() for name in names]
        return columns[0] if len(columns) == 1 else [" \0 ".join(row) for row in zip(*columns, strict=True)]

    def _on_ray_data(self, shards: list[Path]) -> Iterator[pa.RecordBatch]:
        import ray.data

        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order = True
        context.enable_progress_bars = False
        # Read on this node, which has the files, and encoded on any. Unequal CPUs keep the two steps apart.
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        paths = ray.data.from_items([str(path) for path in shards], override_num_blocks=len(shards))
        files = paths.map(
            _read_file, label_selector=here, num_cpus=0, compute=ray.data.TaskPoolStrategy(size=1)
        )
        hosts = set()
        for done in files.map(self._preprocess_file, num_cpus=1).iter_rows():
            if done["problem"]:
                raise JobError(Reason.BAD_DATA, done["problem"])
            hosts.add(done["host"])
            yield from read_batches(done["shard"])
        log.info("Ray Data encoded %d shards on %d host(s).", len(shards), len(hosts))

    def _preprocess_file(self, file: dict[str, Any]) -> dict[str, Any]:
        done = {"host": socket.gethostname(), "problem": "", "shard": b""}
        try:
            table = pa.Table.from_batches([self._preprocess(rows) for rows in read_batches(file["bytes"])])
        except JobError as error:  # Ray would bury it in a traceback
            return done | {"problem": error.message}
        sink = pa.BufferOutputStream()
        with pa.ipc.new_file(sink, table.schema) as writer:
            writer.write_table(table)
        return done | {"shard": sink.getvalue().to_pybytes()}


def _read_file(row: dict[str, Any]) -> dict[str, Any]:
    return {"bytes": Path(row["item"]).read_bytes()}
