"""A task whose rows depend on each other owns the step. How a batch is divided must not change its model."""

import pytest
import torch

from finetune_runtime import tasks
from finetune_runtime.tasks.base import logits_of
from finetune_runtime.tasks.text_classification import TextClassification
from tests.engine.runs import ALONE, config_for, history_in, limited_to, on_ranks, train, weights
from tests.engine.test_training import EXACT, assert_same_model
from tests.samples import write_model


def contrastive_losses(rows):
    """Each row's logits should be nearer to those of its own class than to all others in the batch."""
    vectors, classes = rows[:, :-1], rows[:, -1]
    return -((vectors @ vectors.T).log_softmax(-1) * (classes[:, None] == classes)).mean(-1)


class InOnePass(TextClassification):
    embed = staticmethod(logits_of)

    def rows_of(self, model, batch):
        inputs = {name: batch[name] for name in batch if name not in ("slope", "loss")}
        return torch.cat([self.embed(model, inputs), batch["labels"][:, None]], 1)

    def loss(self, model, batch):
        return contrastive_losses(self.rows_of(model, batch)).sum()


class InTwoPasses(InOnePass):
    def training_step(self, step):
        rows = step.gather(self.rows_of).requires_grad_()
        losses = contrastive_losses(rows)
        step.backward(slope=torch.autograd.grad(losses.sum(), rows)[0], loss=losses.detach())

    def loss(self, model, batch):
        if "slope" not in batch:
            return super().loss(model, batch)
        surrogate = (self.rows_of(model, batch) * batch["slope"]).sum()
        return surrogate - surrogate.detach() + batch["loss"].sum()


class ShortOfMemory(InTwoPasses):
    embed = staticmethod(limited_to(3, logits_of))


def losses_with(group, config, kinds):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tasks, "task_class", lambda _: kinds[group.rank])
        return [point.loss for point in history_in(train(config, group=group)[1]) if point.loss is not None]


@pytest.mark.parametrize(
    ("training", "kinds"),
    [
        ({"microBatchSize": 3}, [InTwoPasses]),
        ({}, [InTwoPasses, ShortOfMemory]),
        ({"sharded": True, "microBatchSize": 5}, [InTwoPasses] * 3),
    ],
    ids=["micro-batches", "one rank runs out of memory", "sharded"],
)
def test_the_objective_is_that_of_the_whole_batch(workspace, tmp_path, training, kinds):
    write_model(workspace / "model", dropout=0.0)
    exact = EXACT | {"learningRate": 0.001, "maxSteps": 4, "validateEverySteps": 4}
    expected = losses_with(ALONE, config_for(workspace, "whole", training=exact), [InOnePass])

    found = on_ranks(
        len(kinds), tmp_path, losses_with, config_for(workspace, training=exact | training), kinds
    )

    assert found[0] == pytest.approx(expected, rel=1e-4)
    assert_same_model(weights(workspace), weights(workspace, "whole"))


def test_both_passes_draw_the_same_dropout(workspace):
    exact = EXACT | {"maxSteps": 4, "validateEverySteps": 4}
    for run, kind in (("one", InOnePass), ("two", InTwoPasses)):
        losses_with(ALONE, config_for(workspace, run, training=exact), [kind])
    assert_same_model(weights(workspace, "two"), weights(workspace, "one"))
