"""The jobs that are timed. Weights and tokens are random, so nothing is downloaded.

Sizes are the real models', and row lengths are drawn to the real data's mean and spread.
"""

import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

ROWS = 2048
IMAGES = 256
VALIDATION_BATCHES = 3
SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


@dataclass(frozen=True)
class Case:
    task: str
    architecture: str
    batch_size: int
    max_length: int | None = None
    lengths: tuple[float, float] = (200, 0.1)
    """A log-normal distribution's median and sigma."""
    config: dict[str, Any] = field(default_factory=dict)
    lora: bool = False
    needs_gpu: bool = False
    rows: int = ROWS


# Qwen2.5-0.5B's sizes. Under its own name transformers would replace the tokenizer.
_QWEN_05B = {
    "vocab_size": 151936,
    "hidden_size": 896,
    "intermediate_size": 4864,
    "num_hidden_layers": 24,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
    "dtype": "bfloat16",
}
LLAMA_8B = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "dtype": "bfloat16",
}
_MINILM = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}

CASES = {
    "bert-cola": Case("text-classification", "bert", 32, 128, (8.6, 0.45), {"vocab_size": 28996}),
    "distilbert-imdb": Case("text-classification", "distilbert", 16, 512, (245, 0.65)),
    "gpt2-wikitext": Case("causal-lm", "gpt2", 8, 128),
    "bert-masked": Case("masked-lm", "bert", 12, 256),
    "lora-gsm8k": Case("sft", "llama", 8, 512, (143, 0.35), _QWEN_05B, lora=True),
    "resnet-jpeg": Case("image-classification", "resnet", 32),
    "lora-8b": Case("sft", "llama", 4, 2048, (600, 0.8), LLAMA_8B, lora=True, needs_gpu=True),
    # Nothing is tuned on these two.
    "minilm-banking": Case("text-classification", "bert", 32, 128, (12, 0.55), _MINILM),
    "modernbert-news": Case("text-classification", "modernbert", 16, 256, (50, 0.4)),
}


def write_case(case: Case, folder: Path, changes: dict[str, Any], outline: bool = False) -> None:
    """Writes the model, the data, and spec.json with those changes. An outline has no weights."""
    import safetensors.torch
    import torch
    import transformers

    from finetune_runtime.tasks import task_class

    torch.manual_seed(0)
    random = np.random.RandomState(0)
    config = transformers.AutoConfig.for_model(case.architecture, **case.config | {"pad_token_id": 0})
    with torch.device("meta" if outline else "cuda" if torch.cuda.is_available() else "cpu"):
        model = getattr(transformers, task_class(case.task).auto_class).from_config(config)
    if case.task == "image-classification":
        with torch.no_grad():  # batch normalisation's statistics, without which the outputs overflow
            for _ in range(0 if outline else 30):
                model(torch.randn(2, 3, 64, 64, device=model.device))
        processor = transformers.AutoImageProcessor.from_pretrained(_image_settings(folder), backend="pil")
        train, validation = (
            _write_images(folder / name, count, random)
            for name, count in (("train", IMAGES), ("dev", VALIDATION_BATCHES * case.batch_size))
        )
    else:
        processor = _tokenizer(config.vocab_size, framed=case.task not in ("causal-lm", "sft"))
        train, validation = (
            _write_rows(case, folder / f"{name}.jsonl", count, config.vocab_size, random)
            for name, count in (("train", case.rows), ("dev", VALIDATION_BATCHES * case.batch_size))
        )
    (config if outline else model).save_pretrained(folder / "model")
    if outline:
        safetensors.torch.save_file({}, folder / "model/model.safetensors")
    processor.save_pretrained(folder / "model")
    spec = {
        "task": case.task,
        "model": {"name": str(folder / "model")} | ({"lora": {}} if case.lora else {}),
        "data": {"train": str(train), "validation": str(validation)},
        "training": {"batchSize": case.batch_size, "learningRate": 2e-5}
        | ({"maxLength": case.max_length} if case.max_length else {}),
    }
    changed = {name: spec.get(name, {}) | section for name, section in changes.items()}
    (folder / "spec.json").write_text(json.dumps(spec | changed))


def config_in(folder: Path) -> Any:
    from finetune_api.spec import BuiltInSpec
    from finetune_runtime.driver.setup import build_train_config
    from finetune_runtime.prepare.inputs import Inputs
    from finetune_runtime.run_folder.layout import RunFolder
    from finetune_runtime.storage import storage_path

    inputs = Inputs(BuiltInSpec.model_validate_json((folder / "spec.json").read_text()), storage_path, folder)
    return build_train_config(inputs, RunFolder(storage_path(tempfile.mkdtemp(dir=folder))), 1, None, None)


def _tokenizer(size: int, framed: bool) -> Any:
    import tokenizers
    import transformers

    words = SPECIAL_TOKENS + [f"w{number}" for number in range(len(SPECIAL_TOKENS), size)]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordPiece({word: n for n, word in enumerate(words)}, unk_token="[UNK]")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    if framed:
        tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    names = ["pad_token", "unk_token", "cls_token", "eos_token", "mask_token"]
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, **dict(zip(names, SPECIAL_TOKENS, strict=True))
    )


def _write_rows(case: Case, path: Path, count: int, vocabulary: int, random: np.random.RandomState) -> Path:
    median, sigma = case.lengths
    with path.open("w") as file:
        for number, length in enumerate(np.ceil(random.lognormal(np.log(median), sigma, count)).astype(int)):
            words = [f"w{token}" for token in random.randint(len(SPECIAL_TOKENS), vocabulary, length)]
            asked = length * 2 // 5
            row = {"text": " ".join(words), "label": number % 2}
            if case.task == "sft":
                row = {"prompt": " ".join(words[:asked]), "completion": " ".join(words[asked:])}
            print(json.dumps(row), file=file)
    return path


def _image_settings(folder: Path) -> Path:
    settings = {
        "image_processor_type": "ConvNextImageProcessor",
        "size": 224,
        "crop_pct": 0.875,
        "resample": 3,
    }
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return folder


def _write_images(folder: Path, count: int, random: np.random.RandomState) -> Path:
    from PIL import Image

    for number in range(count):
        (folder / str(number % 2)).mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(random.randint(256, size=(48, 64, 3), dtype=np.uint8))
        coarse.resize((500, 375), Image.Resampling.BICUBIC).save(
            folder / f"{number % 2}/{number}.jpg", quality=90
        )
    return folder
