import pytest
from hypothesis import given
from hypothesis import strategies as st

from finetune_api.job import parse_job
from finetune_api.reasons import JobError
from tests.samples import manifest


def trials(sweep, **changes):
    return parse_job(manifest(sweep=sweep, **changes)).spec.built_in().trials()


def test_a_grid_gives_each_trial_its_own_values():
    made = trials({"grid": {"training.learningRate": [2e-5, 2e-4], "model.lora.rank": [4, 8]}})

    assert [(spec.learning_rate, spec.model.lora.rank) for _, spec in made] == [
        (2e-5, 4),
        (2e-5, 8),
        (2e-4, 4),
        (2e-4, 8),
    ]
    assert all(spec.sweep is None and spec.training.batch_size == 16 for _, spec in made)


def test_the_sweeps_metric_also_picks_each_trials_checkpoint():
    ((_, spec),) = trials({"grid": {"training.seed": [1]}, "metric": "f1"})
    assert spec.best_by == "f1"


@given(st.integers(0, 2**32 - 1), st.floats(1e-9, 1), st.floats(1.001, 1e6), st.integers(1, 50))
def test_draws_stay_within_their_ranges_and_follow_the_seed(seed, low, times, size):
    sweep = {
        "logUniform": {"training.learningRate": [low, low * times], "training.batchSize": [size, size + 3]},
        "uniform": {"training.warmupRatio": [0, 1]},
        "choice": {"training.schedule": ["linear", "cosine"]},
        "samples": 5,
    }
    made = trials(sweep, training={"seed": seed})

    assert made == trials(sweep, training={"seed": seed})
    assert len(made) == 5
    for _, spec in made:
        assert low <= spec.learning_rate <= low * times
        assert size <= spec.training.batch_size <= size + 3


def test_each_magnitude_is_as_likely_and_both_ends_of_whole_numbers_come_up():
    sweep = {"logUniform": {"training.learningRate": [1e-6, 1e-2]}, "uniform": {"training.epochs": [1, 3]}}
    made = [spec for _, spec in trials(sweep | {"samples": 400})]

    assert 160 < sum(spec.learning_rate < 1e-4 for spec in made) < 240
    assert {spec.training.epochs for spec in made} == {1, 2, 3}


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({}, "names no setting"),
        (
            {"grid": {"training.seed": [*range(30)], "training.epochs": [*range(1, 31)]}},
            "900 trials, and the limit",
        ),
        ({"grid": {"training.seed": [1]}, "choice": {"training.seed": [1]}, "samples": 1}, "twice"),
        ({"choice": {"training.seed": [1]}}, "samples goes with"),
        ({"grid": {"training.seed": [1]}, "samples": 2}, "samples goes with"),
        ({"logUniform": {"training.weightDecay": [0, 1]}, "samples": 1}, "start above 0"),
        ({"uniform": {"training.weightDecay": [1, 0.5]}, "samples": 1}, "must rise"),
        ({"grid": {"training.epochs": [1], "training.maxSteps": [5]}}, "set epochs or maxSteps, not both"),
    ],
)
def test_a_sweep_that_cannot_run_is_refused_before_any_trial(sweep, message):
    with pytest.raises(JobError, match=message):
        trials(sweep)
