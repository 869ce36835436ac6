"""Writes tensors to checkpoints beside training, and reads them back."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from finetune_api.reasons import RETRYABLE, JobError, Reason
from finetune_workloads.runs.checkpoints import Checkpoint
from finetune_workloads.runs.files import storage_error, storage_errors
from finetune_workloads.runs.folder import RunFolder
from finetune_workloads.runs.sealed import discard, seal

log = logging.getLogger(__name__)

Parts = dict[str, dict[str, Tensor]]
"""Named tensors by the part of the state that they belong to. Each part has files of its own."""

SHARD_BYTES = 256 * 2**20
RETRY_SECONDS = (1, 2, 4, 8, 15, 30)


class Saver:
    """Training pauses only for a copy of the tensors, and for the previous save if that is not done."""

    def __init__(self, folder: RunFolder, attempt: int, keep: int) -> None:
        self._folder, self._attempt, self._keep = folder, attempt, keep
        self._thread = ThreadPoolExecutor(1, "saver")
        self._pending: Future[None] | None = None

    def start(self, checkpoint: Checkpoint, parts: Parts, when_whole: Callable[[Parts], None]) -> None:
        self.wait()
        copies = {
            part: {
                name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()
            }
            for part, tensors in parts.items()
        }
        self._pending = self._thread.submit(self._save, checkpoint, copies, when_whole)

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def raise_if_failed(self) -> None:
        if self._pending and self._pending.done():
            self.wait()

    def _save(self, checkpoint: Checkpoint, parts: Parts, when_whole: Callable[[Parts], None]) -> None:
        if not all(tensor.isfinite().all() for tensor in parts["model"].values()):
            raise loss_not_finite(checkpoint.step)
        checkpoints = self._folder.checkpoints(checkpoint.fingerprint)
        self._write(checkpoints.path / checkpoint.name, checkpoint, parts)
        with storage_errors():
            # A successor may have begun from any of the older ones.
            if self._folder.attempts.last_number() <= self._attempt:
                checkpoints.prune(checkpoint, self._keep)
            when_whole(parts)

    def _write(self, folder: Path, checkpoint: Checkpoint, parts: Parts) -> None:
        for delay in (*RETRY_SECONDS, None):
            try:
                seal(folder, _shards(parts), checkpoint)
                return
            except OSError as error:
                failure = storage_error(error)
                discard(folder)
                if delay is None or failure.reason not in RETRYABLE:
                    raise failure from error
                log.warning("%s Saving again in %d s.", failure.message, delay)
                time.sleep(delay)


def loss_not_finite(step: int) -> JobError:
    return JobError(
        Reason.LOSS_NOT_FINITE,
        f"The loss or the weights stopped being finite by step {step}."
        " Lower spec.training.learningRate, or set spec.training.precision to fp32.",
    )


@torch.no_grad()
def restore(folder: Path, checkpoint: Checkpoint, parts: Parts) -> None:
    """Fills the given tensors in place, from however many files each part was written to."""
    for part, tensors in parts.items():
        missing = set(tensors)
        for file in checkpoint.files:
            if file.startswith(f"{part}-"):
                for name, saved in safetensors.torch.load_file(folder / file).items():
                    if name in missing:
                        tensors[name].copy_(saved)
                        missing.remove(name)
        if missing:
            raise JobError(
                Reason.RUN_FOLDER_CONFLICT,
                f"{folder} has no {min(missing)}, which the model needs. Use the run's own image.",
            )


def _shards(parts: Parts) -> Iterator[tuple[str, bytes]]:
    for part, tensors in parts.items():
        shards: list[dict[str, Tensor]] = [{}]
        size = 0
        for name, tensor in tensors.items():
            if size and size + tensor.nbytes > SHARD_BYTES:
                shards.append({})
                size = 0
            shards[-1][name] = tensor
            size += tensor.nbytes
        for number, shard in enumerate(shards):
            yield f"{part}-{number:05d}.safetensors", safetensors.torch.save(shard)
