"""A checkpoint's tensors in pieces: runs of rows, so that no file is large and no rank needs another's.

A piece's key is its tensor's name if it is the whole tensor, and otherwise as in `weight[4096:8192]`.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator

import safetensors.torch
import torch
from torch import Tensor

from finetune_api.reasons import JobError, Reason
from finetune_runtime.engine.fsdp import local_rows
from finetune_runtime.run_folder.checkpoints import Checkpoint
from finetune_runtime.run_folder.manifest import MANIFEST_FILE, THREADS
from finetune_runtime.storage import StoragePath
from finetune_runtime.utils import heartbeat
from finetune_runtime.utils.threads import in_parallel

StateDicts = dict[str, dict[str, Tensor]]
"""Named tensors by the part of the state that they belong to. Each part has files of its own."""

FILE_BYTES = 64 * 2**20  # a file is in memory twice more while it is written


def pieces_of(name: str, tensor: Tensor) -> Iterator[tuple[str, Tensor]]:
    """Views of what this rank holds of it."""
    local, first = local_rows(tensor.detach())
    if local.shape == tensor.shape and (local.nbytes <= FILE_BYTES or not local.ndim):
        yield name, local
    elif len(local):
        for piece in local.split(max(1, FILE_BYTES // local[0].nbytes)):
            yield f"{name}[{first}:{(first := first + len(piece))}]", piece


def is_whole(key: str) -> bool:
    return _parsed(key)[2] is None


def in_files(pieces: dict[str, Tensor]) -> list[dict[str, Tensor]]:
    files: list[dict[str, Tensor]] = []
    size = 0
    for key, piece in pieces.items():
        if not files or size + piece.nbytes > FILE_BYTES:
            files.append({})
            size = 0
        files[-1][key] = piece
        size += piece.nbytes
    return files


@torch.no_grad()
def load_checkpoint(folder: StoragePath, checkpoint: Checkpoint, parts: StateDicts) -> None:
    """Fills the given tensors in place. It reads only the files that hold this rank's rows of them."""

    def read(file: str) -> dict[str, Tensor]:
        heartbeat.beat(f"reading {folder / file}")
        try:
            content = (folder / file).read()
        except FileNotFoundError:
            content = b""
        if hashlib.sha256(content).hexdigest() != checkpoint.files[file].sha256:
            (folder / MANIFEST_FILE).remove()  # so that the next attempt passes over it
            raise OSError(f"{folder / file} is damaged")
        return safetensors.torch.load(content)

    for part, tensors in parts.items():
        own, filled = {name: local_rows(tensor.detach()) for name, tensor in tensors.items()}, Counter[str]()
        files = [
            file
            for file, entry in checkpoint.files.items()
            if file.startswith(f"{part}-")
            and (entry.tensors is None or any(_overlap(key, own) for key in entry.tensors))
        ]
        for saved in in_parallel(read, files, THREADS):
            for key, piece in saved.items():
                if rows := _overlap(key, own):
                    name, start, _ = _parsed(key)
                    local, first = own[name]
                    target = torch.atleast_1d(local)[rows.start - first : rows.stop - first]
                    target.copy_(torch.atleast_1d(piece)[rows.start - start : rows.stop - start])
                    filled[name] += target.numel()
        if missing := [name for name, (local, _) in own.items() if filled[name] < local.numel()]:
            raise JobError(
                Reason.RUN_FOLDER_CONFLICT,
                f"{folder} has no {min(missing)}, which the model needs. Use the run's own image.",
            )


def _parsed(key: str) -> tuple[str, int, int | None]:
    found = re.fullmatch(r"(.*)\[(\d+):(\d+)\]", key)
    return (found[1], int(found[2]), int(found[3])) if found else (key, 0, None)


def _overlap(key: str, own: dict[str, tuple[Tensor, int]]) -> range:
    """The piece's rows that this rank holds. Format 1's history may have more, for every step to come."""
    name, start, stop = _parsed(key)
    if name not in own:
        return range(0)
    local, first = own[name]
    end = first + (len(local) if local.ndim else 1)
    return range(max(start, first), min(end, stop or end))
