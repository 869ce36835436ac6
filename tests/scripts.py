"""Scripts and manifests for `task: custom`."""

from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"
AWKWARD = [
    "it's",
    'say "hi"',
    "$(touch /tmp/ran)",
    "`id`",
    "two\nlines",
    "$HOME ${HOME} $$",
    "",
    "-c",
    "é \\ *",
]

# It knows nothing of this project.
PLAIN = """
import json, os, sys, tempfile
import ray.train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

def work():
    import beside
    print("worker has", json.dumps([beside.WORD, os.environ["PRICE"]]))

print("arguments are", json.dumps(sys.argv[1:]))
DataParallelTrainer(
    work,
    scaling_config=ray.train.ScalingConfig(num_workers=int(os.environ["WORKERS"]), placement_strategy="SPREAD"),
    run_config=ray.train.RunConfig(storage_path=tempfile.mkdtemp()),
).fit()
import time; time.sleep(1)  # for Ray to pass the workers' output on
"""
BESIDE = "WORD = 'beside'"


def custom(**fields):
    return {"task": "custom", "custom": fields, "model": None, "data": None, "training": None}
