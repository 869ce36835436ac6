"""Which rows are held out for validation. Rows with equal inputs stay on one side."""

import hashlib
import unicodedata
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from finetune_runtime.data.sampler import Indices, shuffled

Mask = NDArray[np.bool_]

_SPARE_ROWS = 10


def digests_of(inputs: Iterable[str | bytes]) -> Indices:
    """Equal for texts that differ only in case and spaces."""
    contents = (each if isinstance(each, bytes) else _plainly(each) for each in inputs)
    return np.frombuffer(
        b"".join(hashlib.blake2b(each, digest_size=8).digest() for each in contents), np.int64
    )


def hold_out(digests: Indices, classes: Indices, sizes: Indices, share: float, seed: int) -> Mask:
    """About that share of every class. It picks nothing if no rows can be set apart from their equals."""
    _, firsts, groups = np.unique(digests, return_index=True, return_inverse=True)
    groups, firsts = np.argsort(np.argsort(firsts))[groups], np.sort(firsts)  # in the data's own order
    weights = np.bincount(groups, sizes)
    small = np.flatnonzero(weights <= max(2 * share * weights.sum(), 2 * weights.min()))
    picked = np.zeros(len(firsts), dtype=np.bool_)
    picked[small] = (
        stratified_holdout(classes[firsts[small]], share, seed) if len(small) > 1 else len(firsts) > 1
    )
    # Equal inputs may have different classes, and each class needs a row to train on.
    picked[groups[~np.isin(classes, classes[~picked[groups]])]] = False
    return picked[groups]


def stratified_holdout(classes: Indices, share: float, seed: int) -> Mask:
    """Picks that share of every class, and a row of a rare one, but leaves each a row to train on."""
    order = shuffled(len(classes), seed, 0, 0)
    order = order[np.argsort(classes[order], kind="stable")]
    # Evenly spaced over the rows in class order, so that small classes' fractions add up.
    picked = np.diff(np.round(np.arange(len(order) + 1) * max(share, 1 / len(order)))) > 0
    mask = np.zeros(len(order), dtype=np.bool_)
    mask[order[picked]] = True
    mask &= np.isin(classes, classes[~mask])
    names, starts, counts = np.unique(classes[order], return_index=True, return_counts=True)
    missed = starts[(counts > 1) & ~np.isin(names, classes[mask])]
    mask[order[missed[: mask.sum() + _SPARE_ROWS]]] = (
        True  # many tiny classes must not halve the training rows
    )
    return mask


def _plainly(text: str) -> bytes:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split()).encode(errors="replace")
