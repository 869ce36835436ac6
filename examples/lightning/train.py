"""A text classifier in PyTorch Lightning, fed by Ray Data. `attach` gives it status, saves and resume."""

import argparse
import tempfile

import lightning
import pandas
import ray
import ray.train.lightning
import torch
from ray.train.torch import TorchTrainer
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import finetune_script
from finetune_script.lightning import attach


class Classifier(lightning.LightningModule):
    def __init__(self, name, labels, learning_rate):
        super().__init__()
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.numbers = {label: number for number, label in enumerate(labels)}
        self.model = AutoModelForSequenceClassification.from_pretrained(
            name, id2label=dict(enumerate(labels)), label2id=self.numbers
        ).train()
        self.learning_rate = learning_rate

    def forward(self, rows):
        tokens = self.tokenizer(list(rows["text"]), padding=True, truncation=True, return_tensors="pt")
        labels = torch.tensor([self.numbers[label] for label in rows["label"]], device=self.device)
        output = self.model(**tokens.to(self.device), labels=labels)
        return output.loss, (output.logits.argmax(-1) == labels).float().mean()

    def training_step(self, rows):
        return self(rows)[0]

    def validation_step(self, rows):
        self.log("accuracy", self(rows)[1], batch_size=len(rows["label"]), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), self.learning_rate)


class Batches:
    """A worker's share of the rows. Lightning saves its position, so a resume goes on within the epoch."""

    def __init__(self, name, size, count):
        self.rows, self.size, self.count, self.taken = ray.train.get_dataset_shard(name), size, count, 0

    def __len__(self):
        return self.count

    def __iter__(self):
        skipped = self.taken = self.taken % self.count
        for number, rows in enumerate(self.rows.iter_batches(batch_size=self.size)):
            if skipped <= number < self.count:
                self.taken = number + 1
                yield rows

    def state_dict(self):
        return {"taken": self.taken}

    def load_state_dict(self, state):
        self.taken = state["taken"]


def train(config):
    options, workers = config["options"], ray.train.get_context().get_world_size()
    lightning.seed_everything(0, verbose=False)
    classifier = Classifier(options.model, config["labels"], options.learning_rate)
    trainer = lightning.Trainer(
        max_epochs=options.epochs,
        devices="auto",
        strategy=ray.train.lightning.RayDDPStrategy(),
        plugins=[ray.train.lightning.RayLightningEnvironment()],
        num_sanity_val_steps=0,
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )
    attach(trainer)
    size = options.batch_size // workers
    counts = {name: -(-(rows // workers) // size) for name, rows in config["rows"].items()}
    trainer.fit(classifier, *(Batches(name, size, counts[name]) for name in ("train", "validation")))
    if trainer.is_global_zero:
        with tempfile.TemporaryDirectory() as folder:
            classifier.model.save_pretrained(folder)
            classifier.tokenizer.save_pretrained(folder)
            finetune_script.save_model(folder)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("train")
    parser.add_argument("validation")
    parser.add_argument("--label", default="label")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--learning-rate", type=float, default=2e-4)
    options = parser.parse_args()

    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True  # or a resume would skip other rows than it has seen
    context.enable_progress_bars = False
    tables = {
        name: pandas.read_csv(path, dtype=str, keep_default_na=False).sample(frac=1, random_state=0)
        for name, path in (("train", options.train), ("validation", options.validation))
    }
    tables = {name: table.assign(label=table[options.label]) for name, table in tables.items()}
    TorchTrainer(
        train,
        train_loop_config={
            "options": options,
            "labels": sorted(set(tables["train"]["label"])),
            "rows": {name: len(table) for name, table in tables.items()},
        },
        datasets={name: ray.data.from_pandas(table) for name, table in tables.items()},
        dataset_config=ray.train.DataConfig(enable_shard_locality=False),
        scaling_config=finetune_script.scaling_config(),
        run_config=ray.train.RunConfig(storage_path=tempfile.mkdtemp()),
    ).fit()


if __name__ == "__main__":
    main()
