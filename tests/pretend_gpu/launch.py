"""Starts a module on a pretend GPU."""

import json
import os
import pickle
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

from benchmarks.steps.cases import config_in, write_case
from finetune_runtime.models.loader import ModelLoader

CARDS = {"T4": (75, 14.6), "L4": (89, 22), "H100": (90, 79)}
"""Capability, and GiB that can be used."""


def outline_of(case, folder, changes):
    folder.mkdir()
    write_case(case, folder, {"checkpoint": {"everySeconds": 0}} | changes, outline=True)
    with patch.object(ModelLoader, "weights"):  # an outline has none to check
        return config_in(folder)


def on_cards(module, folder, plans):
    """What the module finds for each card's plans."""
    headers = Path(find_spec("triton").origin).with_name("backends") / "nvidia/include"
    driver, source = folder / "libcuda.so.1", Path(__file__).with_name("driver.c")
    options = ["-shared", "-fPIC", f"-I{headers}", "-Wl,-soname,libcuda.so.1"]
    subprocess.run(["gcc", *options, source, "-o", driver], check=True)
    processes = []
    for card, its_plans in plans.items():
        (folder / card).write_bytes(pickle.dumps(its_plans))
        kind = {"NAME": card, "CAPABILITY": CARDS[card][0], "BYTES": int(CARDS[card][1] * 2**30)}
        settings = {"LD_PRELOAD": str(driver)} | {f"PRETEND_{k}": str(v) for k, v in kind.items()}
        command = [
            sys.executable,
            "-m",
            f"tests.pretend_gpu.{module}",
            folder / card,
            folder / f"{card}.json",
        ]
        processes.append(subprocess.Popen(command, env=os.environ | settings))
    assert {process.wait() for process in processes} == {0}
    return {card: json.loads((folder / f"{card}.json").read_text()) for card in plans}
