"""FSDP2, over gloo."""

import pytest

from finetune_runtime.engine.trainer import Trainer
from tests.engine.runs import config_for, model_bytes, on_ranks, train, train_on_rank, weights
from tests.engine.test_training import EXACT, assert_same_model
from tests.samples import merged, write_model

PLAIN = {"training": EXACT | {"learningRate": 0.001}}
SHARDED = merged(PLAIN, {"training": {"sharded": True, "microBatchSize": 3}})


def share_held(group, config):
    executor = Trainer(config, group, print, bool)._executor
    tensors = [*executor.model.parameters(), *(t for t in executor.optimizer.tensors().values() if t.ndim)]
    return sum(tensor.to_local().numel() for tensor in tensors) / sum(tensor.numel() for tensor in tensors)


def test_each_rank_holds_its_share_of_the_weights_and_the_optimizer(workspace, tmp_path):
    shares = on_ranks(2, tmp_path, share_held, config_for(workspace, task="sft", **SHARDED))
    assert shares == pytest.approx([0.5, 0.5], abs=0.01)


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("bert", {"task": "masked-lm"}),
        ("gpt2", {"task": "causal-lm", "training": {"gradientCheckpointing": True}}),
        ("llama", {"task": "sft", "model": {"lora": {}}}),
        ("resnet", {"task": "image-classification"}),
    ],
)
def test_saved_by_three_and_resumed_by_two_then_one_it_is_the_unsharded_model(
    workspace, tmp_path, architecture, changes
):
    write_model(workspace / "exact", architecture, dropout=0.0)
    changes = merged(changes, {"model": {"name": "./exact"}})
    full_tensor, _ = train(config_for(workspace, "unsharded", **merged(PLAIN, changes)))

    for attempt, ranks in enumerate([3, 2], 1):
        on_ranks(
            ranks,
            tmp_path,
            train_on_rank,
            config_for(workspace, attempt=attempt, **merged(SHARDED, changes)),
            4,
        )
    config = config_for(workspace, attempt=3, **merged(PLAIN, changes))
    trained, _ = train(config)

    assert config.execution_record.path == ("plain" if architecture == "resnet" else "unpadded")
    assert config.checkpoint.step == 8
    assert {"model-00000.safetensors", "model-00001.safetensors"} <= set(config.checkpoint.files)
    assert_same_model(weights(workspace), weights(workspace, "unsharded"))
    assert trained.best.metrics == pytest.approx(full_tensor.best.metrics, rel=1e-4)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_sharded_it_resumes_to_the_same_bits(workspace, tmp_path, precision):
    changes = {"training": {"sharded": True, "precision": precision, "epochs": 2}}
    unbroken, _ = on_ranks(2, tmp_path, train_on_rank, config_for(workspace, "unbroken", **changes))
    on_ranks(2, tmp_path, train_on_rank, config_for(workspace, **changes), 11)
    resumed, _ = on_ranks(2, tmp_path, train_on_rank, config_for(workspace, attempt=2, **changes))

    assert resumed.execution.path == "unpadded"
    assert resumed.best.metrics == unbroken.best.metrics
    assert model_bytes(workspace) == model_bytes(workspace, "unbroken")
