"""Scripts and manifests for `task: custom`."""

import zipfile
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
    print("libraries are in", os.environ.get("LD_LIBRARY_PATH"))

print("arguments are", json.dumps(sys.argv[1:]))
workers = int(os.environ["WORKERS"])
DataParallelTrainer(
    work,
    scaling_config=ray.train.ScalingConfig(num_workers=workers, placement_strategy="SPREAD"),
    run_config=ray.train.RunConfig(storage_path=tempfile.mkdtemp()),
).fit()
import time; time.sleep(1)  # for Ray to pass the workers' output on
"""
BESIDE = "WORD = 'beside'"


def write_wheel(folder, name, version, files):
    """`files` are contents by path, with the metadata among them."""
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        ours = {f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n", f"{info}/RECORD": ""}
        for path, content in (files | ours).items():
            wheel.writestr(path, content)


def custom(**fields):
    return {"task": "custom", "custom": fields, "model": None, "data": None, "training": None}
