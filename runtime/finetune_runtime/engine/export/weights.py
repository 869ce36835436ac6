"""The exported weights, made a file at a time from the pretrained files and the best checkpoint.

They come from files alone, so they are the same however the model was held, and need no other rank.
"""

import os
import re
import sys
import tempfile
from itertools import groupby

import torch
from torch import Tensor, nn
from torch.utils.dlpack import from_dlpack
from transformers.pytorch_utils import Conv1D

from finetune_runtime.engine.config import TrainConfig
from finetune_runtime.engine.model import adapt, load_pretrained, trainable
from finetune_runtime.engine.pieces import load_checkpoint
from finetune_runtime.engine.step import StepExecutor
from finetune_runtime.models.lora import adapted_layers, merge_into, pretrained_layers, without_adapters
from finetune_runtime.run_folder.checkpoints import Checkpoint
from finetune_runtime.utils import heartbeat

FILE_BYTES = 2 * 10**9


class ExportedWeights:
    def __init__(self, config: TrainConfig, executor: StepExecutor, checkpoint: Checkpoint) -> None:
        """Only the adapters and the head are loaded now. The rest stays mapped from the pretrained files."""
        self._config, self._executor, self._checkpoint = config, executor, checkpoint
        loaded = load_pretrained(config, executor.task)
        self.model = model = loaded.model
        quantized = pretrained_layers(loaded, nn.Linear, Conv1D).values() if config.spec.quantized else ()
        self._quantized = {layer.weight: layer for layer in quantized}
        self.adapted = adapt(loaded, executor.task)
        self._adapters = {layer.base_layer.weight: layer for layer in adapted_layers(model).values()}

        head = model.get_output_embeddings()
        large = {*model.base_model.parameters(), *(head.parameters() if head else ())}
        trained = trainable(model)
        self._in_checkpoint = {} if self.adapted else {w: name for name, w in trained.items() if w in large}
        small = {name: weight for name, weight in trained.items() if weight not in self._in_checkpoint}
        for weight in small.values():
            weight.data = torch.empty(weight.shape)
        self._load(small)
        executor.task.finish_model(model)
        if loaded.untrained_tokens:  # PEFT merges their rows in the embeddings' own dtype
            for weight in (*model.get_input_embeddings().parameters(), *(head.parameters() if head else ())):
                weight.data = weight.data.float()

    def plan_files(self, dtype: torch.dtype) -> list[dict[str, Tensor]]:
        """The model's tensors by file. Tied ones stay together, and so does each layer, since transformers
        may join some of a layer's tensors as it saves them. The adapters cannot be saved after this."""
        if self.adapted:
            self.model = without_adapters(self.adapted)
        files: list[dict[str, Tensor]] = []
        file_of: dict[Tensor, dict[str, Tensor]] = {}
        size = 0
        for _, layer in groupby(
            self.model.state_dict(keep_vars=True).items(), lambda item: _layer_of(item[0])
        ):
            tensors = dict(layer)
            added = sum(each.numel() for each in tensors.values() if each not in file_of) * dtype.itemsize
            if not files or (added and size + added > FILE_BYTES):
                files.append({})
                size = 0
            size += added
            for name, tensor in tensors.items():
                file_of.setdefault(tensor, files[-1])[name] = tensor
        return files

    @torch.no_grad()
    def values_of(self, file: dict[str, Tensor], dtype: torch.dtype) -> dict[str, Tensor]:
        values = {tensor: self._value_of(tensor, dtype) for tensor in dict.fromkeys(file.values())}
        self._load(
            {self._in_checkpoint[each]: values[each] for each in values if each in self._in_checkpoint}
        )
        return {name: values[tensor] for name, tensor in file.items()}

    def _value_of(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        heartbeat.beat("exporting")
        if tensor in self._in_checkpoint:
            return self._on_disk(tensor.shape, dtype)
        source = tensor.detach()
        if tensor in self._quantized:
            from finetune_runtime.models.quantization import rounded_to_four_bits

            source = rounded_to_four_bits(
                self._quantized[tensor], self._executor.device, self._executor.dtype
            )
        if tensor in self._adapters:
            return merge_into(self._on_disk(tensor.shape, dtype), source, self._adapters[tensor])
        if not (source.is_floating_point() and source.numel()):
            return source
        if source.dtype == dtype and tensor not in self._quantized:
            return from_dlpack(source)  # transformers copies what shares its file's storage with others
        return self._on_disk(tensor.shape, dtype).copy_(source)

    def _on_disk(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        """Memory that the kernel may take back."""
        with tempfile.NamedTemporaryFile(dir=self._config.model.scratch) as file:
            if sys.platform == "linux":  # or a full disk would be a SIGBUS later
                os.posix_fallocate(file.fileno(), 0, shape.numel() * dtype.itemsize)
            return torch.from_file(file.name, shared=True, size=shape.numel(), dtype=dtype).view(shape)

    def _load(self, tensors: dict[str, Tensor]) -> None:
        folder = self._config.checkpoints.path / self._checkpoint.name
        load_checkpoint(folder, self._checkpoint, {"model": tensors} if tensors else {})


def _layer_of(name: str) -> str:
    found = re.match(r".*?\.\d+\.", name)
    return found[0] if found else name
