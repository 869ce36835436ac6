"""What the tasks that predict the next token share."""

from typing import Any

import numpy as np
import pyarrow as pa
import transformers

from finetune_api.base import Json
from finetune_runtime.data.sampler import RowRng
from finetune_runtime.models.loader import ModelLoader
from finetune_runtime.tasks.base import Batch, Evaluator
from finetune_runtime.tasks.common.generation import GeneratingEvaluator
from finetune_runtime.tasks.common.language_model import LanguageModel, targets_at
from finetune_runtime.tasks.common.tokens import pad_column, padded

_NEW_TOKENS = 128


class CausalLmBase(LanguageModel):
    """Learns the tokens that a row marks as `learnt`, or all. Padding is never told by its id."""

    auto_class = "AutoModelForCausalLM"
    peft_type = "CAUSAL_LM"

    @classmethod
    def supports(cls, config: Any) -> bool:
        # transformers lists BERT too, which would see the token that it is asked for.
        sees_ahead = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(
            config, "is_decoder", False
        )
        return super().supports(config) and not (sees_ahead or config.is_encoder_decoder)

    @classmethod
    def load_processor(cls, loader: ModelLoader) -> Any:
        return loader.tokenizer_with("eos_token", "end-of-text")

    def collate(self, rows: pa.RecordBatch, rng: RowRng) -> Batch:
        batch = padded(rows, self.processor.pad_token_id)
        learnt = batch["attention_mask"].numpy().astype(bool)
        if "learnt" in rows.column_names:
            learnt = pad_column(rows["learnt"], learnt, 0).astype(bool)
        learnt[:, 0] = False
        return batch | targets_at(np.roll(learnt, -1, axis=1), batch["input_ids"].numpy()[learnt])

    def evaluator(self) -> Evaluator:
        return GeneratingEvaluator(self)

    @classmethod
    def predict(cls, pipeline: Any, given: str, chat: bool) -> Json:
        prompt = [{"role": "user", "content": given}] if chat and pipeline.tokenizer.chat_template else given
        (written,) = pipeline(prompt, max_new_tokens=_NEW_TOKENS, do_sample=False, return_full_text=False)
        return {"text": written["generated_text"]}
