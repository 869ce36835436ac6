import gzip
import json
import os
import signal
import subprocess
import sys

import pytest

from finetune_api.reasons import JobError, Reason
from finetune_runtime.storage import storage_path
from finetune_runtime.storage.copies import upload_folder
from finetune_runtime.storage.errors import require_writable
from tests.client.test_commands import finetune
from tests.engine.runs import config_for, model_bytes, train
from tests.samples import task_changes, write_manifest
from tests.services.servers import S3_KEYS, free_ports


@pytest.fixture(params=["s3", "gs", "local"])
def folder(request, tmp_path):
    return (
        storage_path(tmp_path)
        if request.param == "local"
        else request.getfixturevalue(request.param) / tmp_path.name
    )


def test_every_storage_behaves_alike(folder):
    names = ["a.csv", "b [1] #2 é+%.csv", "sub/c.csv", "sub/d.txt"]
    assert (folder / "rows").iterdir() == []
    for name in names:
        (folder / "rows" / name).write(name.encode())
    (folder / "rows-2/e.csv").write(b"")

    def found(pattern):
        return [file.read().decode() for file in (folder / pattern).files()]

    assert [entry.name for entry in (folder / "rows").iterdir()] == [*names[:2], "sub"]
    assert found("rows") == names
    assert found("rows/*.csv") == names[:2]
    assert found("rows/**/*.csv") == names[:3]
    assert found("rows/b [1]*") == found(f"rows/{names[1]}") == [names[1]]
    assert found("row") == found("rows/a") == []
    with pytest.raises(FileNotFoundError):
        (folder / "rows/a").read()
    with pytest.raises(FileNotFoundError):
        (folder / "rows/a").sha256()
    (folder / "rows").remove()
    assert list(folder.files()) == [folder / "rows-2/e.csv"]


def test_listings_and_files_longer_than_one_request(bucket, tmp_path):
    for number in range(1010):
        (bucket / f"many/{number:04d}").write(b"")
    assert len((bucket / "many").iterdir()) == len((bucket / "many").files()) == 1010

    (tmp_path / "large").write_bytes(os.urandom(2**20) * 110)
    (bucket / "uploaded").upload(tmp_path / "large")
    (bucket / "written").write((tmp_path / "large").read_bytes())
    assert (
        (bucket / "uploaded").sha256()
        == (bucket / "written").sha256()
        == storage_path(tmp_path / "large").sha256()
    )


@pytest.mark.parametrize("task", ["text-classification", "image-classification"])
def test_from_and_to_a_bucket_a_stopped_job_ends_as_a_local_one(workspace, bucket, task):
    upload_folder(workspace, bucket)
    train(config_for(workspace, task=task))
    changes = task_changes(task, f"{bucket}/") | {"checkpoint": {"everySteps": 2, "keep": 1}}

    train(config_for(workspace, f"{bucket}/first", **changes), stop_after=5)
    config = config_for(workspace, f"{bucket}/second", resume_from=f"{bucket}/first", **changes)
    train(config)

    assert config.checkpoint.step > 0
    assert (bucket / "second/model/model.safetensors").read() == model_bytes(workspace)
    assert len({file.parent for file in (bucket / "second/checkpoints").files()}) <= 2
    (bucket / f"{changes['model']['name'].rpartition('/')[2]}/model.safetensors").write(b"another")
    with pytest.raises(JobError, match="has changed since the run began"):
        config_for(workspace, f"{bucket}/second", attempt=2, **changes)


def test_the_command_stops_and_continues_in_a_bucket(workspace, bucket):
    (bucket / "rows/part-1.csv.gz").write(gzip.compress((workspace / "train.csv").read_bytes()))
    changes = {
        "data": {"train": f"{bucket}/rows/*.gz"},
        "training": {"epochs": 30},
        "output": f"{bucket}/runs",
    }
    command = [sys.executable, "-m", "finetune", "run", write_manifest(workspace, **changes)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as first:
        next(line for line in first.stderr if line.startswith("Saved"))
        first.send_signal(signal.SIGTERM)
        first.communicate()
    second = subprocess.run(command, capture_output=True, text=True)

    assert (first.returncode, second.returncode) == (130, 0), second.stderr
    (run,) = (bucket / "runs").iterdir()
    assert second.stdout.endswith(f"Model: {run}/model\n")
    assert json.loads((run / "result.json").read())["resumedFromStep"] > 0
    log = (run / "log.txt").read().decode()
    assert all(f"Attempt {number} {event}" in log for number in (1, 2) for event in ("begins", "ends"))
    assert not any(secret in file.read() for file in run.files() for secret in (b"planted", b"PRIVATE KEY"))


def test_what_is_not_there_is_bad_input(workspace, bucket):
    protocol = bucket.uri[:2]
    for changes, message in (
        ({"data": {"train": f"{bucket}/absent.csv"}}, "spec.data.train: cannot read"),
        ({"data": {"train": f"{protocol}://absent/rows.csv"}}, "spec.data.train: cannot read"),
        ({"model": {"name": f"{bucket}/absent"}}, "spec.model.name: there is no folder"),
    ):
        result = finetune("check", write_manifest(workspace, **changes))
        assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_a_refusal_is_named_and_never_taken_for_an_empty_folder(s3, workspace, monkeypatch, new_clients):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(PermissionError):
        (s3 / "run/checkpoints").iterdir()
    for location in (f"{s3}/rows.csv", f"{s3}/rows/*.csv"):
        result = finetune("check", write_manifest(workspace, data={"train": location}))
        assert (result.exit_code, "Check the job's credentials" in result.stderr) == (2, True), result.stderr


def test_keys_that_may_only_read_are_found_out_before_training(s3, monkeypatch, new_clients):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "reader")
    with pytest.raises(JobError) as failure:
        require_writable(s3 / "run")
    assert failure.value.reason == Reason.OUTPUT_NOT_WRITABLE


def test_a_server_that_is_down_is_a_passing_fault(monkeypatch, new_clients):
    for name, value in (
        S3_KEYS | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_ports(1)[0]}", "AWS_MAX_ATTEMPTS": "1"}
    ).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(OSError, match="Could not connect"):
        storage_path("s3://team/run").iterdir()
    with pytest.raises(JobError) as failure:
        require_writable(storage_path("s3://team/run"))
    assert failure.value.reason == Reason.STORAGE_ERROR


def test_a_key_that_is_no_key_is_not_shown(workspace, monkeypatch, new_clients):
    monkeypatch.setenv("GOOGLE_CREDENTIALS", '{"private_key": "planted"}')
    result = finetune("check", write_manifest(workspace, data={"train": "gs://team/rows.csv"}))
    assert "GOOGLE_CREDENTIALS does not hold" in result.stderr
    assert "planted" not in result.stderr
