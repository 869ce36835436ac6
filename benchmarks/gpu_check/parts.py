"""What `make gpu-check` runs, the most valuable first."""

from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks.steps.cases import CASES, Case


@dataclass(frozen=True)
class Check:
    case: Case
    training: dict[str, Any] = field(default_factory=dict)
    model: dict[str, Any] = field(default_factory=dict)


_SMALL = {
    "hidden_size": 64,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "intermediate_size": 128,
    "vocab_size": 501,
}
_SHARED_KEYS = _SMALL | {"num_key_value_heads": 2, "sliding_window": 16}
_BERT = Case("text-classification", "bert", 16, 64, (12, 0.6), _SMALL)
_GPT2 = replace(_BERT, task="causal-lm", architecture="gpt2")
_LORA = Case("sft", "mistral", 8, 64, (24, 0.4), _SHARED_KEYS, lora=True)
_RESNET = replace(CASES["resnet-jpeg"], batch_size=8, config={"hidden_sizes": [16, 32], "depths": [1, 1]})
_QUANTIZED = {"lora": {"quantize": True}}

CHECKS = {
    "rungs": {
        "bert": Check(_BERT),
        "lora": Check(_LORA, {"microBatchSize": 3}),
        "gpt2": Check(_GPT2),
        "masked": Check(replace(_BERT, task="masked-lm", architecture="roberta")),
        "modernbert": Check(
            replace(_BERT, architecture="modernbert", config=_SMALL | {"local_attention": 8})
        ),
        "resnet": Check(_RESNET),
    },
    "resume": {"bert": Check(_BERT), "recomputed": Check(_GPT2, {"gradientCheckpointing": True})},
    # fp32 takes the padded attention, as a T4 does.
    "fp16": {
        "bert": Check(_BERT, {"precision": "fp16"}),
        "lora": Check(_LORA, {"precision": "fp16"}),
        "fp32": Check(_BERT, {"precision": "fp32"}),
    },
    "qlora": {
        "lora": Check(_LORA, model=_QUANTIZED),
        "recomputed": Check(_LORA, {"gradientCheckpointing": True}, _QUANTIZED),
    },
    "memory": {"lora-8b": Check(replace(CASES["lora-8b"], lengths=(2040, 0.0005), rows=64))},
    "run": {"bert": Check(_BERT, {"maxSteps": 300})},
}

TIMINGS = {
    "speed-bert": ["bert-cola", "distilbert-imdb"],
    "speed-lora": ["lora-gsm8k"],
    "speed-gpt2": ["gpt2-wikitext", "bert-masked"],
    "speed-resnet": ["resnet-jpeg"],
    "speed-8b": ["lora-8b"],
}
CONTENDERS = ["ours", "tuned", "compiled", "trl", "unsloth", "unsloth-graphs"]
