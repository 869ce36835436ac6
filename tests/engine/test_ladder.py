"""Choosing a path, and stepping down from it. Kills and hangs are in tests/local/test_step_down.py."""

import json
import time
from dataclasses import replace
from functools import partial

import pytest
import torch

from finetune_api.reasons import JobError, Reason
from finetune_runtime.engine import grad_sync
from finetune_runtime.engine.distributed import DistContext
from finetune_runtime.engine.paths import attention, compiled, cuda_graphs, unpadded
from finetune_runtime.engine.paths.cpu_dropout import CpuDropout
from finetune_runtime.engine.paths.lora import FusedLoraLinear
from finetune_runtime.engine.paths.plain import PlainPath
from finetune_runtime.engine.paths.unpadded import UnpaddedPath
from finetune_runtime.engine.paths.working_copy import WorkingCopy
from finetune_runtime.engine.selection import compile_cache, ladder, rungs
from finetune_runtime.engine.trainer import Trainer
from finetune_runtime.storage import storage_path
from finetune_runtime.tasks.common import classifier
from tests.engine.runs import (
    ALONE,
    config_for,
    executions_in,
    limited_to,
    model_bytes,
    on_ranks,
    train,
    weights,
)
from tests.engine.stand_ins import Tape, flash_attention_on_cpu
from tests.engine.test_training import EXACT, assert_same_model
from tests.samples import write_model


def run(config, group=ALONE):
    """Unlike `train`, it lets a path fail."""
    events = []
    return Trainer(config, group, events.append, bool).run(), events


def wrap(patch, owner, name, wrapper):
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments: wrapper(original, *arguments))


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """All rungs are open, with a GPU's layout. Returns a function that closes some again."""

    def only(*open_rungs):
        monkeypatch.setattr(rungs, "why_not_on", lambda _, rung: None if rung in open_rungs else "Closed.")

    only("unpadded", "graphs", "compiled")
    packer = unpadded.Unpadder
    monkeypatch.setattr(
        packer, "of", lambda _, task, most, *__: packer(task.processor.pad_token_id, most, True, True)
    )
    monkeypatch.setattr(cuda_graphs, "Recorder", Tape)
    monkeypatch.setattr(rungs, "SECONDS_WORTH_COMPILING", 0)
    with flash_attention_on_cpu():
        yield only


@pytest.fixture
def quick_compiler(monkeypatch):
    monkeypatch.setattr(compiled, "compiled", partial(torch.compile, fullgraph=True, backend="aot_eager"))


@pytest.mark.parametrize(
    ("architecture", "training", "path", "reason"),
    [
        ("bert", {}, "unpadded", "CUDA graphs and compiled layers are for GPUs."),
        ("bert", {"optimize": "none"}, "plain", "spec.training.optimize is none."),
        ("convbert", {}, "plain", "The faster paths are not tested on convbert models."),
    ],
)
def test_a_job_says_which_path_ran_and_why_no_higher(workspace, caplog, architecture, training, path, reason):
    caplog.set_level("INFO", "finetune_runtime")
    write_model(workspace / "model", architecture)

    trained, events = train(config_for(workspace, training={"epochs": 30} | training))

    assert executions_in(events) == [trained.execution]
    assert (trained.execution.path, trained.execution.reason) == (path, reason)
    assert (trained.execution.speedup is not None) == (path != "plain")
    assert f"Training on the {path} path" in caplog.text
    assert trained.best.metrics["loss"] < 1  # chance is 1.1


def rows_see_each_other(patch):
    wrap(
        patch,
        attention,
        "_padded",
        lambda f, parts, layout, *rest: f(parts, layout._replace(has_padding=False), *rest),
    )


def one_small_gradient_is_lost(patch):
    def lossy(original, copy, number):
        original(copy, number)
        next(view for view in copy.gradients.views.values() if view.ndim == 1).zero_()

    wrap(patch, WorkingCopy, "_store", lossy)


def dropout_is_off(patch):
    patch.setattr(CpuDropout, "forward", lambda _, values: values)
    patch.setattr(attention, "dropped", lambda values, rate: values)


def dropout_ignores_the_seed(patch):
    random = torch.Generator()
    patch.setattr(
        attention, "dropped", lambda values, p: values * (torch.rand(values.shape, generator=random) > p)
    )


def result_is_not_finite(patch):
    wrap(patch, attention, "_padded", lambda original, *arguments: original(*arguments) * torch.nan)


def it_raises(patch):
    patch.setattr(attention, "_padded", lambda *_: 1 / 0)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize(
    ("sabotage", "said"),
    [
        (rows_see_each_other, "was off by"),
        (one_small_gradient_is_lost, "the gradient of bert.embeddings.LayerNorm.weight was off by 100.0%"),
        (dropout_is_off, "its dropout does not change with the seed"),
        (dropout_ignores_the_seed, "its dropout does not follow the seed"),
        (result_is_not_finite, "was off by inf"),
        (it_raises, "ZeroDivisionError: division by zero"),
    ],
)
def test_a_faulty_rung_leaves_no_trace_in_the_model(workspace, monkeypatch, sabotage, said, precision):
    training = {"precision": precision, "maxSteps": 4}
    train(config_for(workspace, "plain", training=training | {"optimize": "none"}))
    sabotage(monkeypatch)

    trained, _ = run(config_for(workspace, training=training))

    assert trained.execution.path == "plain"
    assert trained.execution.reason.startswith("The unpadded path failed: ")
    assert said in trained.execution.reason
    assert model_bytes(workspace) == model_bytes(workspace, "plain")


def test_on_a_gpu_an_exception_leaves_the_next_rung_to_a_new_process(workspace, monkeypatch):
    monkeypatch.setattr(ladder, "SPOILED_BY_ERRORS", {"cpu"})
    it_raises(monkeypatch)

    with pytest.raises(JobError, match="ZeroDivisionError") as ended:
        run(config_for(workspace))

    assert ended.value.reason == Reason.PATH_FAILED
    assert "ZeroDivisionError" in run(config_for(workspace, attempt=2))[0].execution.reason


def test_a_fault_behind_a_matrix_of_zeros_is_found(workspace, monkeypatch):
    def without_down(original, layer, inputs):
        layer.down.requires_grad_(False)
        return original(layer, inputs)

    wrap(monkeypatch, FusedLoraLinear, "forward", without_down)
    trained, _ = run(config_for(workspace, task="sft", model={"lora": {}}, training={"maxSteps": 1}))
    assert "lora_A" in trained.execution.reason


def test_the_try_is_written_down_before_the_rung_runs_and_its_verdict_is_kept(workspace, monkeypatch):
    seen = []

    def watched(original, *arguments):
        seen.append(json.loads((workspace / "run/execution.json").read_text()).get("trying"))
        original(*arguments)

    wrap(monkeypatch, UnpaddedPath, "backward", watched)
    train(config_for(workspace), stop_after=2)
    assert seen == ["unpadded", "unpadded", None, None]

    _, events = train(config_for(workspace, attempt=2), stop_after=2)
    assert seen[4:] == [None, None]
    assert executions_in(events)[0].path == "unpadded"

    monkeypatch.setattr(ladder, "REVISION", 0)  # as other hardware or another torch would
    train(config_for(workspace, attempt=3), stop_after=1)
    assert seen[6] == "unpadded"


@pytest.mark.parametrize(("timed", "path"), [({"cpu"}, "plain"), ({"cuda"}, "unpadded")])
def test_a_slow_rung_is_left_only_where_a_stopwatch_decides(workspace, monkeypatch, timed, path):
    monkeypatch.setattr(ladder, "TIMED_DEVICES", timed)
    monkeypatch.setattr(ladder, "STEPS_WORTH_TIMING", 0)
    wrap(monkeypatch, UnpaddedPath, "backward", lambda original, *rest: (time.sleep(0.3), original(*rest)))

    trained, _ = train(config_for(workspace, training={"maxSteps": 1}))

    assert trained.execution.path == path
    assert (
        "The unpadded path took" in trained.execution.reason
        if path == "plain"
        else trained.execution.speedup < 1
    )


def test_graphs_are_tried_above_a_rung_that_is_right_but_slow(workspace, monkeypatch, as_on_a_gpu):
    as_on_a_gpu("unpadded", "graphs")
    monkeypatch.setattr(ladder, "TIMED_DEVICES", {"cpu"})
    for kind, launching in ((PlainPath, 0.2), (UnpaddedPath, 0.4)):
        wrap(monkeypatch, kind, "backward", lambda f, *rest, wait=launching: (time.sleep(wait), f(*rest)))
    monkeypatch.setattr(rungs, "SECONDS_OF_LAUNCHES", 60)

    trained, _ = train(config_for(workspace, training={"maxSteps": 1}))

    assert trained.execution.path == "graphs"
    assert trained.execution.speedup > 1


@pytest.mark.parametrize(
    "job",
    [
        {"training": {"microBatchSize": 6, "precision": "bf16"}},
        {"task": "sft", "model": {"lora": {"dropout": 0.1}}, "training": {"precision": "fp16"}},
        {"task": "masked-lm", "training": {"precision": "fp32"}},
        {"task": "image-classification", "training": {"precision": "fp32"}},
    ],
    ids=["text", "lora", "masked", "images"],
)
def test_in_graphs_and_resumed_a_job_ends_with_the_bits_of_the_rung_below(workspace, as_on_a_gpu, job):
    job["training"] |= {"maxSteps": 9}
    as_on_a_gpu("unpadded")
    train(config_for(workspace, "eager", **job))
    as_on_a_gpu("unpadded", "graphs")

    train(config_for(workspace, **job), stop_after=2)
    trained, _ = train(config_for(workspace, attempt=2, **job))

    assert trained.execution.path == "graphs"
    assert model_bytes(workspace) == model_bytes(workspace, "eager")


def test_a_graph_that_ignores_its_inputs_is_found_at_whichever_shape(workspace, monkeypatch, as_on_a_gpu):
    as_on_a_gpu("unpadded")
    train(config_for(workspace, "eager"))
    as_on_a_gpu("unpadded", "graphs")
    # An epoch's last batch has four rows.
    monkeypatch.setattr(cuda_graphs, "pinned", lambda values, _: values * (values.shape != (4,)))

    trained, events = run(config_for(workspace))

    assert [execution.path for execution in executions_in(events)] == ["graphs", "unpadded"]
    assert trained.execution.reason.startswith("The graphs path failed: the ")
    assert model_bytes(workspace) == model_bytes(workspace, "eager")
    assert run(config_for(workspace, attempt=2))[0].execution.path == "unpadded"


def test_out_of_memory_drops_the_graphs_before_it_splits_the_batch(
    workspace, monkeypatch, as_on_a_gpu, quick_compiler
):
    write_model(workspace / "model", dropout=0.0)
    monkeypatch.setattr(
        cuda_graphs, "Recorder", type("Uncompiled", (Tape,), {"record": lambda _, work: work})
    )
    train(config_for(workspace, "plain", training=EXACT | {"optimize": "none"}))
    events = []

    def notify(event):
        events.append(event)
        if event.kind == "progress":
            monkeypatch.setattr(classifier, "logits_of", limited)

    limited = limited_to(8, classifier.logits_of)
    trained = Trainer(config_for(workspace, training=EXACT), ALONE, notify, bool).run()

    reasons = [execution.reason for execution in executions_in(events)]
    assert reasons[:2] == [None, "The graphs path does not fit in the GPU's memory."]
    assert trained.execution.path == "compiled"
    assert [event for event in events if event.kind == "progress"][-1].progress.micro_batch_size == 8
    assert_same_model(weights(workspace), weights(workspace, "plain"))
    assert train(config_for(workspace, attempt=2, training=EXACT))[0].execution.path == "compiled"


def test_compiled_it_trains_with_the_same_dropout_and_resumes_from_its_own_cache(
    workspace, monkeypatch, tmp_path, as_on_a_gpu
):
    """With Inductor itself."""
    job = {"task": "masked-lm", "training": EXACT}
    as_on_a_gpu("unpadded")
    train(config_for(workspace, "eager", **job))
    as_on_a_gpu("unpadded", "compiled")
    counters = torch._dynamo.utils.counters

    for attempt, stop_after in ((1, 3), (2, None)):
        monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / f"pod-{attempt}"))
        counters.clear()
        trained, _ = train(
            replace(config_for(workspace, attempt=attempt, **job), cache_key="own"), stop_after
        )
        assert bool(counters["inductor"]["fxgraph_cache_miss"]) == (attempt == 1)

    assert counters["inductor"]["fxgraph_cache_hit"]
    assert trained.execution.path == "compiled"
    assert_same_model(weights(workspace), weights(workspace, "eager"))


def test_only_the_jobs_own_compiled_code_is_loaded(tmp_path, monkeypatch):
    loaded, file = [], storage_path(tmp_path / "compiled.bin")
    monkeypatch.setattr(torch.compiler, "save_cache_artifacts", lambda: (b"code", None))
    monkeypatch.setattr(torch.compiler, "load_cache_artifacts", loaded.append)
    compile_cache.CompileCache(file, "key", "H100").save()
    signed = file.read()

    for content, key, setting in [
        (signed, "another job's", "H100"),
        (signed, None, "H100"),
        (signed, "key", "L4"),
        (signed + b"!", "key", "H100"),
        (signed[:10], "key", "H100"),
    ]:
        file.write(content)
        compile_cache.CompileCache(file, key, setting).load()
    assert loaded == []
    file.write(signed)
    compile_cache.CompileCache(file, "key", "H100").load()
    assert loaded == [b"code"]


def test_a_short_job_is_not_compiled(workspace, monkeypatch, as_on_a_gpu):
    monkeypatch.setattr(rungs, "SECONDS_WORTH_COMPILING", 300)
    monkeypatch.setattr(ladder, "STEPS_WORTH_TIMING", 0)
    trained, _ = train(config_for(workspace, training={"maxSteps": 2}))
    assert trained.execution.reason == "Too little training is left to repay compiling."


def with_a_fault_on_the_last_rank(group, config, at_pass):
    passes = iter(range(10**9))

    def failing(original, copy, number):
        """After some slices have left, and before others."""
        if group.rank == 1 and number == 3 and next(passes) == at_pass:
            raise RuntimeError("an illegal instruction")
        original(copy, number)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(grad_sync, "SLICE_SIZE", 1000)
        wrap(patch, WorkingCopy, "_store", failing)
        return run(config, group)


@pytest.mark.parametrize(("at_pass", "paths"), [(0, ["plain"]), (5, ["unpadded", "plain"])])
def test_all_ranks_step_down_when_one_must(workspace, tmp_path, at_pass, paths):
    write_model(workspace / "model", dropout=0.0)
    train(config_for(workspace, "alone", training=EXACT))

    (trained, events), (other, _) = on_ranks(
        2, tmp_path, with_a_fault_on_the_last_rank, config_for(workspace, training=EXACT), at_pass
    )

    assert list(dict.fromkeys(execution.path for execution in executions_in(events))) == paths
    assert trained.execution == other.execution
    assert "RuntimeError: an illegal instruction" in trained.execution.reason
    assert_same_model(weights(workspace), weights(workspace, "alone"))


def over_a_slow_network(group, config):
    """Returns the execution, and for each slice of the last step whether it left during the pass."""
    early, passing = [], []

    def sending(original, group, tensor):
        early.append(bool(passing))
        return original(group, tensor)

    def backward(original, *arguments):
        passing.append(True)
        original(*arguments)
        passing.clear()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(grad_sync, "SLICE_SIZE", 1000)
        wrap(patch, DistContext, "all_reduce_async", sending)
        wrap(patch, torch.Tensor, "backward", backward)
        wrap(patch, grad_sync.ReplicatedGradients, "wait", lambda f, own: (time.sleep(0.5), f(own)))
        return train(config, group=group)[0].execution, early


def test_slices_leave_during_the_pass_and_a_slow_network_is_named(workspace, tmp_path):
    config = config_for(workspace, training=EXACT)
    (execution, early), _ = on_ranks(2, tmp_path, over_a_slow_network, config)

    assert len(early) > 5 * 9
    assert all(early)
    assert execution.scaling.speedup < 1
    assert execution.caution.startswith("The 2 processes spend ")
