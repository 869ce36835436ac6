"""The benchmark's jobs at their real sizes, on the unpadded rung of three pretend GPUs."""

import json
import os
import pickle
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import pytest

from benchmarks.steps.cases import CASES, config_in, write_case
from finetune_runtime.models.loader import ModelLoader

CARDS = {"T4": (75, 14.6), "L4": (89, 22), "H100": (90, 79)}
"""Capability, and GiB that can be used."""
LIMITS = {
    "T4": {
        "bert-cola": (970, 6.2, 2.2),
        "distilbert-imdb": (520, 12.9, 2.4),
        "gpt2-wikitext": (920, 18.2, 3.3),
        "lora-gsm8k": (4930, 38.6, 4.4),
        "resnet-jpeg": (1330, 11.6, 1.2),
    },
    "L4": {
        "bert-cola": (760, 5.8, 2.1),
        "bert-masked": (800, 17.3, 3.3),
        "modernbert-news": (1770, 14.5, 3.2),
        "lora-gsm8k": (4160, 31.9, 3.5),
    },
    "H100": {
        "bert-cola": (760, 5.8, 2.1),
        "distilbert-imdb": (410, 11.4, 2.1),
        "gpt2-wikitext": (910, 18.7, 3.5),
        "lora-gsm8k": (4160, 31.9, 3.5),
        "lora-8b": (5540, 300.6, 32.0),
    },
}
"""Operations, GB moved and peak GiB in a step: about 5% above what it takes."""
RUNS = [(card, case) for card, cases in LIMITS.items() for case in cases]
PLAIN = "plain bert-cola"


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    folder, plans = tmp_path_factory.mktemp("pretend"), {}
    for name in {case for _, case in RUNS}:
        (folder / name).mkdir()
        write_case(CASES[name], folder / name, {"checkpoint": {"everySeconds": 0}}, outline=True)
        with patch.object(ModelLoader, "weights"):  # an outline has none to check
            plans[name] = config_in(folder / name)
    spec = plans["bert-cola"].spec
    plain = replace(plans["bert-cola"], spec=spec.replace(training=spec.training.replace(optimize="none")))

    headers = Path(find_spec("triton").origin).with_name("backends") / "nvidia/include"
    driver, source = folder / "libcuda.so.1", Path(__file__).with_name("driver.c")
    options = ["-shared", "-fPIC", f"-I{headers}", "-Wl,-soname,libcuda.so.1"]
    subprocess.run(["gcc", *options, source, "-o", driver], check=True)
    processes = {}
    for card, (capability, memory) in CARDS.items():
        (folder / card).write_bytes(
            pickle.dumps({name: plans[name] for name in LIMITS[card]} | {PLAIN: plain})
        )
        kind = {"NAME": card, "CAPABILITY": capability, "BYTES": int(memory * 2**30)}
        processes[card] = subprocess.Popen(
            [sys.executable, "-m", "tests.pretend_gpu.steps", folder / card, folder / f"{card}.json"],
            env=os.environ | {"LD_PRELOAD": str(driver)} | {f"PRETEND_{k}": str(v) for k, v in kind.items()},
        )
    assert [process.wait() for process in processes.values()] == [0, 0, 0]
    return {card: json.loads((folder / f"{card}.json").read_text()) for card in CARDS}


@pytest.mark.parametrize(("card", "case"), RUNS)
def test_a_step_keeps_to_its_limits(measured, card, case):
    step = measured[card][case]

    assert step["unpadded"], step["reason"]
    assert step["syncs"] == {}
    if CASES[case].task != "image-classification":
        kernel = "_scaled_dot_product_efficient_attention" if card == "T4" else "_flash_attention"
        assert step["attention"]
        assert all(name.startswith(kernel) for name in step["attention"])  # never all scores, nor cuDNN
        assert step["padding"] <= 0.06
        assert step["shapes"] <= 40
    found = step["operations"], step["gigabytes"], step["peakGiB"]
    assert all(figure <= limit for figure, limit in zip(found, LIMITS[card][case], strict=True)), found


@pytest.mark.parametrize("card", CARDS)
def test_the_counts_show_what_the_plain_path_wastes(measured, card):
    plain, unpadded = measured[card][PLAIN], measured[card]["bert-cola"]

    assert [line.partition(":")[0] for line in plain["syncs"]] == ["masking_utils.py"]
    assert plain["padding"] > 0.4
    assert plain["operations"] > unpadded["operations"]
    assert plain["gigabytes"] > unpadded["gigabytes"]
    assert not any("cudnn" in name for name in plain["attention"])


def test_each_card_gets_its_arithmetic_and_its_rungs(measured):
    assert {
        card: (found["bert-cola"]["dtype"], found["open rungs"][-1]) for card, found in measured.items()
    } == {
        "T4": ("torch.float16", "graphs"),
        "L4": ("torch.bfloat16", "compiled"),
        "H100": ("torch.bfloat16", "compiled"),
    }
