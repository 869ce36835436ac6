import json

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score, matthews_corrcoef, precision_recall_fscore_support

from finetune_api.reasons import JobError, Reason
from finetune_api.spec import Training
from finetune_runtime.data.sampler import BatchSampler
from finetune_runtime.engine.events import ProgressUpdate
from finetune_runtime.engine.loss_scale import LossScale
from finetune_runtime.engine.optimizer import schedule_at
from finetune_runtime.tasks.common import classifier
from finetune_runtime.tasks.common.class_counts import ClassCounts
from tests.engine.runs import (
    config_for,
    history_in,
    limited_to,
    on_ranks,
    train,
    train_on_rank,
    train_with_little_memory_on_one_rank,
    weights,
)
from tests.samples import sample_rows, write_csv, write_model

EXACT = {"precision": "fp32", "maxSteps": 9, "validateEverySteps": 9}


@pytest.fixture
def no_dropout(workspace):
    write_model(workspace / "model", dropout=0.0)
    return workspace


def assert_same_model(ours, theirs):
    # A key's bias has no true gradient, so Adam moves it by rounding noise alone.
    comparable = [name for name in theirs if not name.endswith(("key.bias", "c_attn.bias"))]
    torch.testing.assert_close(
        [ours[n] for n in comparable], [theirs[n] for n in comparable], atol=2e-5, rtol=0
    )


def test_it_trains_as_a_textbook_loop_does(no_dropout):
    settings = EXACT | {"warmupRatio": 0.25, "weightDecay": 0.3, "maxGradNorm": 0.05, "schedule": "cosine"}
    config = config_for(no_dropout, training=settings)
    train(config)

    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        no_dropout / "model", num_labels=3
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(no_dropout / "model")
    exempt = {name: p for name, p in model.named_parameters() if "bias" in name or "LayerNorm" in name}
    decayed = [p for name, p in model.named_parameters() if name not in exempt]
    groups = [{"params": decayed, "weight_decay": 0.3}, {"params": list(exempt.values()), "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, lr=0.005)
    schedule = transformers.get_cosine_schedule_with_warmup(optimizer, 2, 9)
    rows = sample_rows(100)
    for step in range(9):
        texts, names = zip(
            *(rows[row] for row in BatchSampler(100, config.spec.training).batch(step)), strict=True
        )
        labels = torch.tensor([["bird", "fruit", "tool"].index(name) for name in names])
        model(**tokenizer(list(texts), padding=True, return_tensors="pt"), labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.05)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()

    assert_same_model(weights(no_dropout), model.state_dict())


@given(st.sampled_from(["linear", "cosine", "constant"]), st.integers(1, 60), st.floats(0, 1))
def test_the_schedules_are_those_of_transformers(schedule, steps, warmup):
    name = "constant_with_warmup" if schedule == "constant" else schedule
    theirs = transformers.get_scheduler(name, torch.optim.SGD([torch.ones(1)]), int(warmup * steps), steps)
    ours = [
        schedule_at(step, steps, Training(schedule=schedule, warmup_ratio=warmup)) for step in range(steps)
    ]
    assert ours == pytest.approx(list(map(theirs.lr_lambdas[0], range(steps))))


@pytest.mark.filterwarnings("ignore")
@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), min_size=1))
def test_a_classifiers_metrics_are_those_of_scikit_learn(pairs):
    predicted, true = np.array(pairs).T
    counts = ClassCounts.of(predicted, true)

    theirs = precision_recall_fscore_support(true, predicted, average=None, zero_division=0)
    np.testing.assert_allclose([counts.precision, counts.recall, counts.f1, counts.true], theirs)
    assert counts.matthews_correlation == pytest.approx(matthews_corrcoef(true, predicted))


def test_the_loss_scale_moves_as_torchs_and_goes_on_from_its_state():
    theirs, weight = torch.amp.GradScaler("cpu"), torch.ones(1, requires_grad=True)
    ours, optimizer = LossScale(torch.device("cpu"), enabled=True), torch.optim.SGD([weight], lr=0)
    for step in range(2020):
        overflows = step in (3, 4, 2010)
        optimizer.zero_grad()
        theirs.scale(weight * (torch.inf if overflows else 1)).backward()
        theirs.step(optimizer)
        theirs.update()
        ours.update(torch.tensor(float(overflows)))
        if step == 1000:
            (ours := LossScale(torch.device("cpu"), enabled=True)).load_state(theirs.state_dict())
        assert ours.state().items() <= theirs.state_dict().items()


def test_micro_batches_and_workers_do_not_change_the_result(no_dropout, tmp_path):
    whole, _ = train(config_for(no_dropout, "whole", training=EXACT))
    train(config_for(no_dropout, "single-rows", training=EXACT | {"microBatchSize": 1}))
    # An epoch's last batch has four rows, so one of the five gets none.
    shared = on_ranks(5, tmp_path, train_on_rank, config_for(no_dropout, "shared", training=EXACT))

    assert_same_model(weights(no_dropout, "single-rows"), weights(no_dropout, "whole"))
    assert_same_model(weights(no_dropout, "shared"), weights(no_dropout, "whole"))
    assert shared[0].best.metrics == pytest.approx(whole.best.metrics, abs=1e-5)


def test_out_of_memory_on_one_rank_splits_the_batch_on_all(no_dropout, tmp_path):
    train(config_for(no_dropout, "whole", training=EXACT))
    config = config_for(no_dropout, training=EXACT)

    (trained, events), _ = on_ranks(2, tmp_path, train_with_little_memory_on_one_rank, config)

    assert trained.steps == 9
    assert [event for event in events if isinstance(event, ProgressUpdate)][-1].progress.micro_batch_size == 2
    assert_same_model(weights(no_dropout), weights(no_dropout, "whole"))


def test_a_row_that_fits_no_gpu_fails_for_good(workspace, monkeypatch):
    monkeypatch.setattr(classifier, "logits_of", limited_to(0, None))
    with pytest.raises(JobError) as failure:
        train(config_for(workspace))
    assert failure.value.reason == Reason.OUT_OF_GPU_MEMORY


@pytest.mark.parametrize("architecture", ["bert", "gpt2"])
def test_the_export_scores_what_was_reported(workspace, architecture):
    write_model(workspace / "model", architecture)
    trained, _ = train(config_for(workspace, training={"precision": "fp32", "epochs": 2}))

    texts, labels = zip(*sample_rows(31, seed=1), strict=True)
    scores = transformers.pipeline("text-classification", model=str(workspace / "run/model"), top_k=None)(
        list(texts)
    )
    predicted = [row[0]["label"] for row in scores]
    chances = [
        next(s["score"] for s in row if s["label"] == label)
        for row, label in zip(scores, labels, strict=True)
    ]
    assert trained.best.metrics == pytest.approx(
        {
            "loss": -torch.tensor(chances).log().mean().item(),
            "accuracy": accuracy_score(labels, predicted),
            "f1": f1_score(labels, predicted, average="macro"),
            "matthews_correlation": matthews_corrcoef(labels, predicted),
        },
        abs=1e-5,
    )


def test_the_best_model_is_exported_not_the_last(workspace):
    # With the labels turned, the more the model learns the worse it scores.
    turned = {"fruit": "tool", "tool": "bird", "bird": "fruit"}
    write_csv(workspace / "dev.csv", [(text, turned[label]) for text, label in sample_rows(31)])
    config = config_for(workspace, training={"epochs": 8, "bestBy": "loss"}, checkpoint={"everySteps": 5})

    trained, events = train(config)

    losses = {point.step: point.validation["loss"] for point in history_in(events) if point.validation}
    assert list(losses) == list(range(7, 57, 7))
    assert trained.best.step == min(losses, key=losses.get) < 50
    kept = sorted(path.name for path in (workspace / "run/checkpoints").iterdir())
    assert kept == [trained.best.checkpoint, "step-00000055-attempt-001", "step-00000056-attempt-001"]
    saved = transformers.modeling_utils.load_state_dict(
        str(workspace / "run/checkpoints" / trained.best.checkpoint / "model-00000.safetensors")
    )
    torch.testing.assert_close(weights(workspace), saved, atol=0, rtol=0)


@pytest.mark.parametrize("stop_after", [None, 19, 27])
def test_it_stops_early_at_the_same_step_however_it_was_interrupted(workspace, stop_after):
    write_csv(
        workspace / "dev.csv",
        [(text, "bird" if label == "fruit" else "fruit") for text, label in sample_rows(31)],
    )
    training = {"epochs": 50, "bestBy": "loss", "earlyStoppingPatience": 2, "warmupRatio": 0}
    train(config_for(workspace, training=training), stop_after)

    trained, _ = train(config_for(workspace, attempt=2, training=training))

    assert (trained.best.step, trained.steps, trained.stopped_early) == (7, 21, True)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_pairs_with_numeric_labels_are_learnt_in_mixed_precision(workspace, precision):
    numbers = {"fruit": 2, "tool": 10, "bird": 0}
    for name, count in (("train.csv", 100), ("dev.csv", 31)):
        rows = [("the", text, numbers[label]) for text, label in sample_rows(count, seed=count)]
        write_csv(workspace / name, rows, header=("a", "b", "label"))
    columns = {"text": "a", "textPair": "b"}

    trained, _ = train(
        config_for(workspace, data={"columns": columns}, training={"epochs": 12, "precision": precision})
    )

    assert trained.best.metrics["accuracy"] > 0.9
    assert json.loads((workspace / "run/model/config.json").read_text())["id2label"] == {
        "0": "0",
        "1": "2",
        "2": "10",
    }
    assert {tensor.dtype for tensor in weights(workspace).values()} == {torch.float32}


def test_a_loss_that_is_not_finite_never_replaces_a_good_checkpoint(workspace, monkeypatch):
    steps, loss = iter(range(1, 99)), classifier.Classifier.loss

    def diverging(task, model, batch):
        is_step = len(batch["labels"]) == 16  # the self-check takes fewer rows
        return loss(task, model, batch) * (torch.nan if is_step and next(steps) == 5 else 1)

    monkeypatch.setattr(classifier.Classifier, "loss", diverging)

    with pytest.raises(JobError, match="by step 5") as failure:
        train(config_for(workspace, checkpoint={"everySteps": 2, "keep": 1}))

    assert failure.value.reason == Reason.LOSS_NOT_FINITE
    assert config_for(workspace, attempt=2).checkpoint.step == 4


def test_a_classifier_gets_a_new_head_for_other_classes(workspace):
    train(config_for(workspace, "first"))
    for name in ("train.csv", "dev.csv"):
        write_csv(workspace / name, [(text, label == "fruit") for text, label in sample_rows(50)])
    train(config_for(workspace, model={"name": "./first/model"}))
    assert weights(workspace)["classifier.bias"].shape == (2,)


def test_weights_of_another_model_are_not_passed_over(workspace):
    write_model(workspace / "other", "gpt2")
    (workspace / "other/model.safetensors").replace(workspace / "model/model.safetensors")
    with pytest.raises(JobError, match="weights that do not fit"):
        train(config_for(workspace))
