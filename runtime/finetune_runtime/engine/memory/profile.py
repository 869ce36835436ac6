"""Measures a model without its weights: its parameters, and what a layer keeps of each token.

One layer is run on the meta device, so no formula has to know the architecture.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers.pytorch_utils import Conv1D

from finetune_api.spec import BuiltInSpec
from finetune_runtime.engine.fsdp import layers_in
from finetune_runtime.engine.model import floats_of, held_dtypes, recomputable_layers, set_training
from finetune_runtime.engine.paths.lora import FusedLoraLinear, is_adapted_linear
from finetune_runtime.engine.paths.working_copy import only_multiplied
from finetune_runtime.models.loader import Loaded, ModelLoader
from finetune_runtime.models.lora import add_adapters, pretrained_layers
from finetune_runtime.tasks import task_class

_NF4_BYTES = 0.516  # of a number, with its block's quantized scale
_TOKENS = 251  # a prime, which tells activations from weights by their size
_ATTENTION = "finetune_profile"
_IN_16_BITS = {"linear", "matmul", "addmm", "mm", "bmm", "baddbmm", "einsum"}
_IN_FP32 = {"layer_norm", "rms_norm", "group_norm", "softmax", "pow", "rsqrt", "exp", "log", "softplus"}


@dataclass(frozen=True)
class Way:
    """How a model is run."""

    dtype: torch.dtype
    sharded: bool
    unpadded: bool
    has_flash: bool


@dataclass(frozen=True)
class Activations:
    """In bytes for each token."""

    of_layer: float
    """What one layer keeps for its backward pass."""
    between_layers: float
    """All that a recomputed one keeps."""
    of_embeddings: float


@dataclass(frozen=True)
class Profile:
    parameters: int
    trained: int
    file_bytes: int
    frozen_bytes: float
    layers: int
    can_recompute: bool
    layer_parameters: int
    """Of the largest layer."""
    outer_parameters: int
    """Of the embeddings and the head."""
    multiplied: int
    """The parameters that every token is multiplied by."""
    largest_matrix: int
    widest: int
    """The most outputs that a layer's product has."""
    head_shape: tuple[int, int]
    """A language model's vocabulary and width."""
    head_is_cast: bool
    activations: Activations | None
    """None for images, and for a model that cannot run without values."""


def profile_of(spec: BuiltInSpec, loader: ModelLoader, way: Way) -> Profile:
    kind, source = task_class(spec.task), loader.config().dtype or torch.float32
    with torch.device("meta"):
        loaded = Loaded(loader.random_weights(getattr(transformers, kind.auto_class)).model, set())
        model, parameters = loaded.model, loaded.model.num_parameters()
        for weight in model.parameters():
            weight.data = weight.data.to(source)
        matrices: set[Any] = {layer.weight for layer in pretrained_layers(loaded, nn.Linear, Conv1D).values()}
        layers, head = list(layers_in(model)), model.get_output_embeddings()
        inner = [sum(weight.numel() for weight in layer.parameters()) for layer in layers]
        if spec.model.lora:
            add_adapters(loaded, spec.model.lora, kind.peft_type, kind.trains_whole_head)
    dtype_of = held_dtypes(model, way.dtype, way.sharded)
    for tensor in floats_of(model):
        tensor.data = tensor.data.to(dtype_of(tensor))
    frozen = [weight for weight in model.parameters() if not weight.requires_grad]
    head_shape = tuple(head.weight.shape) if isinstance(head, nn.Linear) else (0, 0)
    return Profile(
        parameters=parameters,
        trained=model.num_parameters(only_trainable=True),
        file_bytes=parameters * source.itemsize,
        frozen_bytes=sum(
            w.numel() * _NF4_BYTES if spec.quantized and w in matrices else w.nbytes for w in frozen
        ),
        layers=len(layers),
        can_recompute=bool(recomputable_layers(model)),
        layer_parameters=max(inner, default=0),
        outer_parameters=parameters - sum(inner),
        multiplied=sum(weight.numel() for weight in matrices) + head_shape[0] * head_shape[1],
        largest_matrix=max((weight.numel() for weight in matrices), default=0),
        widest=max((max(weight.shape) for weight in matrices), default=0),
        head_shape=(head_shape[0], head_shape[1]),
        head_is_cast=bool(head_shape[0]) and not way.sharded and head.weight.dtype != way.dtype,
        activations=_activations(model, way) if kind.default_max_length and layers else None,
    )


class _Done(Exception):
    pass


def _activations(model: Any, way: Way) -> Activations | None:
    _make_like(model, way)
    transformers.AttentionInterface.register(
        _ATTENTION, _attention(way.dtype, way.has_flash and way.unpadded)
    )
    model.config._attn_implementation, model.config.get_text_config().use_cache = _ATTENTION, False
    kept: dict[Any, None] = {}
    marks: list[tuple[int, int]] = []

    def keep(tensor: Tensor) -> Tensor:
        if tensor.numel() % _TOKENS == 0:
            kept[tensor.untyped_storage()] = None
        return tensor

    def mark(_: Any, inputs: Any) -> None:
        marks.append((sum(storage.nbytes() for storage in kept), inputs[0].nbytes))
        if len(marks) == 3:  # under LoRA, the first layer keeps less than the others
            raise _Done

    for layer in layers_in(model):
        layer.register_forward_pre_hook(mark)
    keeping = torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor)
    with suppress(Exception), torch.enable_grad(), _Autocast(way.dtype), keeping:
        model(input_ids=torch.ones(1, _TOKENS, dtype=torch.long, device="meta"))
    if len(marks) < 2:
        return None
    return Activations((marks[-1][0] - marks[-2][0]) / _TOKENS, marks[-1][1] / _TOKENS, marks[0][0] / _TOKENS)


def _make_like(model: Any, way: Way) -> None:
    """The model as that way runs it."""
    set_training(model)
    for weight in model.parameters() if way.sharded else only_multiplied(model) if way.unpadded else ():
        weight.data = weight.data.to(way.dtype)
    for name, layer in list(model.named_modules()):
        if way.unpadded and is_adapted_linear(layer):
            model.set_submodule(name, FusedLoraLinear(layer))


def _attention(dtype: torch.dtype, is_varlen: bool) -> Any:
    """It keeps what a GPU's kernels do. Any but the variable-length one gets the keys repeated."""

    def attend(
        _: Any, query: Tensor, key: Tensor, value: Tensor, *__: Any, **___: Any
    ) -> tuple[Tensor, None]:
        parts = [part.to(dtype) for part in (query, key, value)]
        if not is_varlen:
            parts[1:] = [part.repeat_interleave(query.shape[1] // key.shape[1], 1) for part in parts[1:]]
        return _Kernel.apply(*parts), None

    return attend


class _Kernel(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        output = query.new_empty(len(query), query.shape[2], query.shape[1], value.shape[3])
        context.save_for_backward(query, key, value, output)
        return output


class _Autocast(TorchFunctionMode):
    """A GPU's casts and dropout, which the meta device lacks."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        name, options = getattr(function, "__name__", "").strip("_"), options or {}
        if name == "dropout" and options.get("training") and options.get("p"):
            return torch.native_dropout(arguments[0], options["p"], True)[0]
        if dtype := self._dtype if name in _IN_16_BITS else torch.float32 if name in _IN_FP32 else None:
            arguments = [
                each.to(dtype) if isinstance(each, Tensor) and each.is_floating_point() else each
                for each in arguments
            ]
        return function(*arguments, **options)
