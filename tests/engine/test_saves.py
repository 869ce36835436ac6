"""Saves of models that are large, or whose steps or saves are slow."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from finetune_api.job import parse_job
from finetune_api.reasons import JobError
from finetune_runtime.engine import checkpointer, pieces, trainer
from finetune_runtime.engine.save_interval import SaveTimes, save_interval
from finetune_runtime.run_folder import checkpoints
from finetune_runtime.storage.local import LocalPath
from tests.engine.runs import config_for, model_bytes, on_ranks, train, train_on_rank
from tests.engine.test_resume import flip_a_bit
from tests.samples import manifest


@pytest.fixture
def unbroken(workspace):
    train(config_for(workspace, "unbroken"))
    return model_bytes(workspace, "unbroken")


def test_without_room_for_a_copy_it_saves_from_the_weights_themselves(workspace, unbroken, monkeypatch):
    monkeypatch.setattr(checkpointer, "SMALL_COPY_BYTES", 0)
    monkeypatch.setattr(checkpointer, "_touched", None)  # which every copy goes through
    monkeypatch.setattr(pieces, "FILE_BYTES", 1000)
    train(replace(config_for(workspace), host_memory=2**30), stop_after=3)
    config = replace(config_for(workspace, attempt=2), host_memory=2**30)
    train(config)

    assert config.checkpoint.format_version == 2
    assert max(entry.size for entry in config.checkpoint.files.values()) < 3000
    assert model_bytes(workspace) == unbroken


def files_read_by(group, config):
    read, names = LocalPath.read, []
    LocalPath.read = lambda path: names.append(path.name) or read(path)
    train_on_rank(group, config, 1)
    return sorted(name for name in names if name.startswith("model-"))


def test_each_rank_reads_its_own_part_once(workspace, tmp_path):
    sharded = {"training": {"sharded": True}}
    on_ranks(2, tmp_path, train_on_rank, config_for(workspace, **sharded), 2)
    assert on_ranks(2, tmp_path, files_read_by, config_for(workspace, attempt=2, **sharded)) == [
        ["model-00000.safetensors"],
        ["model-00001.safetensors"],
    ]


def test_damage_to_a_large_checkpoint_is_found_as_it_is_loaded(workspace, unbroken, monkeypatch):
    monkeypatch.setattr(checkpoints, "VERIFIED_AHEAD_BYTES", 0)
    train(config_for(workspace, checkpoint={"everySteps": 2}), stop_after=6)
    flip_a_bit(workspace / "run/checkpoints/step-00000006-attempt-001")

    with pytest.raises(JobError, match=r"model-00000\.safetensors is damaged") as failure:
        train(config_for(workspace, attempt=2))
    train(config := config_for(workspace, attempt=3))

    assert (failure.value.reason, config.checkpoint.step) == ("StorageError", 4)
    assert model_bytes(workspace) == unbroken


def test_a_long_step_is_dropped_at_a_stop_and_taken_again(workspace, monkeypatch):
    halves = {"training": {"microBatchSize": 8}}
    train(config_for(workspace, "unbroken", **halves))
    monkeypatch.setattr(trainer, "SHORT_STEP_SECONDS", 0)

    train(config_for(workspace, **halves), stop_after=5)  # between the third step's halves
    train(config := config_for(workspace, attempt=2, **halves))

    assert config.checkpoint.step == 2
    assert model_bytes(workspace) == model_bytes(workspace, "unbroken")


def interval(whole, pause, spot=True, **checkpoint):
    spec = parse_job(manifest(compute={"spot": spot}, checkpoint=checkpoint)).spec.built_in()
    return save_interval(spec, SaveTimes(whole, pause))


def test_the_interval_follows_from_the_saves_own_times():
    assert interval(3, 0.1) == 300  # the notice is enough
    assert interval(None, 0) == 60  # that is not known yet
    assert interval(20, 0.5) == 40
    assert interval(20, 20) == 759
    assert interval(20, 20, spot=False) == 1000
    assert interval(20, 20, everySeconds=5) == 5


@given(st.floats(10.1, 29), st.floats(0, 0.6))
def test_where_both_aims_can_hold_they_do(whole, pause):
    seconds = interval(whole, pause)
    assert pause / seconds <= 0.02
    assert seconds + whole <= 61
