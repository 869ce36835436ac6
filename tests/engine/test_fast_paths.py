"""Speed must not change the result."""

import threading
from functools import partial

import psutil
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy

from finetune_api.base import now
from finetune_workloads.engine.aligned_head import align_head
from finetune_workloads.engine.cpu_dropout import attention_with_dropout, use_cpu_dropout
from finetune_workloads.engine.graphs import bucket, in_bucket
from finetune_workloads.engine.packing import PACKABLE, enable_packing, with_packing
from finetune_workloads.engine.passes import CONVOLUTIONAL
from finetune_workloads.engine.saving import Saver
from finetune_workloads.runs.checkpoints import Checkpoint, checkpoint_name
from finetune_workloads.tasks.causal_lm import CausalLm
from finetune_workloads.tasks.image_classification import ImageClassification
from finetune_workloads.tasks.language_model import targets_at
from finetune_workloads.tasks.task import on_device
from finetune_workloads.tasks.text_classification import TextClassification
from finetune_workloads.tasks.token_loss import BLOCK_LOGITS, NO_LABEL, token_loss
from tests.engine.runs import model_bytes, plan_for, train
from tests.samples import write_model

PAD, LENGTHS = 1, [19, 3, 11, 2, 7]
SIZE = {
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "intermediate_size": 48,
    "vocab_size": 50,
}
# Windows shorter than the rows, and keys that heads share.
TRAITS = {
    "modernbert": {"local_attention": 4, "cls_token_id": 2, "sep_token_id": 2},
    "gemma3_text": {"sliding_window": 4, "num_key_value_heads": 2, "head_dim": 8},
    "mistral": {"sliding_window": 4, "num_key_value_heads": 2},
} | {name: {"num_key_value_heads": 2, "head_dim": 8} for name in ("llama", "qwen2", "qwen3")}


def model_and_batch(architecture, classifies, dropout=0):
    torch.manual_seed(0)
    settings = (
        SIZE | TRAITS.get(architecture, {}) | {"pad_token_id": PAD, "bos_token_id": 2, "eos_token_id": 2}
    )
    config = transformers.AutoConfig.for_model(
        architecture, initializer_range=0.2, use_cache=False, **settings
    )
    config.update(
        {name: dropout for name in config.to_dict() if "dropout" in name or name.endswith("_pdrop")}
    )
    is_encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    head = "SequenceClassification" if classifies else "MaskedLM" if is_encoder else "CausalLM"
    model = getattr(transformers, f"AutoModelFor{head}").from_config(config).eval()

    present = torch.arange(max(LENGTHS)) < torch.tensor(LENGTHS)[:, None]
    batch = {
        "input_ids": torch.randint(3, 50, present.shape).where(present, PAD),
        "attention_mask": present.long(),
    }
    if classifies:
        return model, batch | {"labels": torch.tensor([0, 1, 1, 0, 1])}
    predicts = present & (torch.rand(present.shape) < 0.5)
    return model, batch | targets_at(predicts.numpy(), torch.randint(3, 50, (int(predicts.sum()),)).numpy())


def loss_and_gradients(model, batch):
    model.zero_grad()
    loss = (CausalLm if "positions" in batch else TextClassification).loss(None, model, batch)
    loss.backward()
    return loss, {name: parameter.grad for name, parameter in model.named_parameters()}


@pytest.mark.parametrize("classifies", [True, False])
@pytest.mark.parametrize("architecture", sorted(PACKABLE))
def test_packed_and_in_a_bucket_a_batch_has_the_same_loss_and_gradients(architecture, classifies):
    model, batch = model_and_batch(architecture, classifies)
    plain = loss_and_gradients(model, batch)
    assert enable_packing(model)
    seen = []
    layers = next(module for module in model.modules() if isinstance(module, torch.nn.ModuleList))
    layers[1].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape[:2]))

    for fast in (
        with_packing(batch, sum(LENGTHS)),
        with_packing(in_bucket(batch, PAD, 64, False), 56),
        batch,
    ):
        torch.testing.assert_close(loss_and_gradients(model, fast), plain, atol=1e-4, rtol=1e-4)
    assert seen == [(1, 42), (1, 56), (5, 19)]


@pytest.mark.parametrize("architecture", sorted(PACKABLE))
def test_attention_with_next_to_no_dropout_is_the_plain_one(architecture):
    model, batch = model_and_batch(architecture, classifies=True, dropout=1e-9)
    longest = {name: tensor[:1] for name, tensor in batch.items()}  # which needs no mask
    plain = [loss_and_gradients(model, each) for each in (batch, longest)]
    enable_packing(model)
    use_cpu_dropout(model.train())

    fast = [loss_and_gradients(model, each) for each in (with_packing(batch, 48), longest)]
    torch.testing.assert_close(fast, plain, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("classifies", [True, False])
@pytest.mark.parametrize("architecture", sorted(PACKABLE))
def test_a_pass_reads_no_value_back_which_a_cuda_graph_could_not(monkeypatch, architecture, classifies):
    """Tensors on the meta device have no values to read."""
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)  # transformers asks
    monkeypatch.setitem(BLOCK_LOGITS, "meta", 100)
    model, batch = model_and_batch(architecture, classifies, dropout=0.1)
    enable_packing(model.train().to("meta"))
    align_head(model)

    loss_and_gradients(model, on_device(with_packing(batch, 48), "meta"))

    assert model.get_input_embeddings().weight.grad.is_meta


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("rows", [0, 1, 7])
def test_the_loss_in_blocks_is_torchs(monkeypatch, rows, dtype):
    monkeypatch.setitem(BLOCK_LOGITS, "cpu", 100)
    torch.manual_seed(0)
    logits = (5 * torch.randn(rows, 33)).to(dtype).requires_grad_()
    labels = torch.randint(33, (rows,))
    labels[3:4] = NO_LABEL
    scale = torch.tensor(1024.0)  # as fp16's, without which its small gradients would vanish

    found, expected = (
        (loss, torch.autograd.grad(loss, logits, scale))
        for loss in (token_loss(logits, labels), cross_entropy(logits.float(), labels, reduction="sum"))
    )
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=torch.finfo(dtype).eps * 2)


@pytest.mark.parametrize("architecture", ["bert", "gpt2", "modernbert", "gemma3_text"])
def test_an_aligned_head_gives_the_same_loss_and_gradients(architecture):
    model, batch = model_and_batch(architecture, classifies=False)
    plain = loss_and_gradients(model, batch)
    align_head(model)

    torch.testing.assert_close(loss_and_gradients(model, batch), plain, atol=1e-4, rtol=1e-4)
    assert model.get_output_embeddings()(torch.ones(2, SIZE["hidden_size"])).stride() == (64, 1)


def test_images_are_decoded_a_step_ahead_to_the_same_model(workspace, monkeypatch):
    job = {"task": "image-classification", "training": {"maxSteps": 9, "validateEverySteps": 9}}
    collate, in_the_loop = ImageClassification.collate, []

    def watched(task, rows, chance):
        if chance.epoch is not None and threading.current_thread() is threading.main_thread():
            in_the_loop.extend(chance.rows)
        return collate(task, rows, chance)

    monkeypatch.setattr(ImageClassification, "collate", watched)
    train(plan := plan_for(workspace, "ahead", **job))
    assert len(in_the_loop) == plan.spec.training.batch_size  # the first step's

    monkeypatch.setattr(ImageClassification, "collates_slowly", False)
    train(plan_for(workspace, "plain", **job))
    assert model_bytes(workspace, "ahead") == model_bytes(workspace, "plain")


def test_saving_starts_no_team_of_threads_beside_trainings(workspace, request):
    def native_threads():
        return psutil.Process().num_threads() - threading.active_count()

    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    saver, parts = Saver(plan_for(workspace), 0, 1), {"model": {"large": torch.ones(10**6)}}
    before = native_threads()

    saver.reserve(parts)
    saver.start(
        Checkpoint(fingerprint="a", name=checkpoint_name(1, 1), step=1, time=now()), parts, lambda: None
    )
    saver.wait()

    assert native_threads() <= before


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_drops_its_share_keeps_the_mean_and_follows_the_seed(rate):
    layer, ones, identity = torch.nn.Dropout(rate), torch.ones(301, 301), torch.eye(301)
    use_cpu_dropout(layer)

    for drop in (
        lambda: layer(ones),
        lambda: 301 * attention_with_dropout(ones, ones, identity, None, rate, 1),
    ):
        torch.manual_seed(0)
        first, second = drop(), drop()
        torch.manual_seed(0)
        assert drop().equal(first)
        assert (first == 0).float().mean() == pytest.approx(rate, abs=0.01)
        assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(rate**2, abs=0.01)
        assert first.mean() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("architecture", CONVOLUTIONAL)
def test_channels_last_gives_the_same_loss_and_gradients(architecture):
    size = {
        "hidden_sizes": [8, 16],
        "depths": [1, 1],
        "num_stages": 2,
        "embedding_size": 8,
        "groups_width": 4,
    }
    config = transformers.AutoConfig.for_model(architecture, **size)
    model = transformers.AutoModelForImageClassification.from_config(config).eval()
    batch = {"pixel_values": torch.randn(2, 3, 32, 32), "labels": torch.tensor([0, 1])}
    fast = batch | {"pixel_values": batch["pixel_values"].contiguous(memory_format=torch.channels_last)}
    torch.testing.assert_close(
        loss_and_gradients(model, fast), loss_and_gradients(model, batch), atol=1e-4, rtol=1e-4
    )


@given(st.integers(1, 10**6), st.integers(2, 5))
def test_a_bucket_holds_its_size_with_little_to_spare(size, bits):
    assert size <= bucket(size, bits) < size * (1 + 2 / 2**bits) + 8
    assert bucket(bucket(size, bits), bits) == bucket(size, bits)


@pytest.mark.parametrize(
    ("architecture", "path"), [("bert", "without padding"), ("convbert", "on the plain path")]
)
def test_the_log_says_which_path_ran(workspace, caplog, architecture, path):
    caplog.set_level("INFO", "finetune_workloads")
    write_model(workspace / "model", architecture)

    trained, _ = train(plan_for(workspace, training={"epochs": 20}))

    assert f", {path}." in caplog.text
    assert trained.best.metrics["loss"] < 1  # chance is 1.1
