"""A classifier as a user of transformers and Ray Train writes it, for benchmarks/jobs.py to time.

    python peer_scripts.py trainer|ray-loop|ray-trainer MODEL TRAIN VALIDATION OUTPUT STEPS

The data are CSV files with the columns `text` and `label`. The time of the first step goes to OUTPUT.
"""

import csv
import sys
import time
from pathlib import Path

BATCH_SIZE = 32


def load(model: str, *files: str):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    tables = [list(csv.DictReader(Path(file).read_text().splitlines(True))) for file in files]
    labels = sorted({row["label"] for row in tables[0]})
    splits = []
    for rows in tables:
        ids = tokenizer([row["text"] for row in rows], truncation=True)["input_ids"]
        splits.append(
            [
                {"input_ids": each, "label": labels.index(row["label"])}
                for each, row in zip(ids, rows, strict=True)
            ]
        )
    classifier = transformers.AutoModelForSequenceClassification.from_pretrained(
        model, num_labels=len(labels)
    )
    return classifier, tokenizer, *splits


def note_first_step(output: str) -> None:
    Path(output).mkdir(parents=True, exist_ok=True)
    (Path(output) / "first-step").write_text(str(time.time()))


def with_trainer(model: str, train: str, validation: str, output: str, steps: str, workers: int = 1) -> None:
    import transformers

    class FirstStep(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == 1 and state.is_world_process_zero:
                note_first_step(output)

    classifier, tokenizer, train_rows, validation_rows = load(model, train, validation)
    settings = transformers.TrainingArguments(
        output, max_steps=int(steps), per_device_train_batch_size=BATCH_SIZE // workers, use_cpu=True
    )
    trainer = transformers.Trainer(
        classifier, settings, None, train_rows, validation_rows, tokenizer, callbacks=[FirstStep]
    )
    trainer.train()
    trainer.evaluate()
    trainer.save_model()


def with_loop(model: str, train: str, validation: str, output: str, steps: str, workers: int) -> None:
    import ray.train.torch
    import torch
    import transformers

    classifier, tokenizer, rows = load(model, train)
    classifier = ray.train.torch.prepare_model(classifier.train())
    batches = torch.utils.data.DataLoader(
        rows, BATCH_SIZE // workers, True, collate_fn=transformers.DataCollatorWithPadding(tokenizer)
    )
    optimizer = torch.optim.AdamW(classifier.parameters())
    classifier(**next(iter(ray.train.torch.prepare_data_loader(batches)))).loss.backward()
    optimizer.step()
    if ray.train.get_context().get_world_rank() == 0:
        note_first_step(output)


def on_ray(work, *arguments: str) -> None:
    import ray.train.torch

    scaling, run = ray.train.ScalingConfig(num_workers=2), ray.train.RunConfig(storage_path=arguments[3])
    ray.train.torch.TorchTrainer(
        lambda: work(*arguments, workers=2), scaling_config=scaling, run_config=run
    ).fit()


if __name__ == "__main__":
    kind, *arguments = sys.argv[1:]
    if kind == "trainer":
        with_trainer(*arguments)
    else:
        on_ray({"ray-loop": with_loop, "ray-trainer": with_trainer}[kind], *arguments)
