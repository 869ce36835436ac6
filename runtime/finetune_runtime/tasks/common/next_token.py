"""What the tasks that predict the next token share."""

from typing import Any

import numpy as np
import pyarrow as pa
import transformers

from finetune_api.base import Json
from finetune_runtime.data.sampler import RowRng
from finetune_runtime.models.loader import ModelLoader
from finetune_runtime.run_folder.dataset import Example
from finetune_runtime.run_folder.findings import CUT
from finetune_runtime.tasks.base import Batch, Evaluator, Given
from finetune_runtime.tasks.common.generation import GeneratingEvaluator, add_stops, generate
from finetune_runtime.tasks.common.language_model import LanguageModel, targets_at
from finetune_runtime.tasks.common.text_blocks import with_start
from finetune_runtime.tasks.common.tokens import pad_column, padded, show_tokens, token_ids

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

    def show(self, row: pa.RecordBatch) -> Example:
        (values,) = row.to_pylist()
        ids = values["input_ids"]
        return show_tokens(self.processor, ids, [False, *values.get("learnt", [True] * len(ids))[1:]])

    def evaluator(self) -> Evaluator:
        return GeneratingEvaluator(self)

    @classmethod
    def predict(cls, pipeline: Any, given: Given, usage: Json) -> Json:
        tokenizer, model = pipeline.tokenizer, pipeline.model
        add_stops(model, usage.get("stops", [tokenizer.eos_token_id]))  # an adapter's base may lack them
        if usage.get("chat", not cls.joins_rows) and tokenizer.chat_template:
            turns = [{"role": "user", "content": given}]
            prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
        else:
            prompt = with_start(tokenizer, token_ids(tokenizer, [str(given)]))[0]
        (written,), (is_whole,) = generate(model, [prompt], _NEW_TOKENS, tokenizer.pad_token_id)
        text = tokenizer.decode(prompt + written[: -1 if is_whole else None], skip_special_tokens=True)
        return {
            "text": text.removeprefix(tokenizer.decode(prompt, skip_special_tokens=True))
            + CUT * (not is_whole)
        }

    def example_code(self) -> str:
        usage = self.usage
        prompt = '[{"role": "user", "content": "A question."}]' if usage.get("chat") else '"A prompt."'
        stops = f", eos_token_id={usage['stops']}" if "stops" in usage else ""
        options = f"max_new_tokens={_NEW_TOKENS}{stops}, do_sample=False, return_full_text=False"
        return f"result = pipe({prompt}, {options})"
