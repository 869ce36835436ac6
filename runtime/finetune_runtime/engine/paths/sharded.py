"""The first rung for a sharded model, which cannot be copied. Each pass changes it and changes it back."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from finetune_runtime.engine.grad_sync import Gradients
from finetune_runtime.engine.paths.plain import PlainPath
from finetune_runtime.engine.paths.unpadded import replace_products
from finetune_runtime.engine.paths.unpadding import Unpadder, enable_unpadding
from finetune_runtime.tasks.base import Batch, Task


class ShardedPath(PlainPath):
    def __init__(
        self, model: Any, task: Task, gradients: Gradients, dtype: torch.dtype, longest: int
    ) -> None:
        super().__init__(model, task, gradients, dtype)
        self._unpadder = Unpadder.of(model, task, longest, self._device, dtype)

    def lay_out(self, batch: Batch) -> Batch:
        return self._unpadder.lay_out(batch)

    def backward(self, batch: Batch, first: bool, last: bool) -> None:
        with self._changed():
            super().backward(batch, first, last)

    def forward[T](self, function: Callable[[Any, Batch], T], batch: Batch) -> T:
        with self._changed():
            return super().forward(function, batch)

    @contextmanager
    def _changed(self) -> Iterator[None]:
        with ExitStack() as undo:
            enable_unpadding(self.model, self._unpadder.longest, undo)
            replace_products(self.model, None, self._dtype, undo)
            yield
