"""What the tasks share that predict something of a whole text, or of a pair of texts."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from finetune_api.base import Json
from finetune_runtime.data.sampler import RowRng
from finetune_runtime.models.loader import Loaded, ModelLoader
from finetune_runtime.run_folder.findings import CUT
from finetune_runtime.tasks.base import Batch, Given, top_labels
from finetune_runtime.tasks.common.predictor import Predictor
from finetune_runtime.tasks.common.tokens import TOKEN_IDS, clipped, load_for_tokenizer, padded

_SHOWN_CHARACTERS = 600
_TOKEN_COLUMNS = {"input_ids": TOKEN_IDS, "token_type_ids": pa.list_(pa.int8())}


class TextPredictor(Predictor):
    auto_class = "AutoModelForSequenceClassification"
    peft_type = "SEQ_CLS"

    @property
    def pads_on_left(self) -> bool:
        """For a model that classifies from its last position."""
        return self.processor.padding_side == "left" and bool(self.processor.cls_token)

    @property
    def usage(self) -> Json:
        return {"pairs": "textPair" in self.spec.data.columns.to_json()}

    def fit_processor(self, rows: Iterator[pa.RecordBatch]) -> None:
        self.processor.model_max_length = self.max_length  # so that the export cuts texts as training did

    def preprocess(self, rows: pa.RecordBatch) -> dict[str, Any]:
        columns = (rows[field].to_pylist() for field in ("text", "textPair") if field in rows.column_names)
        from_end = self.processor.truncation_side == "left"
        texts = [
            [clipped(self.processor, text, self.max_length, from_end) for text in column]
            for column in columns
        ]
        tokens = self.processor(*texts, return_attention_mask=False, verbose=False)
        lengths = np.array([len(ids) for ids in tokens["input_ids"]])
        # Only the tokenizer knows how to cut a pair, and which tokens must stay at the end.
        if long := np.flatnonzero(lengths > self.max_length).tolist():
            sides = ([side[row] for row in long] for side in texts)
            cut = self.processor(*sides, truncation=True, max_length=self.max_length)
            for name, column in tokens.items():
                for row, values in zip(long, cut[name], strict=True):
                    column[row] = values
        encoded = {
            name: pa.array(tokens[name], kind) for name, kind in _TOKEN_COLUMNS.items() if name in tokens
        }
        return encoded | {"length": lengths, "targets": np.minimum(lengths, 1)}

    def preview(self, row: dict[str, Any]) -> dict[str, str]:
        text = self.processor.decode(row["input_ids"], skip_special_tokens=True)
        is_cut = len(text) > _SHOWN_CHARACTERS or row["length"] > self.max_length
        return {"text": text[:_SHOWN_CHARACTERS] + CUT * is_cut}

    def input_of(self, row: dict[str, Any]) -> str:
        return str(self.processor.decode(row["input_ids"], clean_up_tokenization_spaces=False))

    def load_with_head(self, loader: ModelLoader, **settings: Any) -> Loaded:
        return load_for_tokenizer(self, loader, pad_token_id=self.processor.pad_token_id, **settings)

    def collate(self, rows: pa.RecordBatch, rng: RowRng) -> Batch:
        batch = padded(rows, self.processor.pad_token_id, self.pads_on_left)
        return batch | {"labels": self.label_tensor(rows)}

    @classmethod
    def predict(cls, pipeline: Any, given: Given, usage: Json) -> Json:
        return top_labels(scores_of(pipeline, given))

    def example_code(self) -> str:
        given = '{"text": "A text.", "text_pair": "Its pair."}' if self.usage["pairs"] else '"A text."'
        cut = f"# Texts are cut to {self.max_length} tokens, as they were in training."
        return f"{cut}\nresult = pipe({given}, top_k=None, truncation=True, max_length={self.max_length})"


def scores_of(pipeline: Any, given: Given) -> list[Json]:
    """The highest first."""
    inputs = given if isinstance(given, str) else {"text": given[0], "text_pair": given[1]}
    scores: list[Json] = pipeline(inputs, top_k=None, truncation=True)
    return scores
