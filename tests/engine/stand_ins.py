"""What only a GPU has, for a CPU, so that the code around it runs and its numbers can be checked."""

from contextlib import contextmanager
from itertools import pairwise

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


@contextmanager
def flash_attention_on_cpu():
    """The operators keep torch's signatures, derivative and shapes, so a change to those fails the tests."""
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_flash_attention_forward", _forward, "CPU")
        library.impl("_flash_attention_backward", _backward, "CPU")
        yield


def _rows(query, key, offsets, longest, dropout, causal, state, scale, window_size_left, window_size_right):
    """Each row's places, its attention, and what dropout multiplies that by."""
    random = torch.Generator().manual_seed(int(state.view(torch.int64)[0]))
    for start, end in pairwise(offsets.tolist()):
        assert end - start <= longest
        row, behind = slice(start, end), torch.arange(end - start)[:, None] - torch.arange(end - start)
        ahead = 0 if causal else longest if window_size_right is None else window_size_right
        visible = (behind <= (longest if window_size_left is None else window_size_left)) & (-behind <= ahead)
        scores = torch.einsum("qhd,khd->hqk", query[row], key[row]) * scale
        kept = torch.rand(scores.shape, generator=random) >= dropout
        yield row, scores.masked_fill(~visible, -torch.inf).softmax(-1), kept.to(scores.dtype) / (1 - dropout)


def _shared(query, *parts):
    return [part.repeat_interleave(query.shape[1] // part.shape[1], 1) for part in parts]


def _options(scale, window_size_left=None, window_size_right=None):
    return scale, window_size_left, window_size_right


def _forward(query, key, value, offsets, _, longest, __, dropout, causal, ___, **options):
    state = (torch.randint(2**62, (2,)) if dropout else torch.zeros(2).long()).view(torch.uint64)
    key, value = _shared(query, key, value)
    output = torch.full_like(query, torch.nan)  # the kernel writes only what the offsets cover
    for row, chances, kept in _rows(
        query, key, offsets, longest, dropout, causal, state, *_options(**options)
    ):
        output[row] = torch.einsum("hqk,khd->qhd", chances * kept, value[row])
    return output, torch.zeros(query.shape[1], len(query)), state, state[0].clone(), query.new_empty(0)


def _backward(
    slope, query, key, value, _, __, offsets, ___, longest, ____, dropout, causal, state, _____, **options
):
    heads, (key, value) = key.shape[1], _shared(query, key, value)
    found = [torch.full_like(query, torch.nan) for _ in range(3)]
    for row, chances, kept in _rows(
        query, key, offsets, longest, dropout, causal, state, *_options(**options)
    ):
        of_chances = torch.einsum("qhd,khd->hqk", slope[row], value[row]) * kept
        of_scores = chances * (of_chances - (of_chances * chances).sum(-1, keepdim=True)) * options["scale"]
        found[0][row] = torch.einsum("hqk,khd->qhd", of_scores, key[row])
        found[1][row] = torch.einsum("hqk,qhd->khd", of_scores, query[row])
        found[2][row] = torch.einsum("hqk,qhd->khd", chances * kept, slope[row])
    return found[0], *(part.unflatten(1, (heads, -1)).sum(2) for part in found[1:])


class Tape(TorchDispatchMode):
    """For `cuda_graphs.Recorder`. Like a CUDA graph it repeats operations on the same memory, without the
    Python that chose them, and refuses to read a value back."""

    def rehearse(self, work):
        work()

    def record(self, work):
        self._calls = calls = []
        with self:
            work()

        @torch.no_grad()
        def replay():
            for operation, arguments, options, places in calls:
                for place, values in zip(places, tree_leaves(operation(*arguments, **options)), strict=True):
                    if isinstance(place, torch.Tensor) and place.data_ptr() != values.data_ptr():
                        place.data.copy_(values)

        return replay

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if operation is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        results = operation(*arguments, **options or {})
        if not operation.is_view:
            self._calls.append((operation, arguments, options or {}, tree_leaves(results)))
        return results
