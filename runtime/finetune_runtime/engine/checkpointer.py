"""Writes checkpoints, beside training where the host has room for a copy of them."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice

import numpy as np
import psutil
import safetensors.torch
import torch
from torch import Tensor

from finetune_api.reasons import RETRYABLE, JobError, Reason
from finetune_api.retry import backoff, retry
from finetune_runtime.engine.config import TrainConfig
from finetune_runtime.engine.fsdp import is_sharded
from finetune_runtime.engine.pieces import StateDicts, in_files, is_whole, pieces_of
from finetune_runtime.engine.save_interval import SaveTimes
from finetune_runtime.run_folder.checkpoints import Checkpoint
from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.run_folder.manifest import Manifest, commit, delete_committed, write_files
from finetune_runtime.run_folder.records import read_record, write_record
from finetune_runtime.storage import StoragePath
from finetune_runtime.storage.errors import storage_error, storage_errors

log = logging.getLogger(__name__)

RETRIES, RETRY_PAUSES = 6, (2, 30)  # about a minute in all
SMALL_COPY_BYTES = 256 * 2**20
_LEFT_FREE_BYTES = 3 * 2**30  # for Ray, the driver, the compiler and the files that are being written
_RANK_POLL_SECONDS = 0.1


class Checkpointer:
    """With room for a copy of the tensors, training pauses only for that, and for the previous save if that
    is not done. Without, training waits while the tensors are written, a few files' worth at a time.

    Each rank of a sharded model writes its own rows, and lists its files for rank 0, which commits them.

    Its thread computes with NumPy alone. torch would give it a team of OpenMP threads, and with more of those
    than cores, training's own sleep between all operations.
    """

    def __init__(self, config: TrainConfig, rank: int, writers: int) -> None:
        self._config = config
        self._rank, self._writers = rank, writers
        self._thread = ThreadPoolExecutor(1, "saver")
        self._copies: dict[tuple[str, str], Tensor] | None = None
        self._pending: Future[None] | None = None
        self.times = SaveTimes()

    def reserve(self, parts: StateDicts) -> None:
        """Takes the memory for the copies now, beside the first steps. New memory is slow to write to."""
        own = {
            (part, key): piece for part, pieces in self._own(parts).items() for key, piece in pieces.items()
        }
        size, limit = sum(piece.nbytes for piece in own.values()), self._config.host_memory
        if limit and size > max(
            SMALL_COPY_BYTES, limit - psutil.Process().memory_info().rss - _LEFT_FREE_BYTES
        ):
            log.debug("There is no room for a copy of the checkpoint, so training waits for each save.")
            return
        self._copies = {}
        self._pending = self._thread.submit(
            self._copies.update,
            ((key, _touched(torch.empty(piece.shape, dtype=piece.dtype))) for key, piece in own.items()),
        )

    def start(self, checkpoint: Checkpoint, parts: StateDicts, on_commit: Callable[[], None]) -> None:
        if self._rank >= self._writers:
            return
        self.wait()
        began, own = time.monotonic(), self._own(parts)
        if self._copies is None:
            self._save(checkpoint, own, began, None, on_commit)
            return
        for part, pieces in own.items():
            for key, piece in pieces.items():
                copy = self._copies.get((part, key))
                # The history grows, and is on the CPU.
                pieces[key] = (
                    piece.clone() if copy is None or copy.shape != piece.shape else copy.copy_(piece)
                )
        self._pending = self._thread.submit(
            self._save, checkpoint, own, began, time.monotonic() - began, on_commit
        )

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def raise_if_failed(self) -> None:
        if self._pending and self._pending.done():
            self.wait()

    def _own(self, parts: StateDicts) -> StateDicts:
        return {
            part: {
                key: piece
                for name, tensor in tensors.items()
                if self._rank == 0 or is_sharded(tensor)
                for key, piece in pieces_of(name, tensor)
            }
            for part, tensors in parts.items()
        }

    def _save(
        self,
        checkpoint: Checkpoint,
        parts: StateDicts,
        began: float,
        pause: float | None,
        on_commit: Callable[[], None],
    ) -> None:
        """Without a `pause`, training waits for all of it."""
        if not all(map(_is_finite, parts["model"].values())):
            raise loss_not_finite(checkpoint.step)
        config, checkpoints = self._config, self._config.checkpoints
        self._write_with_retries(checkpoints.path / checkpoint.name, checkpoint, parts)
        if self._rank == 0:
            with storage_errors():
                RunFolder(config.run_folder).prune(
                    checkpoints, checkpoint, config.spec.checkpoint.keep, config.attempt, config.checkpoint
                )
                seconds = time.monotonic() - began
                self.times = SaveTimes(seconds, seconds if pause is None else pause)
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
        contents = {
            f"{part}-{index * self._writers + self._rank:05d}.safetensors": pieces
            for part, all_pieces in parts.items()
            for index, pieces in enumerate(in_files(all_pieces))
        }
        written = write_files(
            folder, ((name, safetensors.torch.save(each)) for name, each in contents.items())
        )
        files = {name: entry.replace(tensors=list(contents[name])) for name, entry in written.items()}
        if self._rank > 0:
            write_record(
                folder / f"rank-{self._rank}.json", Manifest(fingerprint=checkpoint.fingerprint, files=files)
            )
            return
        for rank in range(1, self._writers):
            while (rank_manifest := read_record(folder / f"rank-{rank}.json", Manifest)) is None:
                time.sleep(_RANK_POLL_SECONDS)
            files |= rank_manifest.files
        is_split = not all(is_whole(key) for entry in files.values() for key in entry.tensors or ())
        commit(folder, checkpoint.replace(files=files, format_version=2 if is_split else 1))


def _is_finite(piece: Tensor) -> bool:
    return bool(np.isfinite(piece.numpy()).all() if piece.is_cpu else piece.isfinite().all())


def _touched(tensor: Tensor) -> Tensor:
    tensor.numpy().fill(0)
    return tensor


def loss_not_finite(step: int) -> JobError:
    return JobError(
        Reason.LOSS_NOT_FINITE,
        f"The loss or the weights stopped being finite by step {step}."
        " Lower spec.training.learningRate, or set spec.training.precision to fp32.",
    )
