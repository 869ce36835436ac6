import json

import pytest
import torch
import transformers

from finetune_runtime.engine.export import weights as exported
from tests.engine.runs import config_for, on_ranks, train, train_on_rank, weights
from tests.samples import merged, write_model


def loss_of_export(workspace):
    """By a job that starts from it, and changes nothing."""
    still = {"maxSteps": 1, "learningRate": 1e-30, "precision": "fp32"}
    changes = {"model": {"name": "./run/model"}, "training": still, "export": {"dtype": "fp32"}}
    return train(config_for(workspace, "scored", task="sft", **changes))[0].best.metrics["loss"]


def stored_dtypes(workspace):
    config = json.loads((workspace / "run/model/config.json").read_text())
    return {config["dtype"]} | {
        str(each.dtype).removeprefix("torch.") for each in weights(workspace).values()
    }


@pytest.mark.parametrize("lora", [None, {}, {"quantize": True}], ids=["full", "lora", "qlora"])
def test_it_has_the_sources_dtype_and_the_score_that_is_reported(workspace, lora):
    write_model(workspace / "llama", "llama", dtype="bfloat16")
    training = {"maxSteps": 6, "precision": "fp32"}
    trained, events = train(config_for(workspace, task="sft", model={"lora": lora}, training=training))

    assert stored_dtypes(workspace) == {trained.dtype} == {"bfloat16"}
    unrounded = [
        point.validation["loss"]
        for e in events
        if e.kind == "metrics"
        for point in e.points
        if point.validation
    ]
    assert trained.best.metrics["loss"] not in unrounded
    assert trained.best.metrics["loss"] == pytest.approx(loss_of_export(workspace), rel=2e-5)


@pytest.mark.parametrize(("asked", "expected"), [("auto", "float32"), ("bf16", "bfloat16")])
def test_what_16_bits_would_round_away_is_kept_unless_they_are_asked_for(workspace, asked, expected):
    model = transformers.AutoModelForCausalLM.from_pretrained(workspace / "llama", dtype=torch.bfloat16)
    with torch.no_grad():  # it shifts all logits alike, and leaves no bits for a small change
        model.lm_head.weight += 64
    model.save_pretrained(workspace / "llama")
    training = {"maxSteps": 20, "precision": "fp32"}
    trained, _ = train(config_for(workspace, task="sft", training=training, export={"dtype": asked}))

    assert stored_dtypes(workspace) == {expected}
    assert trained.best.metrics["loss"] == pytest.approx(loss_of_export(workspace), rel=1e-4)


@pytest.mark.parametrize(("architecture", "lora"), [("gpt2", None), ("llama", {})])
def test_in_many_files_it_is_the_same_model(workspace, monkeypatch, architecture, lora):
    changes = {
        "task": "causal-lm",
        "model": {"name": f"./{architecture}", "lora": lora},
        "training": {"maxSteps": 2},
    }
    train(config_for(workspace, "whole", **changes))
    monkeypatch.setattr(exported, "FILE_BYTES", 1000)
    train(config_for(workspace, **changes))

    assert len(list(workspace.glob("run/model/model-*.safetensors"))) >= 4
    split, whole = (
        transformers.AutoModelForCausalLM.from_pretrained(workspace / run / "model").state_dict()
        for run in ("run", "whole")
    )
    torch.testing.assert_close(split, whole, atol=0, rtol=0)


def test_sharded_the_score_and_the_samples_are_those_of_the_best_step(workspace, tmp_path):
    write_model(workspace / "llama", "llama", dropout=0.0, dtype="bfloat16")
    training = {"maxSteps": 6, "validateEverySteps": 1, "precision": "fp32", "schedule": "constant"}
    changes = {
        "task": "sft",
        "training": training | {"learningRate": 0.3, "warmupRatio": 1},
        "export": {"dtype": "bf16"},
    }
    train(config_for(workspace, "alone", **changes))
    config = config_for(workspace, **merged(changes, {"training": {"sharded": True}}))
    trained, _ = on_ranks(2, tmp_path, train_on_rank, config)

    assert trained.best.step < 6
    assert trained.best.metrics["loss"] == pytest.approx(loss_of_export(workspace), rel=1e-4)
    sharded, alone = (json.loads((workspace / run / "findings.json").read_text()) for run in ("run", "alone"))
    assert sharded["samples"] == alone["samples"] != []
