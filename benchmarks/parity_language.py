"""Trains a language model by `finetune run` and by transformers or TRL, and compares the validation losses.

    python benchmarks/parity_language.py causal-lm|masked-lm|sft TRAIN VALIDATION

The peer reads, tokenizes and masks the data by its own means, and scores both models on the same batches.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import peft
import transformers
import trl

BLOCK = 128
VALIDATION_LINES = {"causal-lm": 300, "masked-lm": 300, "sft": 100}


@dataclass(frozen=True)
class Case:
    model: str
    workers: int
    batch_size: int
    learning_rate: float
    steps: int = 40


CASES = {
    "causal-lm": Case("distilbert/distilgpt2", 3, 6, 5e-5),
    "masked-lm": Case("google-bert/bert-base-uncased", 1, 8, 5e-5),
    "sft": Case("HuggingFaceTB/SmolLM2-135M-Instruct", 1, 4, 3e-4),
}


def train_ours(task: str, train: Path, validation: Path, folder: Path) -> float:
    case = CASES[task]
    spec: dict[str, Any] = {
        "task": task,
        "model": {"name": case.model},
        "data": {"train": str(train), "validation": str(validation)},
        "training": {
            "maxSteps": case.steps,
            "batchSize": case.batch_size,
            "learningRate": case.learning_rate,
        },
        "compute": {"workers": case.workers},
    }
    if task == "sft":
        spec["model"]["lora"] = {}
        spec["data"]["columns"] = {"prompt": "question", "completion": "answer"}
    else:
        spec["training"]["maxLength"] = BLOCK
    job = {"apiVersion": "finetune.dev/v1alpha1", "kind": "FineTuneJob", "metadata": {"name": "parity"}}
    (folder / "job.yaml").write_text(json.dumps(job | {"spec": spec}))
    command = [sys.executable, "-m", "finetune", "run", folder / "job.yaml", "--run-dir", folder / "run"]
    subprocess.run(command, check=True)
    return json.loads((folder / "run/result.json").read_text())["metrics"]["loss"]


def peer(task: str, model: str, train: Path, validation: Path, folder: Path) -> transformers.Trainer:
    case = CASES[task]
    settings = {
        "output_dir": str(folder / "peer"),
        "max_steps": case.steps,
        "per_device_train_batch_size": case.batch_size,
        "learning_rate": case.learning_rate,
        "warmup_steps": int(0.06 * case.steps),
        "weight_decay": 0.01,
        "bf16": True,
        "use_cpu": True,
        "save_strategy": "no",
        "disable_tqdm": True,
    }
    tokenizer = transformers.AutoTokenizer.from_pretrained(case.model)
    if task == "sft":
        return trl.SFTTrainer(
            transformers.AutoModelForCausalLM.from_pretrained(model, dtype="float32"),
            trl.SFTConfig(gradient_checkpointing=False, **settings),
            train_dataset=pairs(train),
            eval_dataset=pairs(validation),
            processing_class=tokenizer,
            peft_config=peft.LoraConfig(
                r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM"
            ),
        )
    masked = task == "masked-lm"
    auto_class = transformers.AutoModelForMaskedLM if masked else transformers.AutoModelForCausalLM
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return transformers.Trainer(
        auto_class.from_pretrained(model, dtype="float32"),
        transformers.TrainingArguments(**settings),
        transformers.DataCollatorForLanguageModeling(tokenizer, mlm=masked),
        train_dataset=blocks(train, tokenizer, masked),
        eval_dataset=blocks(validation, tokenizer, masked),
    )


def pairs(path: Path) -> datasets.Dataset:
    rows = map(json.loads, path.read_text().splitlines())
    return datasets.Dataset.from_list(
        [{"prompt": row["question"], "completion": row["answer"]} for row in rows]
    )


def blocks(path: Path, tokenizer: Any, masked: bool) -> datasets.Dataset:
    ids = tokenizer(path.read_text(), add_special_tokens=False, verbose=False)["input_ids"]
    before, after = ([tokenizer.cls_token_id], [tokenizer.sep_token_id]) if masked else ([], [])
    size = BLOCK - len(before + after)
    starts = range(0, len(ids) - size + 1, size)
    return datasets.Dataset.from_dict({"input_ids": [before + ids[at : at + size] + after for at in starts]})


def loss_by(trainer: transformers.Trainer) -> float:
    transformers.set_seed(0)  # the same masks for each model
    return trainer.evaluate()["eval_loss"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=CASES)
    parser.add_argument("train", type=Path)
    parser.add_argument("validation", type=Path)
    arguments = parser.parse_args()
    task, train = arguments.task, arguments.train.absolute()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        validation = folder / f"validation{arguments.validation.suffix}"
        validation.write_text(
            "".join(arguments.validation.read_text().splitlines(True)[: VALIDATION_LINES[task]])
        )

        reported = train_ours(task, train, validation, folder)
        ours = loss_by(peer(task, str(folder / "run/model"), train, validation, folder))
        trainer = peer(task, CASES[task].model, train, validation, folder)
        untrained = loss_by(trainer)
        trainer.train()
        theirs = loss_by(trainer)
    print(f"{task}: untrained {untrained:.4f}, peer {theirs:.4f}, ours {ours:.4f} ({ours / theirs - 1:+.2%})")
    print(f"In result.json: {reported:.4f} ({reported / theirs - 1:+.2%})")


if __name__ == "__main__":
    main()
