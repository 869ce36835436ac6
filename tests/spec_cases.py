"""Lines of a spec as people type them. Both `finetune` and a real API server are held to these."""

BASE = {
    "task": "text-classification",
    "model": "{name: org/model}",
    "data": "{train: pvc://storage/train.csv}",
}

# A section, and what its field should come to.
ACCEPTED = [
    ("training", "{learningRate: 2e-5}", "learningRate", 0.00002),
    ("training", "{learningRate: 1E-3}", "learningRate", 0.001),
    ("training", "{learningRate: .5}", "learningRate", 0.5),
    ("training", "{maxSteps: 1e3}", "maxSteps", 1000),
    ("training", "{maxSteps: 1_000}", "maxSteps", 1000),
    ("training", "{epochs: 3.0}", "epochs", 3),
    ("training", "{seed: 010}", "seed", 8),
    ("training", "{seed: 0o17}", "seed", 15),
    ("training", "{seed: 09}", "seed", 9),
    ("training", "{batchSize: null}", "batchSize", 32),
    ("training", "", "batchSize", 32),
    ("model", "{name: a/b, revision: 2024-01-02}", "revision", "2024-01-02"),
    ("model", "{name: a/b, revision: 1:30}", "revision", "1:30"),
    ("model", "{name: a/b, trustRemoteCode: yes}", "trustRemoteCode", True),
    ("data", "{train: a.csv, columns: {text: 4, label: 2}}", "columns", {"text": 4, "label": 2}),
    ("data", "{train: a.csv, columns: {label: 'y'}}", "columns", {"label": "y"}),
    ("data", "{train: 'gs://team/rows/*.csv.gz'}", "train", "gs://team/rows/*.csv.gz"),
    ("data", "{train: [a.csv, 's3://team/b.csv']}", "train", ["a.csv", "s3://team/b.csv"]),
    ("data", "{train: 'hf://datasets/a/b?split=test'}", "train", "hf://datasets/a/b?split=test"),
    (
        "model",
        "{name: 's3://models/bert', lora: {}}",
        "lora",
        {"rank": 16, "dropout": 0, "quantize": False, "merge": True},
    ),
    ("sweep", "{grid: {training.learningRate: [2e-5, 1]}}", "grid", {"training.learningRate": [0.00002, 1]}),
    (
        "sweep",
        "{grid: {model.lora.rank: [8]}, asha: {}}",
        "asha",
        {"firstValidation": 1, "reductionFactor": 3},
    ),
    ("podTemplate", "{spec: {nodeSelector: {disk: ssd}}}", "spec", {"nodeSelector": {"disk": "ssd"}}),
    ("publish", "{repo: team/model}", "private", True),
    ("compute", "{cpu: 4}", "cpu", 4),
    ("compute", "{cpu: 500m}", "cpu", "500m"),
]

# A section, and what `finetune` should say of it.
REFUSED = [
    (
        "training",
        "{learningrate: 0.1}",
        "spec.training.learningrate: is not a field; did you mean learningRate?",
    ),
    ("training", "{batch_size: 8}", "did you mean batchSize?"),
    ("training", "{learningRate: '2e-5'}", "spec.training.learningRate: should be a valid number"),
    ("training", "{learningRate: 0}", "spec.training.learningRate: should be greater than 0"),
    ("training", "{batchSize: 0}", "spec.training.batchSize: should be greater than or equal to 1"),
    ("training", "{batchSize: '8'}", "spec.training.batchSize: should be a valid integer"),
    ("training", "{epochs: 1.5}", "spec.training.epochs: should be a valid integer"),
    ("training", "{epochs: 1, maxSteps: 5}", "spec.training: set epochs or maxSteps, not both"),
    ("training", "{schedule: cosin}", "'linear', 'cosine' or 'constant'"),
    ("task", "translation", "spec.task: should be 'text-classification'"),
    ("model", "{revision: main}", "spec.model.name: is required"),
    ("data", "{train: a.csv, columns: {label: y}}", "spec.data.columns.label: YAML reads this word as true"),
    (
        "data",
        "{train: a.csv, columns: {text: 1, label: class}}",
        "every column by name, or every column by number",
    ),
    (
        "data",
        "{train: a.csv, columns: {text: 0, label: 1}}",
        "spec.data.columns.text: should be greater than",
    ),
    ("data", "{train: 'ftp://host/a.csv'}", "spec.data.train: should be a path, gs://bucket/path"),
    ("data", "{train: [a.csv, 'ftp://host/a.csv']}", "spec.data.train.1: should be a path"),
    ("data", "{train: []}", "spec.data.train: List should have at least 1 item"),
    ("data", "{train: a.csv, asChat: true}", "data.asChat is only for sft"),
    ("data", "{train: 'pvc://../a.csv'}", "spec.data.train: should be a path, gs://bucket/path"),
    ("data", "{train: 's3://key:secret@bucket/a.csv'}", "spec.data.train: should be a path, gs://"),
    ("data", "{train: a.csv, columns: {prompt: q}}", "data.columns.prompt is only for sft"),
    ("training", "{bestBy: rmse}", "training.bestBy and sweep.metric must be one of loss, accuracy, f1"),
    ("output", "'hf://datasets/a/b'", "spec.output: should be a path, gs://"),
    ("model", "{name: a/b, fromScratch: true}", "model.fromScratch is only for causal-lm, masked-lm"),
    ("model", "{name: a/b, lora: {r: 8}}", "spec.model.lora.r: is not a field; the fields here are rank"),
    ("sweep", "{grid: {training.learningrate: [1]}}", "did you mean training.learningRate?"),
    ("sweep", "{grid: {training.maxLength: [64]}}", "spec.sweep.grid.training.maxLength: is not a field"),
    ("sweep", "{grid: {training.learningRate: [1e-4, 0]}}", "learningRate.1: should be greater than 0"),
    ("sweep", "{uniform: {training.weightDecay: [0]}}", "at least 2 items"),
    ("custom", "{script: a.py}", "custom goes with task custom"),
    ("custom", "{script: a.py, args: [--epochs, 3]}", "should be text; put 3 in quotes"),
    ("custom", "{script: a.py, pip: [--index-url=x]}", "not an option of pip"),
    ("tracking", "{mlflow: {uri: 'https://me:secret@host'}}", "with no password in it"),
    ("publish", "{repo: model}", "such as my-team/my-model"),
    ("compute", "{memory: 16}", "spec.compute.memory"),
    ("compute", "{memory: 16GB}", "a size with a unit, such as 16Gi"),
    ("compute", "{cpu: 0.5}", "spec.compute.cpu"),
    ("compute", "{cpu: lots}", "a number of cores"),
    ("compute", "{accelerator: nvidia-l4, gpusPerWorker: 0}", "an accelerator needs gpusPerWorker"),
    ("queue", "{name: Team A}", "spec.queue.name: should be a valid Kubernetes name"),
]


def manifest_text(section, value):
    lines = "".join(f"  {key}: {text}\n" for key, text in (BASE | {section: value}).items())
    return f"apiVersion: finetune.dev/v1alpha1\nkind: FineTuneJob\nmetadata: {{name: typed}}\nspec:\n{lines}"
