"""The holdout and the overlap of running text, whose equal documents would fall into unequal blocks."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from finetune_api.spec import BuiltInSpec
from finetune_runtime.data.file import ORIGIN
from finetune_runtime.data.holdout import Mask, digests_of, hold_out
from finetune_runtime.data.sampler import Indices
from finetune_runtime.data.shards import Shards, read_batches, write_shards
from finetune_runtime.prepare.ingest import SHARD_BYTES, RawSplit
from finetune_runtime.utils import heartbeat

_PASSAGES_HELD_OUT = 5  # about, at the least
_SENTENCES = re.compile(r"[^\n.]*[\n.]+|[^\n.]+")
_WINDOW = 32  # tokens
_EVERY = 8
_ROWS_AT_A_TIME = 1024


def hold_out_passages(raw: RawSplit, spec: BuiltInSpec, folder: Path) -> dict[str, RawSplit]:
    """Both splits, or only the given one if the text is all one passage."""
    (column,) = spec.task_info.columns
    share = spec.data.holdout
    longest = sum(batch[column].nbytes for batch in _batches(raw)) * share / _PASSAGES_HELD_OUT

    def documents() -> Iterator[list[list[str]]]:
        return ([_passages(text, longest) for text in batch[column].to_pylist()] for batch in _batches(raw))

    flat = ([passage for document in batch for passage in document] for batch in documents())
    digests, sizes = np.hstack(
        [np.stack([digests_of(each), np.array(list(map(len, each)))]) for each in flat]
    )
    if not (held := hold_out(digests, np.zeros_like(sizes), sizes, share, spec.training.seed)).any():
        return {"train": raw}

    def kept(mask: Mask) -> Iterator[pa.RecordBatch]:
        marks = iter(mask.tolist())
        for batch in documents():
            texts = ("".join(passage for passage in document if next(marks)) for document in batch)
            if filled := [text for text in texts if text]:
                yield pa.record_batch({column: filled, ORIGIN: [raw.shown] * len(filled)})

    return {
        "train": replace(raw, shards=write_shards(folder, "kept", kept(~held), SHARD_BYTES)),
        "validation": RawSplit(raw.shown, write_shards(folder, "held", kept(held), SHARD_BYTES)),
    }


def overlapping_blocks(rows: Shards, splits: dict[str, Indices], special_tokens: list[int]) -> int:
    """How many validation blocks are mostly text that training has too, wherever its blocks begin."""
    parts = list(_windows(rows, splits["validation"], special_tokens))
    hashes, blocks = (np.concatenate([part[side][::_EVERY] for part in parts]) for side in (0, 1))
    wanted, places = np.unique(hashes, return_inverse=True)
    seen = np.zeros(len(wanted), dtype=np.bool_)
    for found, _ in _windows(rows, splits["train"], special_tokens) if len(wanted) else ():
        at = np.searchsorted(wanted, found).clip(max=len(wanted) - 1)
        seen[at[wanted[at] == found]] = True
    return int((2 * np.bincount(blocks, seen[places]) > np.bincount(blocks)).sum())


def _batches(raw: RawSplit) -> Iterator[pa.RecordBatch]:
    for batch in (batch for shard in raw.shards for batch in read_batches(shard)):
        heartbeat.beat("preparing the data")
        yield batch


def _passages(text: str, longest: float) -> list[str]:
    """Whether one ends after a sentence depends on that sentence alone, so a repeated text is cut alike."""
    if len(text) <= longest:
        return [text]
    sentences = text.splitlines(keepends=True)
    if max(map(len, sentences)) > longest:
        sentences = _SENTENCES.findall(text)
    passages: list[list[str]] = [[]]
    for sentence in sentences:
        passages[-1].append(sentence)
        words = "".join(sentence.casefold().split())
        if zlib.crc32(words.encode()) / 2**32 < 2 * len(words) / longest:
            passages.append([])
    return ["".join(passage) for passage in passages if passage]


def _windows(
    rows: Shards, positions: Indices, special_tokens: list[int]
) -> Iterator[tuple[NDArray[np.uint64], Indices]]:
    """A hash of every stretch of `_WINDOW` tokens, and the block that has its middle."""
    for start in range(0, len(positions), _ROWS_AT_A_TIME):
        heartbeat.beat("preparing the data")
        column = rows.take(positions[start : start + _ROWS_AT_A_TIME])["input_ids"]
        ids, blocks = column.flatten().to_numpy(), start + column.value_parent_indices().to_numpy()
        is_text = ~np.isin(ids, special_tokens)
        hashes, width = ids[is_text].astype(np.uint64), 1
        while width < _WINDOW:
            hashes = hashes[:-width] * np.uint64(pow(1_000_003, width, 2**64)) + hashes[width:]
            width *= 2
        yield hashes, blocks[is_text][_WINDOW // 2 :][: len(hashes)]
