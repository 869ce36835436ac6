"""A language model with transformers.Trainer on Ray Train. `attach` gives it status, saves and resume."""

import argparse
import csv
import tempfile
from pathlib import Path

import ray.train
import transformers
from ray.train.torch import TorchTrainer

import finetune_script
from finetune_script.transformers import attach


def train(config):
    options = config["options"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    tokenizer.pad_token = tokenizer.eos_token
    rows = [tokenizer(text, truncation=True, max_length=128) for text in config["texts"]]
    with tempfile.TemporaryDirectory() as folder:
        trainer = transformers.Trainer(
            model=transformers.AutoModelForCausalLM.from_pretrained(options.model),
            args=transformers.TrainingArguments(
                folder,
                max_steps=options.steps,
                logging_steps=10,
                eval_strategy="steps",
                eval_steps=options.steps,
                save_strategy="no",
                disable_tqdm=True,
                use_cpu=not config["uses_gpus"],
            ),
            train_dataset=[row for number, row in enumerate(rows) if number % 10],
            eval_dataset=rows[::10],
            processing_class=tokenizer,
            data_collator=transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        )
        attach(trainer)
        trainer.train()
        trainer.save_model(f"{folder}/model")
        if trainer.is_world_process_zero():
            finetune_script.save_model(f"{folder}/model")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path, help="a CSV file with the column `text`")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()

    with options.data.open(newline="", encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    scaling = finetune_script.scaling_config()
    TorchTrainer(
        train,
        train_loop_config={"options": options, "texts": texts, "uses_gpus": scaling.use_gpu},
        scaling_config=scaling,
        run_config=ray.train.RunConfig(storage_path=tempfile.mkdtemp()),
    ).fit()


if __name__ == "__main__":
    main()
