"""Whether the model can do the job, as far as that shows without fetching its weights."""

from bisect import bisect
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch
import transformers

from finetune_api.reasons import JobError, Reason
from finetune_runtime.data.features.base import Target
from finetune_runtime.data.sampler import RowRng
from finetune_runtime.data.shards import Shards
from finetune_runtime.models.loader import ModelLoader
from finetune_runtime.models.lora import targets_of
from finetune_runtime.models.outline import Outline
from finetune_runtime.prepare.inputs import Inputs
from finetune_runtime.tasks import task_class
from finetune_runtime.tasks.base import Task

_NO_LIMIT = 10**9
_SHORT_ROW = 4
_ROWS_TRIED = 8


class ModelCheck:
    def __init__(self, inputs: Inputs, revision: str | None) -> None:
        self._inputs, self._spec, self._kind = inputs, inputs.spec, task_class(inputs.spec.task)
        model = self._spec.model
        self.loader = ModelLoader(inputs.model, revision or model.revision, model.trust_remote_code).pinned()
        self._config = config = self.loader.config()
        if not self._kind.supports(config):
            problem = f"is a {config.model_type} model, which cannot do {self._spec.task}."
            raise inputs.model.unusable(f"{problem} Choose another.")
        if getattr(config, "quantization_config", None):
            remedy = "Name the model that it was made from; spec.model.lora.quantize holds that in 4 bits."
            raise inputs.model.unusable(f"is quantized, and cannot be trained. {remedy}")
        auto_class = getattr(transformers, self._kind.auto_class)
        self._outline = Outline(self.loader, auto_class)
        self._require_trainable()
        if inputs.model.weights and inputs.model.folder and inputs.model.folder.local_path:
            self.loader.weights(auto_class, device_map="meta")

    def task(self, target: Target | None) -> Task:
        other = self._inputs.tokenizer and ModelLoader(
            self._inputs.tokenizer, None, self.loader.trust_remote_code
        )
        processor = self._kind.load_processor(other or self.loader)
        outputs = (target.class_names, target.statistics) if target else ([], {})
        task = self._kind(self._spec, processor, self._max_length(processor), *outputs)
        task.fit_config(self._config)
        return task

    def require_fit(self, task: Task, rows: Shards) -> None:
        """Takes the longest row, and the first few, through the model's shapes."""
        usable = np.flatnonzero(rows.column("targets").to_numpy())
        chosen = np.append(usable[:_ROWS_TRIED], usable[rows.column("length").to_numpy()[usable].argmax()])
        error: Exception | None
        try:
            batch = task.collate(rows.take(chosen), RowRng(0, None, chosen))
        except ValueError as raised:
            error = raised
        else:
            inputs = {name: batch[name] for name in batch.keys() - {"labels", "positions"}}
            if "input_ids" in inputs:  # tokens that it lacks get embeddings when it is loaded
                inputs["input_ids"] = inputs["input_ids"].clamp(max=self._embeddings - 1)
            error = self._outline.failure_on(**inputs)
            if not (self._takes(_SHORT_ROW) if "input_ids" in inputs else isinstance(error, ValueError)):
                return  # the outline itself is at fault
        if error:
            remedy = "Check that its tokenizer or image processor is its own."
            raise self._inputs.model.unusable(
                f"does not take the rows as they are encoded: {error}. {remedy}"
            )

    def added_tokens(self, task: Task, rows: Shards) -> list[int]:
        if task.default_max_length is None:
            return []
        used = {
            token
            for chunk in rows.column("input_ids").chunks
            for token in pc.unique(chunk.flatten()).to_pylist()
        }
        added, lora = task.processor.added_tokens_decoder, self._spec.model.lora
        if lora and not lora.merge and max(*used, task.processor.pad_token_id) >= self._embeddings:
            problem = "has no embedding for some of the data's tokens, so an adapter alone would not fit it."
            raise self._inputs.model.unusable(f"{problem} Remove spec.model.lora.merge.")
        return sorted(token for token in used if token in added or token >= self._embeddings)

    @property
    def _embeddings(self) -> int:
        return len(self._outline.loaded.model.get_input_embeddings().weight)

    def _max_length(self, tokenizer: Any) -> int:
        if (default := self._kind.default_max_length) is None:
            return _NO_LIMIT
        config, wanted = self._config.get_text_config(), self._spec.training.max_length
        positions = (getattr(config, name, None) or 0 for name in ("max_position_embeddings", "max_seq_len"))
        length = int(min(wanted or default, tokenizer.model_max_length, *(n for n in positions if n > 0)))
        # Some models count their positions from above 0, and others keep their limit under another name.
        if not self._takes(length) and self._takes(_SHORT_ROW):
            length = (
                _SHORT_ROW - 1 + bisect(range(_SHORT_ROW, length), False, key=lambda n: not self._takes(n))
            )
        if wanted and wanted > length:
            problem = f"is {wanted}, but the model takes at most {length}."
            raise JobError(Reason.INVALID_SPEC, f"spec.training.maxLength: {problem}")
        return length

    def _takes(self, length: int) -> bool:
        word = int(
            getattr(self._config.get_text_config(), "pad_token_id", None) == 0
        )  # padding has no position
        return self._outline.failure_on(input_ids=torch.full((1, length), word)) is None

    def _require_trainable(self) -> None:
        """In a sweep, with each trial's settings."""
        specs, model = [trial for _, trial in self._spec.trials()] or [self._spec], self._outline.loaded.model
        for lora in {str(lora.target_modules): lora for spec in specs if (lora := spec.model.lora)}.values():
            targets_of(self._outline.loaded, lora)
        if self._spec.training.gradient_checkpointing and not model.supports_gradient_checkpointing:
            problem = f"a {model.config.model_type} model cannot do it. Set microBatchSize instead."
            raise JobError(Reason.INVALID_SPEC, f"spec.training.gradientCheckpointing: {problem}")
