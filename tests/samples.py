"""A tiny model and rows that it can learn, so that no test needs a hub."""

import csv
import random
from pathlib import Path

import yaml

TOPICS = {
    "fruit": ["apple", "pear", "plum", "fig"],
    "tool": ["saw", "drill", "file", "axe"],
    "bird": ["wren", "crow", "owl", "gull"],
}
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


def write_model(folder, architecture="bert", dropout=0.1):
    import torch
    import transformers

    transformers.utils.logging.disable_progress_bar()
    torch.manual_seed(0)
    if architecture == "bert":
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
        tokenizer = transformers.BertTokenizer(vocab={token: number for number, token in enumerate(tokens)})
        config = transformers.BertConfig(
            vocab_size=len(tokens),
            hidden_size=32,
            num_hidden_layers=1,
            num_attention_heads=2,
            intermediate_size=64,
            max_position_embeddings=64,
            initializer_range=0.15,
            hidden_dropout_prob=dropout,
            attention_probs_dropout_prob=dropout,
        )
    else:
        tokens = ["<|endoftext|>", "Ġ", *"abcdefghijklmnopqrstuvwxyz"]
        tokenizer = transformers.GPT2Tokenizer(vocab={token: n for n, token in enumerate(tokens)}, merges=[])
        config = transformers.GPT2Config(
            vocab_size=len(tokens),
            n_embd=32,
            n_layer=1,
            n_head=2,
            n_positions=128,
            bos_token_id=0,
            eos_token_id=0,
        )
    tokenizer.save_pretrained(folder)
    transformers.AutoModel.from_config(config).save_pretrained(folder)


def write_samples(folder):
    folder.mkdir(parents=True, exist_ok=True)
    write_model(folder / "model")
    write_csv(folder / "train.csv", sample_rows(100))
    write_csv(folder / "dev.csv", sample_rows(31, seed=1))


def merged(base, changes):
    """`changes` over `base`, section by section. None removes a field."""
    result = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if nested else value
    return {key: value for key, value in result.items() if value is not None}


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
