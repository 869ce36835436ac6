"""The benchmark's jobs at their real sizes, on the unpadded rung of three pretend GPUs."""

from dataclasses import replace

import pytest

from benchmarks.steps.cases import CASES
from tests.pretend_gpu.launch import CARDS, on_cards, outline_of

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
    folder = tmp_path_factory.mktemp("pretend")
    plans = {name: outline_of(CASES[name], folder / name, {}) for name in {case for _, case in RUNS}}
    spec = plans["bert-cola"].spec
    plain = replace(plans["bert-cola"], spec=spec.replace(training=spec.training.replace(optimize="none")))
    by_card = {card: {name: plans[name] for name in LIMITS[card]} | {PLAIN: plain} for card in CARDS}
    return on_cards("steps", folder, by_card)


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
