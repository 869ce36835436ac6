"""A tiny model and rows that it can learn, so that no test needs a hub."""

import csv
import json
import random
from pathlib import Path

import yaml

TOPICS = {
    "fruit": ["apple", "pear", "plum", "fig"],
    "tool": ["saw", "drill", "file", "axe"],
    "bird": ["wren", "crow", "owl", "gull"],
}
PRICES = {"fruit": 20_000, "tool": 50_000, "bird": 90_000}
FILLER = ["the", "a", "my", "old", "new", "big", "is", "here", "there", "and"]
WORDS = FILLER + [word for words in TOPICS.values() for word in words]


def sample_rows(count, seed=0):
    """Texts of uneven length, grouped by label as real files often are."""
    rng = random.Random(seed)
    rows = []
    for number in range(count):
        label = list(TOPICS)[number * len(TOPICS) // count]
        words = [*rng.choices(FILLER, k=rng.randint(0, 9)), *rng.choices(TOPICS[label], k=2)]
        rows.append((" ".join(rng.sample(words, len(words))), label))
    return rows


def write_csv(path, rows, header=("text", "label")):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows] if header else rows)


CHAT_TEMPLATE = (
    "{% for m in messages %}{{ '<|start|>' + m['role'] + '\\n' + m['content'] + '<|end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|start|>assistant\\n' }}{% endif %}"
)
COLOURS = {"red": (220, 30, 30), "blue": (30, 30, 220)}


def character_tokenizer(chat_template=None):
    """A token for each byte. It pads with its end-of-text token, as GPT-2's does."""
    import tokenizers
    import transformers

    tokens = ["<|endoftext|>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = transformers.GPT2Tokenizer(vocab={token: n for n, token in enumerate(tokens)}, merges=[])
    tokenizer.add_tokens(["<|start|>", "<|end|>"], special_tokens=True)
    tokenizer.chat_template = chat_template
    return tokenizer


def write_model(folder, architecture="bert", dropout=0.1, dtype="float32"):
    import torch
    import transformers

    transformers.utils.logging.disable_progress_bar()
    torch.manual_seed(0)
    auto_class = transformers.AutoModel
    size = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    if architecture in ("bert", "convbert", "distilbert"):
        auto_class = transformers.AutoModelForMaskedLM if architecture == "distilbert" else auto_class
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
        processor = transformers.BertTokenizer(vocab={token: number for number, token in enumerate(tokens)})
        config = transformers.AutoConfig.for_model(
            architecture,
            vocab_size=len(tokens),
            max_position_embeddings=64,
            initializer_range=0.15,
            hidden_dropout_prob=dropout,
            attention_probs_dropout_prob=dropout,
            **size | ({"hidden_dim": 64} if architecture == "distilbert" else {}),
        )
    elif architecture in ("gpt2", "llama"):
        auto_class = transformers.AutoModelForCausalLM
        processor = character_tokenizer(CHAT_TEMPLATE if architecture == "llama" else None)
        dropouts = (
            ["attention_dropout"] if architecture == "llama" else ["attn_pdrop", "embd_pdrop", "resid_pdrop"]
        )
        config = transformers.AutoConfig.for_model(
            architecture,
            vocab_size=len(processor),
            max_position_embeddings=512,
            initializer_range=0.15,
            bos_token_id=0,
            eos_token_id=0,
            **size | {"num_hidden_layers": 2} | dict.fromkeys(dropouts, dropout),
        )
    else:
        auto_class = transformers.AutoModelForImageClassification
        processor = transformers.ViTImageProcessorPil(size={"height": 16, "width": 16})
        if architecture == "vit":
            config = transformers.ViTConfig(image_size=16, patch_size=8, hidden_dropout_prob=dropout, **size)
        else:
            config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
        config.num_labels = 5
    processor.save_pretrained(folder)
    auto_class.from_config(config, dtype=dtype).save_pretrained(folder)


def write_images(folder, count, seed=0):
    from PIL import Image

    rng = random.Random(seed)
    for number in range(count):
        name = list(COLOURS)[number % 2]
        size = rng.randint(12, 30), rng.randint(12, 30)
        noise = Image.frombytes("RGB", size, rng.randbytes(3 * size[0] * size[1]))
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.blend(Image.new("RGB", size, COLOURS[name]), noise, 0.4).save(folder / name / f"{number}.png")


def write_json_lines(path, records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))


def chat(*turns):
    return [{"role": ["user", "assistant"][at % 2], "content": text} for at, text in enumerate(turns)]


def write_samples(folder):
    folder.mkdir(parents=True, exist_ok=True)
    write_model(folder / "model")
    for architecture in ("gpt2", "llama", "resnet"):
        write_model(folder / architecture, architecture)
    for name, count, seed in (("train", 100, 0), ("dev", 31, 1)):
        rows = sample_rows(count, seed)
        write_csv(folder / f"{name}.csv", rows)
        prices = [(text, PRICES[label] + 10 * len(text)) for text, label in rows]
        write_csv(folder / f"{name}-prices.csv", prices)
        tags = [(text, f"{label}|old" if "old" in text else label) for text, label in rows]
        write_csv(folder / f"{name}-tags.csv", tags, ("text", "labels"))
        write_json_lines(folder / f"{name}.jsonl", [{"messages": chat(*row)} for row in rows])
        (folder / f"{name}.txt").write_text("".join(f"{text} {label}\n" for text, label in rows))
        write_images(folder / f"{name}-images", count // 3, seed)


def task_changes(task, root=""):
    """What makes `manifest` a job of that task on the samples."""
    model, ending = {
        "text-classification": ("model", ".csv"),
        "image-classification": ("resnet", "-images"),
        "causal-lm": ("gpt2", ".txt"),
        "masked-lm": ("model", ".txt"),
        "sft": ("llama", ".jsonl"),
        "text-regression": ("model", "-prices.csv"),
        "multi-label-classification": ("model", "-tags.csv"),
    }[task]
    return {
        "task": task,
        "model": {"name": f"{root or './'}{model}"},
        "data": {"train": f"{root}train{ending}", "validation": f"{root}dev{ending}"},
        "training": {"maxLength": {"causal-lm": 48, "masked-lm": 16}.get(task)},
    }


def merged(base, changes, keep_none=False):
    """`changes` over `base`, section by section. None removes a field."""
    result = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value, keep_none) if nested else value
    return {key: value for key, value in result.items() if keep_none or value is not None}


def manifest(name="sample", root="", **changes):
    spec = {
        "task": "text-classification",
        "model": {"name": f"{root or './'}model"},
        "data": {"train": f"{root}train.csv", "validation": f"{root}dev.csv"},
        "training": {"batchSize": 16, "learningRate": 0.005},
    }
    return {
        "apiVersion": "finetune.dev/v1alpha1",
        "kind": "FineTuneJob",
        "metadata": {"name": name},
        "spec": merged(spec, changes),
    }


def write_manifest(folder, file="job.yaml", **changes):
    (folder / file).write_text(yaml.safe_dump(manifest(**changes)))
    return folder / file


RUN_FOLDER = [
    *("attempts", "checkpoints", "encoded", "execution.json", "findings.json", "log.txt"),
    *("metrics.jsonl", "model", "report.html", "result.json", "tensorboard"),
]
