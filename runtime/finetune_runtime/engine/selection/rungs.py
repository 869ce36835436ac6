"""What each fast path needs, and how those that passed are put together."""

from functools import cached_property

import torch

from finetune_runtime.engine.grad_sync import ReplicatedGradients
from finetune_runtime.engine.paths.compiled import CompiledPath
from finetune_runtime.engine.paths.cuda_graphs import GraphPath
from finetune_runtime.engine.paths.plain import ExecutionPath
from finetune_runtime.engine.paths.sharded import ShardedPath
from finetune_runtime.engine.paths.sketch import Sketcher
from finetune_runtime.engine.paths.unpadded import UnpaddedPath, why_unsupported
from finetune_runtime.engine.paths.unpadding import UNPADDABLE
from finetune_runtime.engine.paths.working_copy import WorkingCopy
from finetune_runtime.engine.step import StepExecutor
from finetune_runtime.run_folder.execution import COMPILED, GRAPHS, UNPADDED

SECONDS_WORTH_COMPILING = 300
"""Of training that is left. Compiling takes up to a minute, and is expected to save a fifth."""
SECONDS_OF_LAUNCHES = 0.5  # no model's pass takes Python this long, so a longer one waits for the GPU


def why_not_on(device: torch.device, rung: str) -> str | None:
    if rung != UNPADDED and device.type != "cuda":
        return "CUDA graphs and compiled layers are for GPUs."
    if rung == COMPILED and torch.cuda.get_device_capability(device) < (8, 0):
        return "Compiled layers need an Ampere GPU or a newer one."
    return None


class Rungs:
    """Builds each part when it is first needed."""

    def __init__(self, executor: StepExecutor, longest: int) -> None:
        self._executor, self._longest = executor, longest

    def obstacle(self, rung: str, pass_seconds: float, seconds_left: float) -> str | None:
        """Why the rung is not even tried. The times are those of the best path so far."""
        executor, training = self._executor, self._executor.task.spec.training
        if training.optimize == "none":
            return "spec.training.optimize is none."
        if executor.sharded and (rung != UNPADDED or executor.model.config.model_type not in UNPADDABLE):
            return "A sharded job goes no higher than the unpadded path, which it has for text models."
        if unfit := why_unsupported(executor.model, executor.task) or why_not_on(executor.device, rung):
            return unfit
        if rung == GRAPHS and executor.memory.settings.recomputed_layers:
            return "CUDA graphs cannot restore the random state, as recomputed layers must."
        if rung == GRAPHS and self._rotations_follow_length():
            return "The model's rotary embeddings read the rows' length back, which a CUDA graph cannot."
        if rung == GRAPHS and pass_seconds > SECONDS_OF_LAUNCHES:
            return "A pass is so long that CUDA graphs would save nothing."
        if rung == COMPILED and seconds_left < SECONDS_WORTH_COMPILING:
            return "Too little training is left to repay compiling."
        return None

    def path_of(self, rungs: list[str]) -> ExecutionPath:
        """Graphs start empty each time, and so hold no memory."""
        if not rungs:
            return self._executor.plain
        if (executor := self._executor).sharded:
            return ShardedPath(
                executor.model, executor.task, executor.gradients, executor.dtype, self._longest
            )
        path = self._compiled if COMPILED in rungs else self.unpadded
        path.refresh()
        return GraphPath(path, self._gradients, self.sketcher) if GRAPHS in rungs else path

    def forget(self) -> None:
        """Frees the weights' working copy."""
        for part in ("_weights", "unpadded", "_compiled"):
            vars(self).pop(part, None)

    @cached_property
    def sketcher(self) -> Sketcher:
        return Sketcher(self._executor.weights, self._executor.gradients, self._executor.dtype)

    @cached_property
    def unpadded(self) -> UnpaddedPath:
        return UnpaddedPath(self._weights, self._executor.task, self._longest)

    @cached_property
    def _compiled(self) -> CompiledPath:
        return CompiledPath(self._weights, self._executor.task, self._longest)

    @cached_property
    def _weights(self) -> WorkingCopy:
        return WorkingCopy(self._executor.model, self._gradients, self._executor.dtype)

    @property
    def _gradients(self) -> ReplicatedGradients:
        assert isinstance(self._executor.gradients, ReplicatedGradients)
        return self._executor.gradients

    def _rotations_follow_length(self) -> bool:
        kinds = str(getattr(self._executor.model.config, "rope_parameters", ""))
        return "dynamic" in kinds or "longrope" in kinds
