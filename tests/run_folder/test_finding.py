"""Which folder a local run takes when its data is a folder that holds other things too."""

import shutil

import pytest

from finetune import FineTuneJob
from finetune_runtime.data.sources import Source
from finetune_runtime.driver.setup import build_train_config
from finetune_runtime.entrypoints.local.built_in import LocalBuiltIn
from tests.samples import task_changes, write_manifest


def local_run(manifest):
    return LocalBuiltIn(FineTuneJob.from_file(manifest), manifest.parent, manifest.parent.parent)


def begin(run):
    run.folder.attempts.path.local_path.mkdir(parents=True)
    (run.folder.attempts.path / "001-a.json").write(b"{}")
    run.folder.log.write(b"Some words.")
    build_train_config(run._inputs, run.folder, 1, None, None)
    return run.folder


@pytest.mark.parametrize("task", ["causal-lm", "image-classification"])
def test_runs_models_and_manifests_among_the_data_change_nothing(workspace, task):
    changes, home = task_changes(task), workspace / "train-images"
    shutil.copytree(workspace / changes["model"]["name"], home / "base")
    shutil.copy(workspace / "train.txt", home)
    changes |= {"model": {"name": "./base"}, "data": {"train": ".", "validation": None}}
    folder = begin(local_run(write_manifest(home, **changes)))

    (home / "report.html").touch()
    again = local_run(write_manifest(home, compute={"cpu": 3}, **changes))

    assert again.folder == folder
    assert again.check(0).dataset.rows == folder.dataset_manifest().dataset.rows


def test_a_run_whose_checksum_covers_all_files_as_the_first_releases_do_is_found(workspace, monkeypatch):
    (workspace / "train-images/README.md").write_text("Some words.")
    manifest = write_manifest(workspace, **task_changes("image-classification"))
    fresh = local_run(manifest).folder
    with monkeypatch.context() as released:
        released.setattr(Source, "_counts", lambda *_: True)
        folder = begin(local_run(manifest))

    assert local_run(manifest).folder == folder != fresh
    assert local_run(manifest).check(0).dataset.rows["train"] == 33
