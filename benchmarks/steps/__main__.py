"""Times optimizer steps by our engine and by its peers, side by side. It needs no network.

python -m benchmarks.steps [CASE...] [--only CONTENDER...]
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from benchmarks.steps.arithmetic import needed_per_step, peak_per_second
from benchmarks.steps.cases import CASES, write_case
from benchmarks.steps.contenders import SFT_PEERS, TRAINER_SETTINGS
from benchmarks.steps.stopwatch import DEVICE, DTYPE, PROFILED_STEPS, Rules
from benchmarks.steps.turns import warming_up
from finetune_runtime.utils.logs import capture_libraries
from finetune_runtime.utils.startup import CPU_TUNING

ON_GPU = DEVICE.type == "cuda"
_LONG_JOB = 10**6  # steps, which repay compiling as a real job's would. The stopwatch ends it.
_SECONDS_FOR_TURNS = 70
_COLUMNS = {
    "Step, ms": ("step", 1e3),
    "Warm-up, s": ("warm_up", 1),
    "Save, ms": ("save", 1e3),
    "Validation, s": ("validation", 1),
    "Export, s": ("export", 1),
    "GB": ("memory", 1e-9),
}

Outcome = dict[str, Any] | str
"""A contender's figures, or why there are none."""


def contenders_of(case: str) -> list[str]:
    task = CASES[case].task
    peers = [name for name in TRAINER_SETTINGS if name != "recipe" or task == "text-classification"]
    peers += SFT_PEERS if task == "sft" else []
    return ["ours", *(name for name in peers if ON_GPU or not name.startswith("unsloth"))]


def measure(name: str, folder: Path, options: argparse.Namespace, deadline: float) -> Outcome:
    if time.monotonic() > deadline:
        return "not reached"
    stem = options.profiles and options.profiles.absolute() / f"{folder.name}-{name}"
    rules = Rules(options.warm_up, options.steps, profile=f"{stem}.txt" if stem and name == "ours" else None)
    cold = {"HF_HUB_OFFLINE": "1", "TORCHINDUCTOR_CACHE_DIR": str(folder / f"inductor-{name}")}
    with warming_up() if options.together else nullcontext() as lock:
        seconds = deadline - time.monotonic()
        if lock is not None:  # one that is slow to warm up must leave the others their turns
            rules = replace(rules, lock=lock, warm_up_seconds=max(1, int(seconds - _SECONDS_FOR_TURNS)))
        try:
            done = subprocess.run(
                [
                    sys.executable,
                    "-m",
                    "benchmarks.steps.contenders",
                    name,
                    folder,
                    json.dumps(asdict(rules)),
                ],
                env=os.environ | cold | (CPU_TUNING if name == "ours" else {}),
                pass_fds=() if lock is None else [lock],
                capture_output=True,
                text=True,
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            return "out of time"
    if stem:
        Path(f"{stem}.log").write_text(done.stderr)
    if done.returncode == -signal.SIGALRM:
        return "out of time"
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        return f"failed with {done.returncode}: {last_line:.200}"
    return json.loads((folder / f"{name}.json").read_text())


def report(case: str, outcomes: dict[str, Outcome], floor_seconds: float) -> None:
    for name, found in outcomes.items():
        cells = [found]
        if not isinstance(found, str):
            cells = [f"{found[key] * unit:,.2f}" if key in found else "" for key, unit in _COLUMNS.values()]
            cells += [f"{floor_seconds / found['step']:.0%}", found["path"]]
        print(f"| {case} | {name} | {' | '.join(cells)} |", flush=True)
    times = {name: found["step"] for name, found in outcomes.items() if not isinstance(found, str)}
    if (ours := times.pop("ours", None)) and times:
        best = min(times, key=times.__getitem__)
        print(f"| {case} | ours against {best} | {times[best] / ours:.2f} x |", flush=True)


def parse_options() -> argparse.Namespace:
    fitting = [name for name, case in CASES.items() if ON_GPU or not case.needs_gpu]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=fitting, help=", ".join(CASES))
    parser.add_argument("--only", nargs="+", metavar="CONTENDER")
    parser.add_argument("--warm-up", type=int, default=40 if ON_GPU else 3)
    parser.add_argument("--steps", type=int, default=100 if ON_GPU else 10)
    parser.add_argument(
        "--minutes", type=float, default=9.5 if ON_GPU else 600, help="what is not reached is listed"
    )
    parser.add_argument("--together", action="store_true", help="all warm up at once, and are timed in turn")
    parser.add_argument("--profiles", type=Path, help="a folder for our kernels' times, and everyone's log")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    capture_libraries()
    deadline, peak = time.monotonic() + 60 * options.minutes, peak_per_second()
    hardware = torch.cuda.get_device_name() if ON_GPU else f"{torch.get_num_threads()} CPU threads"
    print(f"{hardware}, {peak / 1e12:.2f} TFLOP/s in {DTYPE}, torch {torch.__version__}")
    print(f"| Case | Trainer | {' | '.join(_COLUMNS)} | Of peak | Path |")
    print("|---" * (len(_COLUMNS) + 4) + "|")
    if options.profiles:
        options.profiles.mkdir(parents=True, exist_ok=True)
    rules = Rules(options.warm_up, options.steps)
    steps = _LONG_JOB if ON_GPU else rules.total_steps + rules.warm_up + PROFILED_STEPS + 1
    changes = {
        "training": {"maxSteps": steps, "validateEverySteps": steps},
        "checkpoint": {"everySeconds": 0},
    }
    timed = [step % rules.batches for step in range(rules.warm_up, rules.total_steps)]
    started: dict[str, dict[str, Future[Outcome]]] = {}
    failed = False
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(99 if options.together else 1) as pool:
        with warming_up():
            for case in options.cases:
                (folder := Path(scratch, case)).mkdir()
                write_case(CASES[case], folder, changes)
                torch.cuda.empty_cache()
                names = [name for name in contenders_of(case) if name in (options.only or [name])]
                started[case] = {
                    name: pool.submit(measure, name, folder, options, deadline) for name in names
                }
                if not options.together:
                    wait(started[case].values())
            needed = {case: needed_per_step(Path(scratch, case), timed) for case in started}
        for case, futures in started.items():
            outcomes = {name: future.result() for name, future in futures.items()}
            report(case, outcomes, needed[case] / peak)
            failed |= str(outcomes.get("ours")).startswith("failed")
    sys.exit(failed)


if __name__ == "__main__":
    main()
