"""Times optimizer steps by our engine and by its peers, side by side. It needs no network.

python -m benchmarks.steps [CASE...] [--only CONTENDER...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

from benchmarks.steps.arithmetic import needed_per_step, peak_per_second
from benchmarks.steps.cases import CASES, write_case
from benchmarks.steps.contenders import DEVICE, SFT_PEERS, TRAINER_SETTINGS
from finetune_workloads.logs import capture_libraries
from finetune_workloads.workers.tuning import CPU_TUNING

ON_GPU = DEVICE.type == "cuda"
_LONG_JOB = 10**6  # steps, which repay compiling as a real job's would. The stopwatch ends it.


def contenders_of(case: str) -> list[str]:
    task = CASES[case].task
    peers = [name for name in TRAINER_SETTINGS if name != "recipe" or task == "text-classification"]
    peers += SFT_PEERS if task == "sft" else []
    return ["ours", *(name for name in peers if ON_GPU or name != "unsloth")]


def measure(name: str, folder: Path, options: argparse.Namespace, deadline: float) -> dict[str, Any] | str:
    command = [
        sys.executable,
        "-m",
        "benchmarks.steps.contenders",
        name,
        folder,
        str(options.warm_up),
        str(options.steps),
    ]
    if time.monotonic() > deadline:
        return "not reached"
    cold = {"HF_HUB_OFFLINE": "1", "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor")}
    try:
        environment = os.environ | cold | (CPU_TUNING if name == "ours" else {})
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=deadline - time.monotonic()
        )
    except subprocess.TimeoutExpired:
        return "out of time"
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        return f"failed with {done.returncode}: {last_line:.200}"
    return json.loads((folder / f"{name}.json").read_text())


def as_cells(found: dict[str, Any], floor_seconds: float) -> str:
    times = f"{found['step'] * 1e3:,.1f} | {found['whole']:.1f} | {found['save'] * 1e3:,.0f}"
    ending = f"{found['validation']:.2f} | {found['export']:.1f}"
    use = f"{found['memory'] / 1e9:.1f} | {floor_seconds / found['step']:.0%}"
    return f"{times} | {ending} | {use} | {found['path']}"


def main() -> None:
    fitting = [name for name, case in CASES.items() if ON_GPU or not case.needs_gpu]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=fitting, help=", ".join(CASES))
    parser.add_argument("--only", nargs="+", metavar="CONTENDER")
    parser.add_argument("--warm-up", type=int, default=40 if ON_GPU else 3)
    parser.add_argument("--steps", type=int, default=100 if ON_GPU else 10)
    parser.add_argument(
        "--minutes", type=float, default=9.5 if ON_GPU else 600, help="what is not reached is listed"
    )
    options = parser.parse_args()
    capture_libraries()
    deadline, peak = time.monotonic() + 60 * options.minutes, peak_per_second()
    hardware = torch.cuda.get_device_name() if ON_GPU else f"{torch.get_num_threads()} CPU threads"
    print(f"{hardware}, {peak / 1e12:.2f} TFLOP/s in bf16, torch {torch.__version__}")
    print("| Case | Trainer | Step, ms | Whole, s | Save, ms | Score, s | Export, s | GB | Of peak | Path |")
    print("|---" * 10 + "|")
    failed = False
    for case in options.cases:
        if time.monotonic() > deadline:
            print(f"| {case} | not reached |")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            total = options.warm_up + options.steps
            steps = _LONG_JOB if ON_GPU else total + 1
            changes = {"training": {"maxSteps": steps, "validateEverySteps": steps}}
            write_case(CASES[case], folder, changes | {"checkpoint": {"everySeconds": 0}})
            needed = needed_per_step(folder, range(options.warm_up, total))
            torch.cuda.empty_cache()
            times = {}
            for name in (name for name in contenders_of(case) if name in (options.only or [name])):
                found = measure(name, folder, options, deadline)
                cells = found if isinstance(found, str) else as_cells(found, needed / peak)
                print(f"| {case} | {name} | {cells} |", flush=True)
                failed |= name == "ours" and str(found).startswith("failed")
                times |= {} if isinstance(found, str) else {name: found["step"]}
            if (ours := times.pop("ours", None)) and times:
                best = min(times, key=times.__getitem__)
                print(f"| {case} | ours against {best} | {times[best] / ours:.2f} x |", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
