"""Checks the fast paths on this machine's GPU, and then times them beside the peers. It needs no network.

python -m benchmarks.gpu_check [PART...] [--minutes N]
"""

import argparse
import math
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import torch

from benchmarks.gpu_check.parts import CHECKS, CONTENDERS, TIMINGS

PART_SECONDS = 570
PARTS = [*CHECKS, *TIMINGS]
_LEAST_SECONDS = 30
_ONE_CORE = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}


def check(part: str, name: str, deadline: float) -> bool | None:
    """None if there was no time for it."""
    command, began = [sys.executable, "-m", "benchmarks.gpu_check.checks", part, name], time.monotonic()
    if deadline - began < _LEAST_SECONDS:
        return None
    try:
        done = subprocess.run(
            command, env=os.environ | _ONE_CORE, capture_output=True, text=True, timeout=deadline - began
        )
    except subprocess.TimeoutExpired:
        return None
    said = f"FAILED\n{done.stderr[-6000:]}" if done.returncode else f"ok, {done.stdout.strip()}"
    print(f"{part} {name} ({time.monotonic() - began:.0f} s): {said}", flush=True)
    return not done.returncode


def race(part: str, seconds: float) -> bool | None:
    """The benchmark lists the contenders that it did not reach."""
    if seconds < _LEAST_SECONDS:
        return None
    options = ["--minutes", str(seconds / 60), "--only", *CONTENDERS]
    options += ["--warm-up", "5", "--steps", "20"] if part == "speed-8b" else []
    return not subprocess.run([sys.executable, "-m", "benchmarks.steps", *TIMINGS[part], *options]).returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--minutes", type=float, default=math.inf, help="for all parts together")
    parser.add_argument("--on-cpu", action="store_true", help="tries the checks themselves, without a GPU")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}. There are: {', '.join(PARTS)}")
    if not (torch.cuda.is_available() or options.on_cpu):
        parser.error("torch finds no GPU")
    os.environ["HF_HUB_OFFLINE"] = "1"

    end = time.monotonic() + 60 * options.minutes
    checks = [(part, name) for part in options.parts for name in CHECKS.get(part, ())]
    checks = [
        (part, name) for part, name in checks if not (options.on_cpu and CHECKS[part][name].case.needs_gpu)
    ]
    deadline = min(end, time.monotonic() + PART_SECONDS)
    with ThreadPoolExecutor(os.cpu_count()) as pool:  # they are small, and mostly wait for the compiler
        started = {" ".join(each): pool.submit(check, *each, deadline) for each in checks}
    outcomes = {name: future.result() for name, future in started.items()}
    for part in (part for part in options.parts if part in TIMINGS):
        outcomes[part] = race(part, min(PART_SECONDS, end - time.monotonic()))
    left_out = dict.fromkeys(part for part in PARTS if part not in options.parts)
    for title, outcome in (("Failed", False), ("Not reached", None)):
        names = [name for name, found in (outcomes | left_out).items() if found is outcome]
        print(f"{title}: {', '.join(names) or 'nothing'}")
    sys.exit(False in outcomes.values())


if __name__ == "__main__":
    main()
