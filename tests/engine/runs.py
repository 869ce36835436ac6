"""Runs the engine in this process, or in several, without Ray."""

import multiprocessing
import os
import signal
import tempfile
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch
import torch.distributed as dist

from finetune_api.job import parse_job
from finetune_runtime.driver.setup import build_train_config
from finetune_runtime.driver.step_down import execution_record_so_far
from finetune_runtime.engine.distributed import DistContext
from finetune_runtime.engine.trainer import Trainer
from finetune_runtime.prepare.inputs import Inputs
from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.storage import storage_path
from tests.samples import manifest, merged, task_changes

ALONE = DistContext(0, 1, torch.device("cpu"))


def inputs_for(workspace, task="text-classification", **changes):
    def locate(location):
        return storage_path(location if "://" in location else workspace / location)

    spec = parse_job(manifest(**merged(task_changes(task), changes, keep_none=True))).spec.built_in()
    return Inputs(spec, locate, Path(tempfile.mkdtemp(dir=workspace.parent)))


def config_for(workspace, run="run", attempt=1, resume_from=None, **changes):
    inputs = inputs_for(workspace, **changes)
    source = RunFolder(inputs.locate(resume_from)) if resume_from else None
    config = build_train_config(inputs, RunFolder(inputs.locate(run)), attempt, source, None)
    return replace(config, execution_record=execution_record_so_far(config))


def train(config, stop_after=None, group=ALONE):
    """`stop_after` counts the loop's looks at the stop signal: one a step, and one a batch of validation."""
    looks, events = iter(range(1, 10**9)), []
    trained = Trainer(config, group, events.append, lambda: next(looks) == stop_after).run()
    # A fast path that broke would otherwise pass every test, on the plain one.
    assert not any("failed" in (execution.reason or "") for execution in executions_in(events))
    return trained, events


def executions_in(events):
    return [event.execution for event in events if event.kind == "path_chosen"]


def history_in(events):
    return [point for event in events if event.kind == "metrics" for point in event.points]


def weights(workspace, run="run"):
    return safetensors.torch.load_file(workspace / run / "model/model.safetensors")


def model_bytes(workspace, run="run"):
    return (workspace / run / "model/model.safetensors").read_bytes()


def forkserver():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        [__name__, "peft", "torch.distributed.fsdp", "transformers.models.bert.modeling_bert"]
    )
    return context


def train_until_killed(config, step):
    """In a process that gets SIGKILL as soon as that step is saved."""
    process = forkserver().Process(target=_train_until_killed, args=(config, step))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


def _train_until_killed(config, step):
    def notify(event):
        if event.kind == "saved" and event.checkpoint.step == step:
            os.kill(os.getpid(), signal.SIGKILL)

    Trainer(config, ALONE, notify, lambda: False).run()


def on_ranks(size, scratch, work, *arguments):
    """Returns what `work(group, *arguments)` gives on each rank."""
    context = forkserver()
    store = Path(scratch) / f"store-{len(list(Path(scratch).glob('store-*')))}-{size}-{work.__name__}"
    with context.Pool(size, maxtasksperchild=1) as pool:
        return pool.starmap(
            _as_rank, [(rank, size, store, work, arguments) for rank in range(size)], chunksize=1
        )


def _as_rank(rank, size, store, work, arguments):
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=size)
    result = work(DistContext(rank, size, torch.device("cpu")), *arguments)
    dist.barrier()
    dist.destroy_process_group()
    return result


def train_on_rank(group, config, stop_after=None):
    """Only the last rank hears the stop signal."""
    return train(config, stop_after if group.rank == group.size - 1 else None, group)[0]


def train_with_little_memory_on_one_rank(group, config):
    from finetune_runtime.tasks.common import classifier

    if group.rank == 1:
        classifier.logits_of = limited_to(3, classifier.logits_of)
    return train(config, group=group)


def limited_to(rows, logits):
    """Fails as a GPU does when a batch is too large."""

    def limited(model, batch):
        if len(batch["labels"]) > rows:
            raise torch.OutOfMemoryError
        return logits(model, batch)

    return limited
