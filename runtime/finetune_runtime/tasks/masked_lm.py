"""Hidden tokens of running text, as BERT learns them."""

import sys
from typing import Any

import numpy as np
import pyarrow as pa

from finetune_api.base import Json
from finetune_runtime.data.sampler import RowRng
from finetune_runtime.models.loader import Loaded, ModelLoader
from finetune_runtime.run_folder.dataset import Example
from finetune_runtime.tasks.base import Batch, Given, top_labels
from finetune_runtime.tasks.common.language_model import targets_at
from finetune_runtime.tasks.common.text_blocks import TextBlocks, special_tokens_around
from finetune_runtime.tasks.common.tokens import TOKEN_IDS, padded, show_tokens

_CHOSEN = 0.15
_MASKED, _REPLACED = 0.8, 0.1  # of the chosen ones; the rest stay as they are


class MaskedLm(TextBlocks):
    auto_class = "AutoModelForMaskedLM"
    _embeddings = sys.maxsize

    @classmethod
    def supports(cls, config: Any) -> bool:
        return super().supports(config) and not config.is_encoder_decoder

    @classmethod
    def load_processor(cls, loader: ModelLoader) -> Any:
        return loader.tokenizer_with("mask_token", "mask")

    def preprocess(self, rows: pa.RecordBatch) -> dict[str, Any]:
        """A block's number of masks is fixed, so that no rank needs another's rows to weigh its own."""
        before, after = special_tokens_around(self.processor)
        inner = self.blocks(rows, self.max_length - len(before) - len(after), [], after)
        blocks = [
            before + block + ([] if block[len(block) - len(after) :] == after else after) for block in inner
        ]
        special = set(self.processor.all_special_ids)
        words = np.array([sum(token not in special for token in block) for block in blocks])
        return {
            "input_ids": pa.array(blocks, TOKEN_IDS),
            "length": [len(block) for block in blocks],
            "targets": np.maximum(np.round(words * _CHOSEN).astype(int), np.minimum(words, 1)),
        }

    def load_model(self, loader: ModelLoader) -> Loaded:
        loaded = super().load_model(loader)
        self._embeddings = len(loaded.model.get_input_embeddings().weight)
        return loaded

    def collate(self, rows: pa.RecordBatch, rng: RowRng) -> Batch:
        tokenizer, vocabulary = self.processor, min(len(self.processor), self._embeddings)
        batch = padded(rows, tokenizer.pad_token_id)
        shown = batch["input_ids"].numpy()
        original, chosen = shown.copy(), np.zeros(shown.shape, dtype=bool)
        is_word = ~np.isin(original, tokenizer.all_special_ids)
        for row, (count, random) in enumerate(zip(rows["targets"].to_pylist(), rng.of_rows(), strict=True)):
            places = random.choice(np.flatnonzero(is_word[row]), count, replace=False)
            fate, others = random.rand(count), random.randint(vocabulary, size=count)
            fates = [fate < _MASKED, fate < _MASKED + _REPLACED]
            shown[row, places] = np.select(fates, [tokenizer.mask_token_id, others], original[row, places])
            chosen[row, places] = True
        return batch | targets_at(chosen, original[chosen])

    def show(self, row: pa.RecordBatch) -> Example:
        """With the tokens that one draw hides."""
        ids, hidden = (
            row["input_ids"][0].as_py(),
            self.collate(row, RowRng(0, None, np.arange(1)))["positions"],
        )
        return show_tokens(self.processor, ids, np.isin(np.arange(len(ids)), hidden).tolist())

    @classmethod
    def predict(cls, pipeline: Any, given: Given, usage: Json) -> Json:
        if given.count(pipeline.tokenizer.mask_token) != 1:
            raise ValueError(f"Put one {pipeline.tokenizer.mask_token} in the text.")
        return top_labels(pipeline(given, tokenizer_kwargs={"truncation": True}))

    def example_code(self) -> str:
        return 'result = pipe(f"A text with a {pipe.tokenizer.mask_token} in it.")'
