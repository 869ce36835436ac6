"""Whether a fast path computes what a trusted one does, on the job's own rows.

Each rank checks alone, unless the model is sharded. Then all must take the same turns.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from finetune_runtime.data.dataset import ArrowDataset
from finetune_runtime.data.sampler import Indices
from finetune_runtime.engine.devices import seed_dropout
from finetune_runtime.engine.fsdp import local_rows
from finetune_runtime.engine.model import recomputable_layers, set_training
from finetune_runtime.engine.paths.plain import ExecutionPath
from finetune_runtime.engine.paths.sketch import Sketcher, WrongResult
from finetune_runtime.engine.step import StepExecutor
from finetune_runtime.tasks.base import Batch

_MIXED_TOKENS = 2048  # few enough for the plain path, which needs the most memory
_PERTURBATIONS = 3
_FP16_SCALE = 64  # the job's own scale may still have to find its level


class SelfCheck:
    """It spoils the gradients and the random state, and leaves the weights as they were."""

    def __init__(
        self, executor: StepExecutor, sketcher: Sketcher, split: ArrowDataset, batch: Indices
    ) -> None:
        self._executor, self._sketcher, self._split = executor, sketcher, split
        self._by_length = batch[np.argsort(split.sizes[batch], kind="stable")]
        self._longest = split.sizes.argmax(keepdims=True)
        self._scale = _FP16_SCALE / float(executor.gradients.scale) if executor.dtype == torch.float16 else 1

    def against_plain(self, path: ExecutionPath) -> None:
        """Without dropout, whose masks follow the padding. Then that dropout works."""
        plain, strays = self._executor.plain, []
        with self._without_zero_matrices(path):
            for rows in (self._mixed_rows(), self._longest):
                with suppress(*[torch.OutOfMemoryError] * (not self._executor.sharded)):
                    strays.append(self._compare(path, plain, self._batch(rows), None))
            shortest = self._batch(self._by_length[:1])
            _require_none_in_all(strays or [self._compare(path, plain, shortest, None)])
            self._require_dropout(path, shortest)

    def against_unpadded(self, path: ExecutionPath, unpadded: ExecutionPath, typical: Indices) -> None:
        """With dropout, since both draw the same masks from a seed."""
        with self._without_zero_matrices(path):
            batches = map(self._batch, (typical, self._longest))
            strays = [self._compare(path, unpadded, batch, seed) for seed, batch in enumerate(batches)]
        _require_none_in_all(strays)

    def _mixed_rows(self) -> Indices:
        """As unlike in length as memory allows."""
        rows = self._by_length
        short = rows[: max(2, int((3 * self._split.sizes[rows] <= _MIXED_TOKENS).sum()))]
        return np.unique(short[[0, len(short) // 2, -1]])[: self._executor.memory.rows]

    def _batch(self, rows: Indices) -> Batch:
        weight = self._scale / int(self._split.targets[rows].sum())
        return self._executor.collate(self._split, rows, 0) | {"weight": torch.tensor(weight)}

    def _compare(
        self, path: ExecutionPath, trusted: ExecutionPath, batch: Batch, seed: int | None
    ) -> dict[str, str]:
        expected, found = self._gradients(trusted, batch, seed), self._gradients(path, batch, seed)
        if not self._sketcher.is_finite(expected):
            raise WrongResult("the path below it gave no finite gradient to compare with")
        perturbed: list[list[Tensor]] = []
        for draw in range(_PERTURBATIONS):  # some models magnify any rounding
            with suppress(WrongResult):
                if not self._sketcher.compare(found, expected, perturbed):
                    return {}
            with self._perturbing(trusted.model, draw):
                perturbed.append(self._gradients(trusted, batch, seed))
        return self._sketcher.compare(found, expected, perturbed)

    def _gradients(self, path: ExecutionPath, batch: Batch, seed: int | None) -> list[Tensor]:
        path.model.eval() if seed is None else set_training(path.model)
        self._executor.apply_recomputation(path)
        for layer in recomputable_layers(path.model):
            layer.training = True  # or it would keep its activations. Its dropout stays as it is.
        batch = path.lay_out(batch)
        path.prepare(batch, True)
        seed_dropout(seed or 0, self._executor.device)
        path.backward(batch, True, False)
        return self._sketcher.sketch()

    def _require_dropout(self, path: ExecutionPath, batch: Batch) -> None:
        def loss(of: ExecutionPath, seed: int) -> Tensor:
            set_training(of.model)
            seed_dropout(seed, self._executor.device)
            return of.forward(self._executor.task.loss, of.lay_out(batch))

        first, plain = loss(path, 1), self._executor.plain
        if self._executor.agreed(not first.equal(loss(path, 2)))[0]:
            if not first.equal(loss(path, 1)):
                raise WrongResult("its dropout does not follow the seed")
        elif not torch.allclose(loss(plain, 1), loss(plain, 2), rtol=0.05, atol=0.01):
            raise WrongResult("its dropout does not change with the seed")

    @contextmanager
    def _without_zero_matrices(self, path: ExecutionPath) -> Iterator[None]:
        """LoRA's B and a new image head start at zero. Behind them every gradient is zero, on any path."""
        matrices = [local_rows(each.detach())[0] for each in self._executor.weights.values() if each.ndim > 1]
        used = (
            torch.stack([matrix.flatten()[-4096:].any() for matrix in matrices]).tolist() if matrices else []
        )
        used = self._executor.agreed(*(a or bool(b.any()) for a, b in zip(used, matrices, strict=True)))
        zero = [matrix for matrix, is_used in zip(matrices, used, strict=True) if not is_used]
        random = torch.Generator().manual_seed(0)
        try:
            for matrix in zero:
                matrix.copy_(0.01 * torch.randn(matrix.shape, generator=random))
            path.refresh()
            yield
        finally:
            for matrix in zero:
                matrix.zero_()
            path.refresh()

    @contextmanager
    def _perturbing(self, model: Any, seed: int) -> Iterator[None]:
        """Moves each layer's output by about one rounding, as another kernel might."""
        random = torch.Generator(self._executor.device).manual_seed(seed)
        size = max(torch.finfo(self._executor.dtype).eps, 2**-14) / 3

        def perturbed(_: Any, __: Any, output: Tensor) -> Tensor:
            return torch.addcmul(
                output, output.detach(), torch.empty_like(output).normal_(0, size, generator=random)
            )

        with ExitStack() as hooks:
            for layer in model.modules():
                if hasattr(layer, "weight"):
                    hooks.enter_context(layer.register_forward_hook(perturbed))
            yield


def _require_none_in_all(strays: list[dict[str, str]]) -> None:
    """In bf16 one tensor of a pretrained model can be off by its own size on one batch. A fault repeats."""
    for name, said in strays[0].items():
        if all(name in others for others in strays):
            raise WrongResult(said)
