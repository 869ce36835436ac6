import errno
import os
import random
from pathlib import Path

import numpy as np
import pytest

from finetune_api.reasons import JobError, Reason
from finetune_runtime.data import holdout
from finetune_runtime.driver.setup import check_inputs
from finetune_runtime.engine import checkpointer, pieces
from finetune_runtime.run_folder.layout import BY_THE_CHECK, RunFolder
from finetune_runtime.storage import storage_path
from finetune_runtime.storage.local import LocalPath
from tests.engine.runs import (
    config_for,
    history_in,
    inputs_for,
    model_bytes,
    on_ranks,
    train,
    train_on_rank,
    weights,
)
from tests.engine.test_training import EXACT, assert_same_model
from tests.samples import sample_rows, write_csv, write_model

OFTEN = {"checkpoint": {"everySteps": 2}}


@pytest.fixture
def unbroken(workspace):
    train(config_for(workspace, "unbroken"))
    return model_bytes(workspace, "unbroken")


def checkpoints(workspace):
    return sorted((workspace / "run/checkpoints").iterdir())


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


# Seven steps and two batches of validation make an epoch: this stops in and at the edges of both.
@pytest.mark.parametrize("stop_after", [1, 7, 8, 9, 12, 25, 27])
def test_stopped_anywhere_it_continues_to_the_same_bits(workspace, unbroken, stop_after):
    trained, events = train(config_for(workspace), stop_after)
    config = config_for(workspace, attempt=2)

    assert trained is None
    assert config.checkpoint.step == max(event.progress.step for event in events if event.kind == "progress")
    _, events = train(config)
    assert model_bytes(workspace) == unbroken
    assert history_in(events) == history_in(train(config_for(workspace, "again"))[1])
    assert (workspace / "run/findings.json").read_text() == (workspace / "again/findings.json").read_text()


def test_the_loss_scale_of_fp16_is_resumed(workspace):
    settings = {"training": {"precision": "fp16"}}
    train(config_for(workspace, "unbroken", **settings))
    train(config_for(workspace, **settings), stop_after=12)
    train(config_for(workspace, attempt=2, **settings))

    assert model_bytes(workspace) == model_bytes(workspace, "unbroken")
    ends = [config_for(workspace, run, 3, **settings).checkpoint.loss_scaler for run in ("run", "unbroken")]
    assert ends[0] == ends[1] != {}


@pytest.mark.parametrize("resumed_by", [1, 3])
def test_one_rank_hears_the_notice_and_other_workers_resume(workspace, tmp_path, resumed_by):
    write_model(workspace / "model", dropout=0.0)
    train(config_for(workspace, "unbroken", training=EXACT))

    assert on_ranks(2, tmp_path, train_on_rank, config_for(workspace, training=EXACT), 4) == [None, None]
    config = config_for(workspace, attempt=2, training=EXACT)
    on_ranks(resumed_by, tmp_path, train_on_rank, config)

    assert config.checkpoint.step == 4
    assert_same_model(weights(workspace), weights(workspace, "unbroken"))


def flip_a_bit(folder):
    content = bytearray((folder / "model-00000.safetensors").read_bytes())
    content[-1] ^= 1
    (folder / "model-00000.safetensors").write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "manifest.json").unlink(),
        lambda folder: os.truncate(folder / "manifest.json", 100),
        lambda folder: os.truncate(folder / "optimizer-00000.safetensors", 100),
        lambda folder: (folder / "history-00000.safetensors").unlink(),
        flip_a_bit,
    ],
    ids=range(5),
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(workspace, unbroken, damage, caplog):
    train(config_for(workspace, **OFTEN), stop_after=6)
    damage(checkpoints(workspace)[-1])

    config = config_for(workspace, attempt=2)

    assert config.checkpoint.step == 4
    assert "Passing over checkpoint step-00000006" in caplog.text
    train(config)
    assert model_bytes(workspace) == unbroken


def test_a_damaged_checkpoint_is_not_among_those_kept(workspace):
    train(config_for(workspace, **OFTEN), stop_after=4)
    flip_a_bit(checkpoints(workspace)[-1])
    train(config_for(workspace, attempt=2), stop_after=3)
    assert [path.name for path in checkpoints(workspace)] == [
        "step-00000002-attempt-001",
        "step-00000005-attempt-002",
    ]


def test_a_checkpoint_does_not_grow_with_the_steps_to_come(workspace):
    train(config_for(workspace, training={"maxSteps": 10**8}), stop_after=3)
    assert (checkpoints(workspace)[0] / "history-00000.safetensors").stat().st_size < 200


def test_damaged_rows_are_encoded_again_only_if_the_split_is_the_same(workspace, monkeypatch):
    held_out = {"data": {"validation": None}}
    train(config_for(workspace, **held_out), stop_after=2)
    (workspace / "run/encoded/attempt-001/rows-0-00000.arrow").unlink()

    monkeypatch.setattr(holdout, "shuffled", lambda rows, *_: np.arange(rows))
    with pytest.raises(JobError, match="would split them differently"):
        config_for(workspace, attempt=2, **held_out)
    monkeypatch.undo()
    assert config_for(workspace, attempt=2, **held_out).checkpoint.step == 2


def test_file_times_do_not_decide_and_nothing_is_renamed(workspace, unbroken, monkeypatch):
    def refuse(rename):
        def guarded(source, target, **options):
            assert not Path(target).is_relative_to(workspace)
            return rename(source, target, **options)

        return guarded

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, refuse(getattr(os, name)))
    train(config_for(workspace, **OFTEN), stop_after=14)
    rng = random.Random(0)
    for path in (workspace / "run").rglob("*"):
        os.utime(path, (rng.randrange(2**31),) * 2)

    train(config_for(workspace, attempt=2, **OFTEN), stop_after=1)

    assert [path.name[5:13] for path in checkpoints(workspace)] == ["00000007", "00000012", "00000013"]
    train(config_for(workspace, attempt=3))
    assert model_bytes(workspace) == unbroken


def test_tensors_may_be_spread_over_many_files(workspace, unbroken, monkeypatch):
    monkeypatch.setattr(pieces, "FILE_BYTES", 10_000)
    train(config_for(workspace), stop_after=3)
    config = config_for(workspace, attempt=2)
    train(config)

    assert len(config.checkpoint.files) > 10
    assert model_bytes(workspace) == unbroken


def test_an_evicted_attempt_does_not_prune_what_its_successor_uses(workspace):
    config = config_for(workspace, checkpoint={"everySteps": 1, "keep": 1})
    (workspace / "run/attempts").mkdir()
    (workspace / "run/attempts/002-a.json").touch()
    train(config, stop_after=3)
    assert len(checkpoints(workspace)) == 3


def test_a_resume_sees_the_rows_it_began_with(workspace, unbroken):
    train(config_for(workspace), stop_after=3)
    (workspace / "train.csv").unlink()
    train(config_for(workspace, attempt=2))
    assert model_bytes(workspace) == unbroken


def test_another_run_is_continued_and_left_as_it_was(workspace, unbroken):
    train(config_for(workspace, "other"), stop_after=12)
    before = files_in(workspace / "other")

    config = config_for(workspace, resume_from="other", compute={"memory": "64Gi"})
    train(config)

    assert config.checkpoint.step == 10
    assert model_bytes(workspace) == unbroken
    assert files_in(workspace / "other") == before


def test_a_run_with_other_settings_or_data_is_not_continued(workspace):
    train(config_for(workspace, "other"), stop_after=3)
    with pytest.raises(JobError, match=r"its training\.seed is 0, not 1"):
        config_for(workspace, resume_from="other", training={"seed": 1})
    write_csv(workspace / "train.csv", sample_rows(100, seed=5))
    with pytest.raises(JobError, match=r"the contents of data\.train have changed"):
        config_for(workspace, resume_from="other")


def test_a_model_folder_that_has_changed_is_not_resumed_from(workspace):
    train(config_for(workspace), stop_after=3)
    write_model(workspace / "model", dtype="bfloat16")
    with pytest.raises(JobError, match="has changed since the run began"):
        config_for(workspace, attempt=2)


def test_storage_that_cannot_be_read_is_not_taken_for_empty(workspace):
    train(config_for(workspace), stop_after=3)
    (workspace / "run/checkpoints").rename(workspace / "elsewhere")
    (workspace / "run/checkpoints").symlink_to("checkpoints")  # any use of it fails, even root's
    with pytest.raises(OSError, match="symbolic links"):
        config_for(workspace, attempt=2)


def test_a_newer_format_is_refused(workspace):
    train(config_for(workspace), stop_after=3)
    manifest = checkpoints(workspace)[-1] / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"formatVersion": 1', '"formatVersion": 3'))
    with pytest.raises(JobError, match="from a newer release"):
        config_for(workspace, attempt=2)


def fail_writes(monkeypatch, numbers, code):
    calls, write = iter(range(10**9)), LocalPath.write

    def failing(file, content):
        write(file, content[:10])
        if file.name.endswith(".safetensors") and next(calls) in numbers:
            raise OSError(code, os.strerror(code))
        write(file, content)

    monkeypatch.setattr(LocalPath, "write", failing)


def test_storage_that_fails_for_a_while_costs_nothing(workspace, unbroken, monkeypatch):
    config = config_for(workspace, **OFTEN)
    monkeypatch.setattr(checkpointer, "RETRY_PAUSES", (0.01, 0.01))
    fail_writes(monkeypatch, range(4, 9), errno.EIO)
    train(config)
    assert model_bytes(workspace) == unbroken


@pytest.mark.parametrize(
    ("code", "reason"), [(errno.ENOSPC, Reason.STORAGE_FULL), (errno.EIO, Reason.STORAGE_ERROR)]
)
def test_storage_that_keeps_failing_leaves_the_last_checkpoint_whole(
    workspace, unbroken, monkeypatch, code, reason
):
    config = config_for(workspace, checkpoint={"everySteps": 2, "keep": 1})
    with monkeypatch.context() as patch:
        patch.setattr(checkpointer, "RETRY_PAUSES", (0.01, 0.01))
        fail_writes(patch, range(7, 99), code)
        with pytest.raises(JobError) as failure:
            train(config)

    assert failure.value.reason == reason
    assert [path.name for path in checkpoints(workspace)] == ["step-00000004-attempt-001"]
    train(config_for(workspace, attempt=2))
    assert model_bytes(workspace) == unbroken


@pytest.mark.parametrize(("rows", "encoded"), [(100, "attempt-000"), (60, "attempt-001")])
def test_the_rows_of_the_waiting_jobs_check_are_used_unless_the_data_has_changed(workspace, rows, encoded):
    folder = RunFolder(storage_path(workspace / "run"))
    check_inputs(inputs_for(workspace), folder).store(folder.encoded_by(BY_THE_CHECK))
    if rows != 100:
        write_csv(workspace / "train.csv", sample_rows(rows))

    assert config_for(workspace).encoded.dataset.rows["train"] == rows
    assert [path.name for path in workspace.glob("run/encoded/*") if any(path.iterdir())] == [encoded]
