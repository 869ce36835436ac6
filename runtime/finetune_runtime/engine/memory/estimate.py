"""The one estimator: the peak of a step on a GPU, and the fastest settings whose peak fits."""

from bisect import bisect
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil

import torch

from finetune_api.spec import BuiltInSpec
from finetune_api.status import MemorySettings
from finetune_runtime.engine.devices import DTYPES
from finetune_runtime.engine.memory.cards import Card
from finetune_runtime.engine.memory.profile import Profile, Way, profile_of
from finetune_runtime.engine.paths.unpadding import UNPADDABLE
from finetune_runtime.models.loader import ModelLoader

USED_SHARE = 0.87
"""Of a GPU's memory. The rest is for CUDA itself, for fragments, and for the estimate's error."""
_TOKENS_WORTH_A_PASS = 2048  # with fewer, recomputing layers to make room is the faster way
_CHUNK_BYTES = 7 * 2**26
"""A chunk of logits, in 16 bits and in fp32."""


def may_shard(spec: BuiltInSpec, processes: int) -> bool:
    return processes > 1 and spec.training.sharded is not False and not spec.quantized


def most_rows(spec: BuiltInSpec, processes: int) -> int:
    """In a micro-batch, if memory were no limit."""
    share = ceil(spec.training.batch_size / processes)
    return min(spec.training.micro_batch_size or share, share)


@dataclass(frozen=True)
class Peak:
    """Bytes on each GPU."""

    weights: float
    gradients: float
    optimizer: float
    activations: float
    workspace: float
    """The logits, and the gathered layers and other temporary tensors."""

    @property
    def total(self) -> float:
        return self.weights + self.gradients + self.optimizer + self.activations + self.workspace


@dataclass
class Estimator:
    spec: BuiltInSpec
    loader: ModelLoader
    card: Card
    processes: int
    longest: int
    """The most tokens in a row."""
    profiles: dict[Way, Profile] = field(default_factory=dict)

    @property
    def dtype(self) -> torch.dtype:
        default = torch.bfloat16 if self.card.has_bf16 else torch.float16
        return DTYPES.get(self.spec.training.precision, default)

    def profile(self, sharded: bool = False) -> Profile:
        if (way := self._way(sharded)) not in self.profiles:
            self.profiles[way] = profile_of(self.spec, self.loader, way)
        return self.profiles[way]

    def fits(self, settings: MemorySettings) -> bool:
        return self.peak(settings).total <= USED_SHARE * self.card.memory

    def choose(self, must_shard: bool = False) -> MemorySettings:
        """If nothing fits, the thriftiest. What the spec sets is kept."""
        is_allowed = may_shard(self.spec, self.processes)
        if not (is_allowed and (must_shard or self.spec.training.sharded)):
            whole = self._choose(sharded=False)
            if self.fits(whole) or not is_allowed:
                return whole
        return self._choose(sharded=True)

    def peak(self, settings: MemorySettings) -> Peak:
        model, way, size = self.profile(settings.sharded), self._way(settings.sharded), self.dtype.itemsize
        share = 1 / self.processes if settings.sharded else 1
        copies = size if way.unpadded and not way.sharded and size == 2 else 0
        tokens, recomputed = settings.max_tokens or self._most_tokens, settings.recomputed_layers
        kept, temporary = 0.0, 0.0
        if each := model.activations:
            whole = model.layers - recomputed
            kept = tokens * (whole * each.of_layer + recomputed * each.between_layers + each.of_embeddings)
            temporary = tokens * (2 * size * model.widest + (0 if whole else each.of_layer))
        if (
            not (way.unpadded or way.sharded) and size == 2
        ):  # autocast's copies are kept for the backward pass
            kept += size * min(model.trained, model.multiplied) * (1 - recomputed / max(1, model.layers))
        temporary += size * model.largest_matrix * (self.spec.quantized or not self.spec.model.lora)
        gathered = 0
        if settings.sharded:  # the embeddings and the head stay so, and a layer runs while the next arrives
            gathered = size * (model.outer_parameters + 2 * model.layer_parameters)
            temporary += model.layer_parameters * (size if self.spec.model.lora else 2 * size + 4)
        return Peak(
            weights=share * (model.frozen_bytes + (4 + copies) * model.trained),
            gradients=share * 4 * model.trained,
            optimizer=share * 8 * model.trained,
            activations=kept,
            workspace=max(temporary, self._head(model, way, tokens)) + gathered,
        )

    @property
    def _most_tokens(self) -> int:
        return most_rows(self.spec, self.processes) * self.longest

    def _choose(self, sharded: bool) -> MemorySettings:
        model, training = self.profile(sharded), self.spec.training
        layers, told = model.layers * model.can_recompute, training.gradient_checkpointing
        counts = range(layers if told else 0, 1 if told is False else layers + 1)
        if model.activations is None:
            return MemorySettings(sharded=sharded, recomputed_layers=counts[0])

        def settings(count: int, tokens: int) -> MemorySettings:
            return MemorySettings(sharded=sharded, recomputed_layers=count, max_tokens=tokens)

        most = self._most_tokens
        least = most if training.micro_batch_size else self.longest
        wanted = max(least, min(most, _TOKENS_WORTH_A_PASS))
        count = next((count for count in counts if self.fits(settings(count, wanted))), counts[-1])
        fitting = bisect(range(least, most + 1), False, key=lambda n: not self.fits(settings(count, n)))
        return settings(count, least + max(0, fitting - 1))

    def _way(self, sharded: bool) -> Way:
        return Way(self.dtype, sharded, self._is_tuned, self.card.has_bf16 and self.dtype != torch.float32)

    @cached_property
    def _is_tuned(self) -> bool:
        return self.spec.training.optimize != "none" and self.loader.config().model_type in UNPADDABLE

    def _head(self, model: Profile, way: Way, tokens: int) -> float:
        """What a language model's head and loss need for a moment."""
        (vocabulary, width), size = model.head_shape, self.dtype.itemsize
        weights, is_trained = vocabulary * width, not self.spec.model.lora
        chunk = min(_CHUNK_BYTES, 7 * tokens * vocabulary)
        if way.unpadded:
            return chunk + weights * (8 if is_trained else size * model.head_is_cast)
        return chunk + 2 * size * tokens * vocabulary + size * weights * (model.head_is_cast + is_trained)
