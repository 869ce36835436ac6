"""The next token of running text."""

from typing import Any

import numpy as np
import pyarrow as pa

from finetune_runtime.tasks.common.next_token import CausalLmBase
from finetune_runtime.tasks.common.text_blocks import TextBlocks, special_tokens_around
from finetune_runtime.tasks.common.tokens import TOKEN_IDS


class CausalLm(CausalLmBase, TextBlocks):
    def preprocess(self, rows: pa.RecordBatch) -> dict[str, Any]:
        before, _ = special_tokens_around(self.processor)
        blocks = self.blocks(rows, self.max_length, before, [self.processor.eos_token_id])
        lengths = np.array([len(block) for block in blocks])
        return {"input_ids": pa.array(blocks, TOKEN_IDS), "length": lengths, "targets": lengths - 1}
