"""python -m tests.pretend_gpu.large_models [NAME...]: large jobs with default settings, on pretend GPUs."""

import sys
import tempfile
from pathlib import Path

from benchmarks.steps.cases import LLAMA_8B, Case
from tests.pretend_gpu.launch import on_cards, outline_of


def sizes(vocabulary, width, inner, layers, heads, key_heads, **others):
    names = (
        "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
    )
    values = vocabulary, width, inner, layers, heads, key_heads
    return dict(zip(names.split(), values, strict=True)) | {"dtype": "bfloat16"} | others


def job(card, architecture, config, lora=True, gpus=1, task="sft", tokens=2048):
    case = Case(task, architecture, 32, tokens, (tokens - 8, 0.0005), config, lora, rows=64)
    return card, case, {"compute": {"gpusPerWorker": gpus}}


LLAMA_1B = sizes(128256, 2048, 8192, 16, 32, 8, tie_word_embeddings=True)
LLAMA_70B = sizes(128256, 8192, 28672, 80, 64, 8)
MISTRAL_7B = sizes(32768, 4096, 14336, 32, 32, 8)
JOBS = {
    "1B LoRA": job("T4", "llama", LLAMA_1B),
    "8B LoRA": job("L4", "llama", LLAMA_8B),
    "8B LoRA from fp16": job("L4", "llama", LLAMA_8B | {"dtype": "float16"}),
    "1B in full": job("H100", "llama", LLAMA_1B, lora=False),
    "8B in full": job("H100", "llama", LLAMA_8B, lora=False, gpus=8),
    "70B LoRA": job("H100", "llama", LLAMA_70B, gpus=8),
    # The estimator was not adjusted to these.
    "Qwen3 4B LoRA": job("L4", "qwen3", sizes(151936, 2560, 9728, 36, 32, 8, tie_word_embeddings=True)),
    "Phi-3 mini LoRA": job("L4", "phi3", sizes(32064, 3072, 8192, 32, 32, 32, eos_token_id=3)),
    "Gemma 3 1B in full": job("H100", "gemma3_text", sizes(262144, 1152, 6912, 26, 4, 1), lora=False),
    "Pythia 1.4B LoRA": job("T4", "gpt_neox", sizes(50304, 2048, 8192, 24, 16, 16, dtype="float16")),
    "OLMo 2 1B LoRA": job("L4", "olmo2", sizes(100352, 2048, 8192, 16, 16, 16), task="causal-lm"),
    "BERT large": job(
        "T4",
        "bert",
        sizes(30522, 1024, 4096, 24, 16, 16, dtype="float32"),
        False,
        1,
        "text-classification",
        512,
    ),
}


def measure(names, folder):
    plans = {}
    for number, name in enumerate(names):
        card, case, changes = JOBS[name]
        plans.setdefault(card, {})[name] = outline_of(case, folder / str(number), changes)
    return {name: found for each in on_cards("peaks", folder, plans).values() for name, found in each.items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name, found in measure(sys.argv[1:] or JOBS, Path(scratch)).items():
            print(f"{name} ({JOBS[name][0]}):", found)
