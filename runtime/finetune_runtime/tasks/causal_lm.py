"""The next token of running text."""

from typing import Any

import numpy as np
import pyarrow as pa
import transformers

from finetune_runtime.data.sampler import RowRng
from finetune_runtime.models.loader import ModelLoader
from finetune_runtime.tasks.base import Batch
from finetune_runtime.tasks.common.language_model import LanguageModel, targets_at
from finetune_runtime.tasks.common.text_blocks import TextBlocks, special_tokens_around
from finetune_runtime.tasks.common.tokens import TOKEN_IDS, pad_column, padded


class CausalLmBase(LanguageModel):
    """Learns the tokens that a row marks as `learnt`, or all. Padding is never told by its id."""

    auto_class = "AutoModelForCausalLM"
    pipeline = "text-generation"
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

    def prompt_and_answer(self, row: dict[str, Any]) -> tuple[list[int], list[int]]:
        """An encoded row, cut before its first answer, or in the middle."""
        ids = row["input_ids"]
        if "learnt" not in row:
            return ids[: len(ids) // 2], ids[len(ids) // 2 :]
        start = row["learnt"].index(True, 1)
        return ids[:start], ids[start : [*row["learnt"], False].index(False, start)]

    def collate(self, rows: pa.RecordBatch, rng: RowRng) -> Batch:
        batch = padded(rows, self.processor.pad_token_id)
        learnt = batch["attention_mask"].numpy().astype(bool)
        if "learnt" in rows.column_names:
            learnt = pad_column(rows["learnt"], learnt, 0).astype(bool)
        learnt[:, 0] = False
        return batch | targets_at(np.roll(learnt, -1, axis=1), batch["input_ids"].numpy()[learnt])


class CausalLm(CausalLmBase, TextBlocks):
    def encode(self, rows: pa.RecordBatch) -> dict[str, Any]:
        before, _ = special_tokens_around(self.processor)
        blocks = self.blocks(rows, self.max_length, before, [self.processor.eos_token_id])
        lengths = np.array([len(block) for block in blocks])
        return {"input_ids": pa.array(blocks, TOKEN_IDS), "length": lengths, "targets": lengths - 1}
