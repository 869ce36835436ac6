"""The quicker of large_models' jobs. One is recomputed, one sharded, and one on the plain path."""

import pytest

from tests.pretend_gpu.large_models import JOBS, measure
from tests.pretend_gpu.launch import CARDS

NAMES = ["8B LoRA", "OLMo 2 1B LoRA", "8B in full"]


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    return measure(NAMES, tmp_path_factory.mktemp("pretend"))


@pytest.mark.parametrize("name", NAMES)
def test_it_fits_with_a_tenth_to_spare_and_as_estimated(measured, name):
    found = measured[name]

    assert not found["ranOut"]
    assert found["peakGiB"] <= 0.9 * CARDS[JOBS[name][0]][1]
    assert found["estimateGiB"] == pytest.approx(found["peakGiB"], rel=0.1)
