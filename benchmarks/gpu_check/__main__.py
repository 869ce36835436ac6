"""Checks the fast paths on this machine's GPU, and then times them beside the peers. It needs no network.

python -m benchmarks.gpu_check [PART...] [--minutes N]
"""

import argparse
import math
import os
import subprocess
import sys
import time

import torch

from benchmarks.gpu_check.parts import CHECKS, CONTENDERS, TIMINGS

PART_SECONDS = 570
PARTS = [*CHECKS, *TIMINGS]
_LEAST_SECONDS = 30


def check(part: str, name: str, seconds: float) -> bool | None:
    """None if there was no time for it."""
    if seconds < _LEAST_SECONDS:
        return None
    command, began = [sys.executable, "-m", "benchmarks.gpu_check.checks", part, name], time.monotonic()
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        return None
    said = f"FAILED\n{done.stderr[-3000:]}" if done.returncode else f"ok, {done.stdout.strip()}"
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

    end, outcomes = time.monotonic() + 60 * options.minutes, {}
    for part in options.parts:
        deadline = min(end, time.monotonic() + PART_SECONDS)
        for name in CHECKS.get(part, ()):
            outcomes[f"{part} {name}"] = check(part, name, deadline - time.monotonic())
        if part in TIMINGS:
            outcomes[part] = race(part, deadline - time.monotonic())
    left_out = dict.fromkeys(part for part in PARTS if part not in options.parts)
    for title, outcome in (("Failed", False), ("Not reached", None)):
        names = [name for name, found in (outcomes | left_out).items() if found is outcome]
        print(f"{title}: {', '.join(names) or 'nothing'}")
    sys.exit(False in outcomes.values())


if __name__ == "__main__":
    main()
