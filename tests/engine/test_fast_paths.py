"""Speed must not change the result."""

import threading
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import psutil
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy

from finetune_api.base import now
from finetune_api.spec import Lora
from finetune_runtime.engine import dataloader
from finetune_runtime.engine.checkpointer import Checkpointer
from finetune_runtime.engine.grad_sync import ReplicatedGradients
from finetune_runtime.engine.model import set_training, trainable
from finetune_runtime.engine.paths import compiled
from finetune_runtime.engine.paths.attention import attend
from finetune_runtime.engine.paths.cpu_dropout import CpuDropout
from finetune_runtime.engine.paths.layout import Layout
from finetune_runtime.engine.paths.plain import PlainPath
from finetune_runtime.engine.paths.unpadded import IMAGE_MODELS, UnpaddedPath
from finetune_runtime.engine.paths.unpadding import UNPADDABLE, Unpadder, bucket, layers_of
from finetune_runtime.engine.paths.working_copy import WorkingCopy
from finetune_runtime.models.loader import Loaded
from finetune_runtime.models.lora import add_adapters
from finetune_runtime.run_folder.checkpoints import Checkpoint, checkpoint_name
from finetune_runtime.tasks.causal_lm import CausalLm
from finetune_runtime.tasks.common.chunked_head import CHUNK_LOGITS, ChunkedHead
from finetune_runtime.tasks.common.cross_entropy import BLOCK_LOGITS, NO_LABEL, token_loss
from finetune_runtime.tasks.common.language_model import targets_at
from finetune_runtime.tasks.image_classification import ImageClassification
from finetune_runtime.tasks.text_classification import TextClassification
from tests.engine.runs import ALONE, config_for, model_bytes, train
from tests.engine.stand_ins import flash_attention_on_cpu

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
    "gemma3_text": {
        "sliding_window": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "final_logit_softcapping": 2.0,
    },
    "mistral": {"sliding_window": 4, "num_key_value_heads": 2},
} | {name: {"num_key_value_heads": 2, "head_dim": 8} for name in ("llama", "qwen2", "qwen3")}


CLOSE = {"atol": 1e-4, "rtol": 1e-4}
AS_ON = {
    "a CPU": {"varlen": False, "few_shapes": False},
    "a T4": {"varlen": False, "few_shapes": True},
    "an H100": {"varlen": True, "few_shapes": True},
}


@pytest.fixture(autouse=True)
def flash_attention():
    with flash_attention_on_cpu():
        yield


def text_model(architecture, classifies, dropout=0):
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
    return getattr(transformers, f"AutoModelFor{head}").from_config(config)


def text_batch(classifies, lengths=LENGTHS):
    present = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    batch = {
        "input_ids": torch.randint(3, 50, present.shape).where(present, PAD),
        "attention_mask": present.long(),
    }
    if classifies:
        return batch | {"labels": torch.arange(len(lengths)) % 2}
    predicts = present & (torch.rand(present.shape) < 0.5)
    return batch | targets_at(predicts.numpy(), torch.randint(3, 50, (int(predicts.sum()),)).numpy())


def with_adapters(model):
    add_adapters(Loaded(model, set()), Lora(rank=4), None, trains_head=False)
    for weight in trainable(model).values():
        torch.nn.init.normal_(weight, std=0.2)
    return model


class Paths:
    """A model's plain path and a fast one, laid out as on some device."""

    def __init__(self, model, classifies, device="a CPU", kind=UnpaddedPath):
        tokenizer = SimpleNamespace(pad_token_id=PAD)
        task = (TextClassification if classifies else CausalLm)(None, tokenizer, 64, [])
        self._gradients = ReplicatedGradients(list(trainable(model).values()), ALONE, torch.ones(()))
        set_training(model)
        self.plain = PlainPath(model, task, self._gradients, torch.float32)
        self.fast = kind(WorkingCopy(model, self._gradients, torch.float32), task, 40)
        self.fast._unpadder = self.fast._unpadder and replace(self.fast._unpadder, **AS_ON[device])

    def outcome(self, path, *batches):
        self._gradients.buffer.fill_(1)  # which the first micro-batch must replace
        for number, batch in enumerate(batches):
            path.backward(path.lay_out(batch | {"weight": torch.tensor(0.5)}), number == 0, False)
        return [self._gradients.loss.clone(), *(view.clone() for view in self._gradients.views.values())]

    def assert_same(self, *batches):
        found, expected = (self.outcome(path, *batches) for path in (self.fast, self.plain))
        torch.testing.assert_close(found, expected, **CLOSE)


@pytest.mark.parametrize("device", AS_ON)
@pytest.mark.parametrize("classifies", [True, False])
@pytest.mark.parametrize("architecture", sorted(UNPADDABLE))
def test_unpadded_a_batch_has_the_same_loss_and_gradients(architecture, classifies, device):
    paths, seen = Paths(text_model(architecture, classifies), classifies, device), []
    layers_of(paths.fast.model)[1].register_forward_pre_hook(
        lambda _, inputs: seen.append(inputs[0].shape[:2])
    )

    paths.assert_same(*(text_batch(classifies, lengths) for lengths in (LENGTHS, [13], [16, 16], [16, 15])))

    assert seen[0] == (1, 48)


@pytest.mark.parametrize("architecture", ["bert", "gpt2", "llama", "modernbert"])
def test_adapters_and_recomputed_layers_have_the_same_loss_and_gradients(architecture):
    model = with_adapters(text_model(architecture, classifies=False))
    model.gradient_checkpointing_enable({"use_reentrant": False})
    Paths(model, False, "an H100").assert_same(text_batch(False))


@pytest.mark.parametrize("architecture", sorted(UNPADDABLE))
def test_attention_with_next_to_no_dropout_is_the_plain_one(architecture):
    paths = Paths(text_model(architecture, classifies=True, dropout=1e-9), classifies=True)
    paths.assert_same(text_batch(True), text_batch(True, [19]))


@given(st.lists(st.integers(1, 300), min_size=1, max_size=40), st.integers(0, 200))
def test_offsets_cover_every_packed_token_with_rows_that_the_kernel_takes(lengths, spare):
    longest = max(lengths) + spare
    batch = Unpadder(PAD, longest, varlen=True, few_shapes=True).lay_out(text_batch(False, lengths))

    sizes = batch["offsets"].diff().tolist()
    assert sizes[: len(lengths)] == lengths
    assert 0 <= min(sizes) <= max(sizes) <= longest
    assert sum(sizes) == len(batch["kept"].unique()) == len(batch["kept"])
    assert batch["attention_mask"].flatten()[batch["kept"][: sum(lengths)]].all()


KINDS_OF_LAYER = {"modernbert": 2, "gemma3_text": 1}


@pytest.mark.parametrize("architecture", sorted(UNPADDABLE))
def test_one_compiled_graph_serves_each_kind_of_layer_at_every_size(monkeypatch, architecture):
    graphs, runs = [], []

    def backend(graph, _):
        graphs.append(graph)
        return lambda *inputs: (runs.append(1), graph(*inputs))[1]

    monkeypatch.setattr(compiled, "compiled", partial(torch.compile, fullgraph=True, backend=backend))
    model = text_model(architecture, classifies=False)
    is_decoder = type(model.config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING
    paths = Paths(with_adapters(model) if is_decoder else model, False, "an H100", compiled.CompiledPath)

    # The first has as many tokens as the layers are wide.
    for lengths in ([20, 12], LENGTHS, [40], [5] * 30, [3, 2]):
        paths.assert_same(text_batch(False, lengths))

    assert len(graphs) == KINDS_OF_LAYER.get(architecture, 1) + 1  # and one for the loss
    assert len(runs) == 5 * (SIZE["num_hidden_layers"] + 1)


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


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("rows", "words", "cap"), [(0, 33, None), (1, 32, None), (23, 33, None), (23, 33, 3)]
)
def test_the_head_in_chunks_is_torchs(monkeypatch, rows, words, cap, dtype):
    monkeypatch.setitem(CHUNK_LOGITS, "cpu", 500)
    monkeypatch.setitem(BLOCK_LOGITS, "cpu", 200)
    torch.manual_seed(0)
    head, hidden = torch.nn.Linear(16, words), (3 * torch.randn(rows, 16)).requires_grad_()
    labels = torch.randint(words, (rows,))
    labels[3:5] = NO_LABEL
    logits = cap * (head(hidden) / cap).tanh() if cap else head(hidden)
    losses = (
        ChunkedHead(head, None, dtype, cap).loss(hidden, labels),
        cross_entropy(logits, labels, reduction="sum"),
    )

    found, expected = (
        (loss, *torch.autograd.grad(loss, [hidden, *head.parameters()], torch.tensor(8.0))) for loss in losses
    )
    for one, other in zip(found, expected, strict=True):
        assert (one - other).norm() <= 4 * torch.finfo(dtype).eps * other.norm()


def test_images_decoded_by_other_processes_give_the_same_model(workspace, monkeypatch):
    job = {"task": "image-classification", "training": {"maxSteps": 9, "validateEverySteps": 9}}
    job["training"]["optimize"] = "none"  # the self-check decodes images too
    collate, in_this_process = ImageClassification.collate, []

    def watched(task, rows, rng):
        if rng.epoch is not None:
            in_this_process.extend(rng.rows)
        return collate(task, rows, rng)

    monkeypatch.setattr(ImageClassification, "collate", watched)
    train(config_for(workspace, "plain", **job))
    assert in_this_process

    in_this_process.clear()
    children = psutil.Process().children()
    monkeypatch.setattr(dataloader, "PREFETCHING_DEVICES", {"cpu"})
    train(config_for(workspace, "ahead", **job))
    assert not in_this_process
    assert psutil.Process().children() == children
    assert model_bytes(workspace, "ahead") == model_bytes(workspace, "plain")


def test_saving_starts_no_team_of_threads_beside_trainings(workspace, request):
    def native_threads():
        return psutil.Process().num_threads() - threading.active_count()

    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    saver, parts = Checkpointer(config_for(workspace), 0, 1), {"model": {"large": torch.ones(10**6)}}
    before = native_threads()

    saver.reserve(parts)
    saver.start(
        Checkpoint(fingerprint="a", name=checkpoint_name(1, 1), step=1, time=now()), parts, lambda: None
    )
    saver.wait()

    assert native_threads() <= before


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_drops_its_share_keeps_the_mean_and_follows_the_seed(rate):
    layer, ones = CpuDropout(rate), torch.ones(1, 1, 301, 301)
    parts, layout = (ones, ones, torch.eye(301)[None, None]), Layout(ones[0, 0, :1], False, None, None, 301)

    for drop in (
        lambda: layer(ones),
        lambda: 301 * attend(SimpleNamespace(is_causal=False), *parts, None, layout=layout, dropout=rate)[0],
    ):
        torch.manual_seed(0)
        first, second = drop(), drop()
        torch.manual_seed(0)
        assert drop().equal(first)
        assert (first == 0).float().mean() == pytest.approx(rate, abs=0.01)
        assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(rate**2, abs=0.01)
        assert first.mean() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("architecture", sorted(IMAGE_MODELS))
def test_an_image_model_has_the_same_loss_and_gradients(architecture):
    stages = {"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2, "embedding_size": 8}
    size = SIZE | {"image_size": 32} if architecture == "vit" else stages | {"groups_width": 4}
    config = transformers.AutoConfig.for_model(architecture, **size)
    model = transformers.AutoModelForImageClassification.from_config(config)
    model.train()(torch.randn(4, 3, 32, 32) + 1)  # for batch normalisation's statistics
    paths = Paths(model, classifies=True)
    paths.assert_same({"pixel_values": torch.randn(2, 3, 32, 32), "labels": torch.tensor([0, 1])})


@given(st.integers(1, 10**6), st.integers(2, 5))
def test_a_bucket_holds_its_size_with_little_to_spare(size, bits):
    assert size <= bucket(size, bits) < size * (1 + 2 / 2**bits) + 8
    assert bucket(bucket(size, bits), bits) == bucket(size, bits)
