"""What a job does when a GPU runs out of memory. tests/pretend_gpu has the estimates."""

import pytest
import torch

from finetune_api.reasons import JobError, Reason
from finetune_api.status import MemorySettings
from finetune_runtime.engine.memory import budget
from finetune_runtime.engine.memory.budget import MemoryBudget
from finetune_runtime.engine.memory.cards import Card
from finetune_runtime.engine.model import recomputable_layers
from finetune_runtime.tasks.common import classifier
from tests.engine.runs import ALONE, config_for, on_ranks, train, weights
from tests.engine.test_training import EXACT, assert_same_model
from tests.samples import write_model


@pytest.fixture
def estimated(monkeypatch):
    monkeypatch.setattr(budget, "ESTIMATED_DEVICES", {"cpu"})
    monkeypatch.setattr(Card, "of", lambda _: Card("roomy", 2**36))


@pytest.mark.usefixtures("estimated")
def test_a_wrong_estimate_is_put_right_before_the_first_step_and_remembered(workspace, monkeypatch):
    write_model(workspace / "model", "llama", dropout=0.0)
    training = EXACT | {"optimize": "none", "maxLength": 13}
    train(config_for(workspace, "roomy", training=training))
    logits_of, events_at_failure = classifier.logits_of, []

    def limited(model, batch):
        recomputes = all(layer.gradient_checkpointing for layer in recomputable_layers(model))
        if torch.is_grad_enabled() and model.training and (batch["input_ids"].numel() > 40 or not recomputes):
            events_at_failure.append(len(list(workspace.glob("run/checkpoints/*"))))
            raise torch.OutOfMemoryError
        return logits_of(model, batch)

    monkeypatch.setattr(classifier, "logits_of", limited)
    config = config_for(workspace, training=training, checkpoint={"everySteps": 1})
    trained, _ = train(config)

    assert set(events_at_failure) == {0}
    assert trained.execution.memory == MemorySettings(recomputed_layers=2, max_tokens=13)
    assert MemoryBudget(config, ALONE, 13).settings == trained.execution.memory
    assert_same_model(weights(workspace), weights(workspace, "roomy"))


@pytest.mark.usefixtures("estimated")
def test_what_the_job_sets_is_kept(workspace):
    memory = MemoryBudget(config_for(workspace, training={"gradientCheckpointing": False}), ALONE, 13)
    memory.limit_to(12)
    with pytest.raises(JobError) as failure:  # noqa: PT012
        while True:
            memory.economize()
    assert (failure.value.reason, memory.settings.recomputed_layers) == (Reason.OUT_OF_GPU_MEMORY, 0)


def attempt_that_fits_only_sharded_in_fours(group, config):
    logits_of = classifier.logits_of

    def limited(model, batch):
        if not hasattr(model, "reshard") or len(batch["labels"]) > 4:
            raise torch.OutOfMemoryError
        return logits_of(model, batch)

    classifier.logits_of = limited
    try:
        return train(config, group=group)[0].execution.memory.sharded
    except JobError as error:
        return error.reason


def test_a_job_that_does_not_fit_starts_again_sharded_and_then_with_less(workspace, tmp_path):
    write_model(workspace / "model", dropout=0.0)
    training = EXACT | {"optimize": "none"}
    train(config_for(workspace, "roomy", training=training))

    ends = []
    while True not in ends:
        config = config_for(workspace, attempt=len(ends) + 1, training=training)
        ends.append(on_ranks(2, tmp_path, attempt_that_fits_only_sharded_in_fours, config)[0])
        assert ends[-1] in (True, Reason.PATH_FAILED)

    assert len(ends) == 3
    assert_same_model(weights(workspace), weights(workspace, "roomy"))
