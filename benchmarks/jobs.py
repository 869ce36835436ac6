"""Times whole commands on CPUs: `finetune run` beside the scripts that it replaces.

    python -m benchmarks.jobs start|whole MODEL TRAIN VALIDATION [--steps N] [--repeats N]

`start` is the time to the first step of two workers. `whole` is a job of one worker from start to exit.
The data are CSV files with the columns `text` and `label`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from finetune_runtime.entrypoints.local.ray_cluster import keep_ray_private

PEERS = {"start": "ray-loop", "whole": "trainer"}


def time_ours(options: argparse.Namespace, folder: Path) -> float:
    starts = options.kind == "start"
    spec = {
        "task": "text-classification",
        "model": {"name": options.model},
        "data": {"train": str(options.train.absolute()), "validation": str(options.validation.absolute())},
        "training": {"maxSteps": options.steps, "validateEverySteps": options.steps},
        "compute": {"workers": 2 if starts else 1},
    }
    job = {"apiVersion": "finetune.dev/v1alpha1", "kind": "FineTuneJob", "metadata": {"name": "timed"}}
    (folder / "job.yaml").write_text(json.dumps(job | {"spec": spec}))
    began = time.time()
    command = [sys.executable, "-m", "finetune", "run", folder / "job.yaml"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
        for line in run.stderr:
            if starts and line.startswith("Step "):
                seconds = time.time() - began
                run.terminate()
                run.communicate()
                return seconds
    if run.returncode:
        raise SystemExit(line)
    return time.time() - began


def time_peer(options: argparse.Namespace, folder: Path) -> float:
    script = Path(__file__).with_name("peer_scripts.py")
    data = options.train.absolute(), options.validation.absolute()
    # Ray asks the clouds' metadata addresses unless it finds this file in the home folder.
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    environment = (
        {"HF_HOME": str(Path.home() / ".cache/huggingface")} | dict(os.environ) | {"HOME": str(folder)}
    )
    began = time.time()
    command = [sys.executable, script, PEERS[options.kind], options.model, *data, folder, str(options.steps)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return (float((folder / "first-step").read_text()) if options.kind == "start" else time.time()) - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=PEERS)
    parser.add_argument("model")
    parser.add_argument("train", type=Path)
    parser.add_argument("validation", type=Path)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    keep_ray_private()
    times: dict[str, list[float]] = {"ours": [], "peer": []}
    for _ in range(options.repeats):
        for name, timer in (("ours", time_ours), ("peer", time_peer)):
            with tempfile.TemporaryDirectory() as scratch:
                times[name].append(timer(options, Path(scratch)))
            print(f"{name}: {times[name][-1]:.1f} s", flush=True)
    ours, peer = map(statistics.median, times.values())
    print(f"Medians: ours {ours:.1f} s, {PEERS[options.kind]} {peer:.1f} s, ratio {peer / ours:.2f}")


if __name__ == "__main__":
    main()
