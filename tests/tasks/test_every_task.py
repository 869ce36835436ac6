"""What the engine promises whatever the task, with all weights trained and with adapters."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import peft
import pytest
import torch
import transformers
from PIL import Image

from finetune_api.tasks import TASKS
from finetune_runtime.engine.trainer import Trainer
from tests.engine.runs import (
    ALONE,
    config_for,
    history_in,
    model_bytes,
    on_ranks,
    train,
    train_on_rank,
    train_until_killed,
    weights,
)
from tests.engine.test_training import EXACT, assert_same_model
from tests.samples import merged, write_model

LORA = {"rank": 4, "dropout": 0.1}
VARIANTS = {
    **{task: {"task": task} for task in TASKS},
    **{f"{task} lora": {"task": task, "model": {"lora": LORA}} for task in TASKS},
    "distilbert lora": {"model": {"name": "./distilbert", "lora": LORA}},
    "pretrained head lora": {"task": "masked-lm", "model": {"name": "./distilbert", "lora": LORA}},
    "decoder classifier lora": {"model": {"name": "./llama", "lora": LORA}},
    "decoder regression lora": {"task": "text-regression", "model": {"name": "./llama", "lora": LORA}},
    "vit lora": {"task": "image-classification", "model": {"name": "./vit", "lora": LORA}},
    "bf16 weights lora": {
        "task": "sft",
        "model": {"name": "./small-llama", "lora": LORA},
        "export": {"dtype": "fp32"},
    },
    "sft qlora": {"task": "sft", "model": {"lora": LORA | {"quantize": True}}},
    "gpt2 qlora": {"task": "causal-lm", "model": {"lora": LORA | {"quantize": True}}},
    "classifier qlora": {"model": {"name": "./distilbert", "lora": LORA | {"quantize": True}}},
    "from scratch": {"task": "causal-lm", "model": {"fromScratch": True, "tokenizer": "./llama"}},
}
# Validated at the end alone, so that the model in memory is the one exported.
SHORT = {
    "training": {"precision": "fp32", "maxSteps": 12, "validateEverySteps": 12},
    "checkpoint": {"everySteps": 4},
}
TEXT = "my old apple is here"


@pytest.fixture(scope="module")
def home(samples, tmp_path_factory):
    home = shutil.copytree(samples, tmp_path_factory.mktemp("tasks") / "workspace")
    for architecture in ("distilbert", "vit"):
        write_model(home / architecture, architecture)
    write_model(home / "small-llama", "llama", dtype="bfloat16")
    return home


@pytest.fixture(scope="module")
def trained(home):
    """For each variant: an example, and the logits that the model in memory gives for it."""
    found = {}
    for name, changes in VARIANTS.items():
        trainer = Trainer(
            config_for(home, name, **merged(SHORT, changes)), ALONE, lambda _: None, lambda: False
        )
        trainer.run()
        task, model = trainer._executor.task, trainer._executor.model
        task.finish_model(model)
        if task.spec.task_info.pipeline == "image-classification":
            example = str(home / "dev-images/red/0.png")
            inputs = task.processor(Image.open(example), return_tensors="pt")
        else:
            example = f"{TEXT} [MASK]" if task.spec.task_info.pipeline == "fill-mask" else TEXT
            inputs = task.processor(example, return_tensors="pt")
        with torch.no_grad():
            found[name] = task, example, inputs, model.eval()(**inputs).logits
    return found


@pytest.fixture(scope="module")
def reloaded(home, trained):
    requests = {
        name: [f"{home}/{name}/model", task.spec.task_info.pipeline, example, task.labels]
        for name, (task, example, *_) in trained.items()
    }
    program = Path(__file__).with_name("load_exports.py")
    done = subprocess.run(
        [sys.executable, program], input=json.dumps(requests), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", VARIANTS)
def test_the_export_gives_the_trained_outputs_in_a_new_process(trained, reloaded, name):
    torch.testing.assert_close(torch.tensor(reloaded[name]), trained[name][-1], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", [name for name in VARIANTS if name.endswith(" lora")])
def test_the_adapter_alone_gives_them_too(home, trained, name):
    task, _, inputs, logits = trained[name]
    base = json.loads((home / name / "adapter/adapter_config.json").read_text())["base_model_name_or_path"]
    classes = (
        {"num_labels": len(task.labels) or 1, "ignore_mismatched_sizes": True}
        if task.trains_whole_head
        else {}
    )
    model = getattr(transformers, task.auto_class).from_pretrained(base, dtype="float32", **classes)
    with torch.no_grad():
        adapted = peft.PeftModel.from_pretrained(model, home / name / "adapter").eval()
        torch.testing.assert_close(adapted(**inputs).logits, logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["causal-lm", "sft lora"])
def test_the_samples_are_what_the_export_writes_for_each_prompt_alone(home, trained, name):
    task, samples = trained[name][0], json.loads((home / name / "findings.json").read_text())["samples"]
    model, tokenizer = (
        transformers.AutoModelForCausalLM.from_pretrained(home / name / "model"),
        task.processor,
    )

    assert len(samples) == 3
    for sample in samples:
        given = tokenizer(sample["prompt"], add_special_tokens=False, return_tensors="pt")["input_ids"]
        (whole,) = model.generate(given, max_new_tokens=min(64, task.max_length // 2), do_sample=False)
        is_cut = whole[-1] not in torch.tensor(model.generation_config.eos_token_id)
        assert sample["generated"] == tokenizer.decode(whole[given.shape[1] :]) + "…" * bool(is_cut)


@pytest.mark.parametrize("name", VARIANTS)
def test_killed_it_resumes_to_the_same_bits(home, trained, name):
    changes, run = merged(SHORT, VARIANTS[name]), f"{name} killed"
    train_until_killed(config_for(home, run, **changes), step=8)
    config = config_for(home, run, attempt=2, **changes)
    train(config)

    assert config.checkpoint.step == 8
    assert model_bytes(home, run) == model_bytes(home, name)


@pytest.mark.parametrize("name", [*TASKS, "sft lora", "sft qlora", "image-classification lora"])
def test_it_learns_in_mixed_precision(home, name):
    steps = 96 if name == "multi-label-classification" else 24  # at first it learns only each label's share
    changes = merged(
        {"training": {"precision": "bf16", "maxSteps": steps, "validateEverySteps": 6}}, VARIANTS[name]
    )
    _, events = train(config_for(home, f"{name} bf16", **changes))

    losses = [point.validation["loss"] for point in history_in(events) if point.validation]
    assert losses[-1] < 0.97 * losses[0]


@pytest.mark.parametrize(
    ("task", "folder", "architecture"),
    [
        ("causal-lm", "gpt2", "gpt2"),
        ("masked-lm", "model", "bert"),
        ("sft", "llama", "llama"),
        ("text-regression", "model", "bert"),
        ("multi-label-classification", "model", "bert"),
        ("image-classification", "resnet", "resnet"),
    ],
)
def test_accumulation_workers_and_recomputation_give_the_same_model(
    workspace, tmp_path, task, folder, architecture
):
    write_model(workspace / folder, architecture, dropout=0.0)
    exact = EXACT | {"learningRate": 0.001}
    whole, _ = train(config_for(workspace, "whole", task=task, training=exact | {"microBatchSize": 16}))
    frugal = exact | {"microBatchSize": 1, "gradientCheckpointing": architecture != "resnet"}
    train(config_for(workspace, "single-rows", task=task, training=frugal))
    config = config_for(workspace, "shared", task=task, training=exact)
    shared = on_ranks(3, tmp_path, train_on_rank, config)

    def as_trained(run):
        """An exported regression head is in the labels' units."""
        scale = (config.encoded.dataset.statistics or {}).get("deviation", 1)
        return {n: w / scale if n.startswith("classifier") else w for n, w in weights(workspace, run).items()}

    assert_same_model(as_trained("single-rows"), as_trained("whole"))
    assert_same_model(as_trained("shared"), as_trained("whole"))
    assert shared[0].best.metrics == pytest.approx(whole.best.metrics, rel=1e-4)


def test_without_merging_the_model_folder_is_the_adapter_and_checkpoints_are_small(workspace):
    train(config_for(workspace, task="sft", model={"lora": {"merge": False, "targetModules": ["q_proj"]}}))

    assert not (workspace / "run/model/model.safetensors").exists()
    assert transformers.pipeline("text-generation", model=str(workspace / "run/model"))("a", max_new_tokens=2)
    saved = transformers.modeling_utils.load_state_dict(str(max(workspace.glob("run/checkpoints/*/model-*"))))
    assert len(saved) == 4
    assert all(".q_proj.lora_" in name for name in saved)
