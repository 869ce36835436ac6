"""Writes tensors to checkpoints beside training, and reads them back."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from finetune_api.reasons import RETRYABLE, JobError, Reason
from finetune_api.retry import backoff, retry
from finetune_runtime.engine.config import TrainConfig
from finetune_runtime.engine.fsdp import full_tensor, is_sharded, load_shard
from finetune_runtime.run_folder.checkpoints import Checkpoint
from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.run_folder.manifest import Manifest, commit, delete_committed, write_files
from finetune_runtime.run_folder.records import read_record, write_record
from finetune_runtime.storage import StoragePath, storage_path
from finetune_runtime.storage.errors import storage_error, storage_errors

log = logging.getLogger(__name__)

StateDicts = dict[str, dict[str, Tensor]]
"""Named tensors by the part of the state that they belong to. Each part has files of its own."""

SHARD_BYTES = 64 * 2**20  # a file is in memory twice more while it is written
RETRIES, RETRY_PAUSES = 6, (2, 30)  # about a minute in all
_RANK_POLL_SECONDS = 0.1


class AsyncCheckpointer:
    """Training pauses only for a copy of the tensors, and for the previous save if that is not done.

    Files hold whole tensors, so that any number of workers can load them. Of a sharded model each rank
    gathers and writes some, and lists them for rank 0, which commits the checkpoint.

    Its thread computes with NumPy alone. torch would give it a team of OpenMP threads, and with more of those
    than cores, training's own sleep between all operations.
    """

    def __init__(self, config: TrainConfig, rank: int, writers: int) -> None:
        self._config = config
        self._rank, self._writers = rank, writers
        self._thread = ThreadPoolExecutor(1, "saver")
        self._copies: dict[tuple[str, str], Tensor] = {}
        self._pending: Future[None] | None = None

    def reserve(self, parts: StateDicts) -> None:
        """Takes the memory for the copies now, beside the first steps. New memory is slow to write to, and
        a job that lacks it should not find out when it is evicted."""
        taken = [0] * self._writers
        own = {}
        for part, tensors in parts.items():
            for name, tensor in tensors.items():
                writer = taken.index(min(taken)) if is_sharded(tensor) else 0
                taken[writer] += tensor.numel()
                if writer == self._rank:
                    own[part, name] = tensor.shape, tensor.dtype
        self._pending = self._thread.submit(
            self._copies.update,
            ((key, _touched(torch.empty(shape, dtype=dtype))) for key, (shape, dtype) in own.items()),
        )

    def start(self, checkpoint: Checkpoint, parts: StateDicts, on_commit: Callable[[], None]) -> None:
        if self._rank >= self._writers:
            return
        self.wait()
        copies: StateDicts = {part: {} for part in parts}
        for part, tensors in parts.items():
            for name, tensor in tensors.items():
                gathered = full_tensor(tensor.detach())
                if (copy := self._copies.get((part, name))) is not None:
                    has_grown = copy.shape != gathered.shape  # as the history does, which is on the CPU
                    copies[part][name] = gathered.clone() if has_grown else copy.copy_(gathered)
        self._pending = self._thread.submit(self._save, checkpoint, copies, on_commit)

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def raise_if_failed(self) -> None:
        if self._pending and self._pending.done():
            self.wait()

    def _save(self, checkpoint: Checkpoint, parts: StateDicts, on_commit: Callable[[], None]) -> None:
        if not all(np.isfinite(tensor.numpy()).all() for tensor in parts["model"].values()):
            raise loss_not_finite(checkpoint.step)
        config, checkpoints = self._config, self._config.checkpoints
        self._write_with_retries(checkpoints.path / checkpoint.name, checkpoint, parts)
        if self._rank == 0:
            with storage_errors():
                RunFolder(config.run_folder).prune(
                    checkpoints, checkpoint, config.spec.checkpoint.keep, config.attempt, config.checkpoint
                )
                on_commit()

    def _write_with_retries(self, folder: StoragePath, checkpoint: Checkpoint, parts: StateDicts) -> None:
        def is_transient(error: Exception) -> bool:
            if passing := isinstance(error, OSError) and storage_error(error).reason in RETRYABLE:
                log.warning("The storage failed: %s. Saving again.", error)
            return passing

        try:
            retry(
                partial(self._write, folder, checkpoint, parts),
                islice(backoff(*RETRY_PAUSES), RETRIES),
                is_transient,
            )
        except OSError as error:
            delete_committed(folder)
            raise storage_error(error) from error

    def _write(self, folder: StoragePath, checkpoint: Checkpoint, parts: StateDicts) -> None:
        files = write_files(folder, self._shards(parts))
        if self._rank > 0:
            write_record(
                folder / f"rank-{self._rank}.json", Manifest(fingerprint=checkpoint.fingerprint, files=files)
            )
            return
        for rank in range(1, self._writers):
            while (rank_manifest := read_record(folder / f"rank-{rank}.json", Manifest)) is None:
                time.sleep(_RANK_POLL_SECONDS)
            files |= rank_manifest.files
        commit(folder, checkpoint.replace(files=files))

    def _shards(self, parts: StateDicts) -> Iterator[tuple[str, bytes]]:
        for part, tensors in parts.items():
            shards: list[dict[str, Tensor]] = []
            size = 0
            for name, tensor in tensors.items():
                if not shards or size + tensor.nbytes > SHARD_BYTES:
                    shards.append({})
                    size = 0
                shards[-1][name] = tensor
                size += tensor.nbytes
            for index, shard in enumerate(shards):
                yield (
                    f"{part}-{index * self._writers + self._rank:05d}.safetensors",
                    safetensors.torch.save(shard),
                )


def _touched(tensor: Tensor) -> Tensor:
    tensor.numpy().fill(0)
    return tensor


def loss_not_finite(step: int) -> JobError:
    return JobError(
        Reason.LOSS_NOT_FINITE,
        f"The loss or the weights stopped being finite by step {step}."
        " Lower spec.training.learningRate, or set spec.training.precision to fp32.",
    )


def load_checkpoint(
    folder: StoragePath, checkpoint: Checkpoint, parts: StateDicts, verify: bool = False
) -> None:
    """Fills the given tensors in place, from however many files each part was written to."""
    for part, tensors in parts.items():
        missing = set(tensors)
        for file in (file for file in checkpoint.files if file.startswith(f"{part}-")):
            with (folder / file).as_local_file() as path:
                if verify and storage_path(path).sha256() != checkpoint.files[file].sha256:
                    raise OSError(f"{folder / file} has the wrong checksum")
                for name, saved in safetensors.torch.load_file(path).items():
                    if name in missing:
                        # Format 1's history may have a place for every step to come.
                        load_shard(tensors[name], saved[: checkpoint.step] if part == "history" else saved)
                        missing.remove(name)
        if missing:
            raise JobError(
                Reason.RUN_FOLDER_CONFLICT,
                f"{folder} has no {min(missing)}, which the model needs. Use the run's own image.",
            )
