"""Trains MiniLM by `finetune run` and by transformers' Trainer, with the same settings, and compares them.

    python benchmarks/parity_text.py stsb|goemotions FOLDER

FOLDER has the data set's `train` and `dev` files, without headers. The peer reads them by its own means, and
scores both models with SciPy or scikit-learn.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import f1_score

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
BATCH_SIZE, MAX_LENGTH, EMOTIONS = 32, 128, 28


@dataclass(frozen=True)
class Case:
    task: str
    suffix: str
    columns: dict[str, int]
    epochs: int
    learning_rate: float


CASES = {
    "stsb": Case("text-regression", "csv", {"text": 1, "textPair": 2, "label": 3}, 2, 1e-4),
    "goemotions": Case("multi-label-classification", "tsv", {"text": 1, "labels": 2}, 1, 2e-4),
}


def train_ours(case: Case, data: Path, folder: Path, seed: int) -> dict[str, float]:
    files = {"train": f"{data}/train.{case.suffix}", "validation": f"{data}/dev.{case.suffix}"}
    training = {"epochs": case.epochs, "batchSize": BATCH_SIZE, "learningRate": case.learning_rate}
    spec = {
        "task": case.task,
        "model": {"name": MODEL},
        "data": files | {"columns": case.columns},
        "training": training | {"maxLength": MAX_LENGTH, "validateEverySteps": 10**6, "seed": seed},
    }
    job = {"apiVersion": "finetune.dev/v1alpha1", "kind": "FineTuneJob", "metadata": {"name": "parity"}}
    (folder / "job.yaml").write_text(json.dumps(job | {"spec": spec}))
    command = [sys.executable, "-m", "finetune", "run", folder / "job.yaml", "--run-dir", folder / "run"]
    subprocess.run(command, check=True)
    return json.loads((folder / "run/result.json").read_text())["metrics"]


def rows_of(case: Case, path: Path, tokenizer: Any) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file, delimiter="," if case.suffix == "csv" else "\t"))
    if "textPair" in case.columns:
        inputs, labels = [row[:2] for row in rows], [float(row[2]) for row in rows]
    else:
        inputs = [row[:1] for row in rows]
        labels = [[float(str(number) in row[1].split(",")) for number in range(EMOTIONS)] for row in rows]
    return [
        dict(tokenizer(*texts, truncation=True, max_length=MAX_LENGTH), labels=label)
        for texts, label in zip(inputs, labels, strict=True)
    ]


def peer(case: Case, model: str, data: Path, folder: Path, seed: int) -> transformers.Trainer:
    transformers.set_seed(seed)
    head = {"num_labels": EMOTIONS, "problem_type": "multi_label_classification"}
    head = {"num_labels": 1} if "textPair" in case.columns else head
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    settings = transformers.TrainingArguments(
        output_dir=str(folder / "peer"),
        num_train_epochs=case.epochs,
        per_device_train_batch_size=BATCH_SIZE,
        per_device_eval_batch_size=BATCH_SIZE,
        learning_rate=case.learning_rate,
        warmup_steps=0.06,
        weight_decay=0.01,
        seed=seed,
        use_cpu=True,
        save_strategy="no",
        disable_tqdm=True,
    )
    splits = [rows_of(case, data / f"{split}.{case.suffix}", tokenizer) for split in ("train", "dev")]
    network = transformers.AutoModelForSequenceClassification.from_pretrained(model, **head)
    if model == MODEL and "labels" in case.columns:  # the same start as ours
        network.classifier.bias.data = torch.tensor([row["labels"] for row in splits[0]]).mean(0).logit()
    return transformers.Trainer(network, settings, None, *splits, tokenizer)


def scores_of(trainer: transformers.Trainer) -> str:
    logits, true, _ = trainer.predict(trainer.eval_dataset)
    if true.ndim == 1:
        found = {f.__name__[:-1]: f(np.ravel(logits), true).statistic for f in (pearsonr, spearmanr)}
    else:
        found = {f"{kind} f1": f1_score(true, logits > 0, average=kind) for kind in ("macro", "micro")}
    return ", ".join(f"{name} {value:.4f}" for name, value in found.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    case, data, seed = CASES[options.case], options.folder.absolute(), options.seed
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        print("In result.json:", train_ours(case, data, folder, seed))
        print("Ours:", scores_of(peer(case, str(folder / "run/model"), data, folder, seed)))
        (trainer := peer(case, MODEL, data, folder, seed)).train()
        print("Trainer:", scores_of(trainer))


if __name__ == "__main__":
    main()
