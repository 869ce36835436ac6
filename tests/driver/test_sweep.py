import pytest

from finetune_api.spec.sweep import Asha
from finetune_runtime.driver.sweep.pruner import AshaPruner
from tests.driver.attempts import Attempt, attempt_at, result_in
from tests.engine.runs import model_bytes
from tests.hooks import CRASH, hold, sabotage

TWO = {"grid": {"training.weightDecay": [0, 0.1]}}


@pytest.mark.parametrize(
    ("settings", "asked", "answers"),
    [
        (None, [(1, 5), (1, 0)], [True, True]),
        (Asha(), [(1, 5), (1, 4), (1, 4.7), (1, 5)], [True, False, True, True]),
        (Asha(), [(2, 5), (2, 0), (3, 5), (3, 0), (9, 1), (9, 0)], [True, True, True, False, True, False]),
        (
            Asha(first_validation=2, reduction_factor=2),
            [(1, 5), (1, 0), (4, 1), (4, 0)],
            [True] * 3 + [False],
        ),
    ],
)
def test_asha_compares_trials_at_its_milestones_alone(settings, asked, answers):
    pruner = AshaPruner(settings)
    assert [pruner.should_continue(*question) for question in asked] == answers


def test_trials_at_once_all_save_when_told_to_stop_and_another_job_goes_on_to_the_same_end(workspace):
    job = {"training": {"maxSteps": 12}, "processes": 2, "sweep": TWO}
    attempt_at(workspace, "unbroken", **job)
    with Attempt(workspace, hook=hold(5), **job) as attempt:
        attempt.until_step(10)
        assert attempt.reports[-1].trials.running == 2
        assert attempt.stop().reason == "Stopped"

    attempt_at(workspace, "onward", resumeFrom="run", **job)

    assert result_in(workspace, "onward").resumed_from_step == 12
    assert result_in(workspace, "onward").trials == result_in(workspace, "unbroken").trials
    assert model_bytes(workspace, "onward") == model_bytes(workspace, "unbroken")


def test_an_error_is_minimized(workspace):
    sweep = {"grid": {"training.learningRate": [1e-7, 5e-3, 1e-7]}, "metric": "mae"}
    attempt_at(workspace, task="text-regression", training={"epochs": 15}, sweep=sweep)
    assert result_in(workspace).best_trial == 2


def test_when_every_trial_fails_the_job_has_their_error(workspace):
    end = attempt_at(workspace, sweep={"grid": {"training.learningRate": [1e30, 1e31]}})
    assert end.message.startswith("All 2 trials failed. The first: The loss or the weights stopped")
    assert "Failed" in (workspace / "run/report.html").read_text()


def test_a_trial_that_keeps_dying_fails_alone(workspace):
    dies = sabotage(CRASH, "last and path._task.spec.training.weight_decay == 0")
    attempt_at(workspace, hook=dies, training={"maxSteps": 3}, sweep=TWO | {"retries": 0})
    assert [trial.state for trial in result_in(workspace).trials] == ["failed", "completed"]
