"""What the SDK does before, or without, a cluster."""

import json
import shutil

import pytest

from finetune import Client, ClusterUnreachable, FineTuneJob, InvalidJob
from finetune.cluster.uploads import with_uploads
from finetune.manifest import read_override
from finetune.tables import Table
from finetune_api.status import Status
from tests.client.test_commands import finetune
from tests.engine.runs import config_for, train
from tests.samples import write_manifest
from tests.scripts import custom


def test_overrides_are_read_as_a_manifest_is(workspace):
    typed = ["training.learningRate=2e-5", "metadata.name=b", "spec.data.validation=", "model.lora={}"]
    typed += ["sweep.grid.training.seed=[1, 2]", "metadata.labels.example.com/team=a"]

    job = FineTuneJob.from_file(write_manifest(workspace), dict(map(read_override, typed)))

    assert (job.name, job.spec.training.learning_rate, job.spec.data.validation) == ("b", 2e-5, None)
    assert (job.spec.model.lora.rank, job.spec.sweep.grid.to_json()) == (16, {"training.seed": [1, 2]})
    assert job.metadata.labels == {"example.com/team": "a"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("epochs", "write FIELD=VALUE"),
        ("training.epoch=1", "did you mean epochs?"),
        ("task.x=1", "not a section"),
    ],
)
def test_a_bad_override_gives_one_line(workspace, change, message):
    done = finetune("render", write_manifest(workspace), "--set", change)
    assert (done.exit_code, done.stderr.count("\n"), message in done.stderr) == (2, 1, True)


def test_local_files_become_uploads_whose_names_follow_their_contents(workspace):
    manifest = write_manifest(workspace, data={"train": "t*.csv", "validation": "s3://team/dev.csv"})
    spec, uploads = with_uploads(FineTuneJob.from_file(manifest))
    (workspace / "train.csv").write_text("text,label\na,b\n")
    changed, _ = with_uploads(FineTuneJob.from_file(manifest))

    assert spec["data"]["validation"] == "s3://team/dev.csv"
    assert (
        uploads[spec["data"]["train"].removeprefix("upload://").replace("t*", "train")]
        == workspace / "train.csv"
    )
    assert uploads[spec["model"]["name"].removeprefix("upload://") + "/config.json"].is_file()
    assert (changed["model"] == spec["model"], changed["data"] == spec["data"]) == (True, False)


def test_each_of_a_list_is_uploaded_and_an_archive_whole(workspace):
    shutil.make_archive(workspace / "all", "zip", workspace, "dev.csv")
    manifest = write_manifest(workspace, data={"train": ["train.csv", "s3://team/a.csv", "all.zip/dev.csv"]})

    spec, uploads = with_uploads(FineTuneJob.from_file(manifest))

    plain, remote, zipped = (each.removeprefix("upload://") for each in spec["data"]["train"])
    assert (uploads[plain], remote) == (workspace / "train.csv", "s3://team/a.csv")
    assert uploads[zipped.removesuffix("/dev.csv")] == workspace / "all.zip"


def test_a_script_goes_with_its_modules_and_nothing_else(workspace):
    for name in ("train.py", "helpers.py", ".env"):
        (workspace / name).touch()
    spec, uploads = with_uploads(
        FineTuneJob.from_file(write_manifest(workspace, **custom(script="train.py")))
    )
    assert sorted(path.name for path in uploads.values()) == ["helpers.py", "train.py"]
    assert spec["custom"]["source"].startswith("upload://")


@pytest.mark.parametrize("argument", ["train.csv", "--data=train.csv"])
def test_a_scripts_local_data_is_not_left_behind_without_a_word(workspace, argument):
    (workspace / "train.py").touch()
    script = custom(script="train.py", args=["x" * 5000, argument])
    with pytest.raises(InvalidJob, match=r"cannot see the local file train\.csv\. Set spec\.custom\.source"):
        with_uploads(FineTuneJob.from_file(write_manifest(workspace, **script)))


def test_a_hub_name_stays_and_a_missing_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec = {"task": "sft", "model": {"name": "org/model"}}
    assert with_uploads(FineTuneJob.of("a", **spec, data={"train": "gs://b/a.csv"}))[1] == {}
    with pytest.raises(InvalidJob, match=r"spec\.data\.train: there is no"):
        with_uploads(FineTuneJob.of("a", **spec, data={"train": "a.csv"}))


def test_in_a_notebook_users_text_stays_text(workspace):
    job = FineTuneJob.from_file(write_manifest(workspace))
    job = job.replace(status=Status(phase="Failed", reason="<i>", message="<img src=x>"))
    assert "&lt;img src=x&gt;" in job._repr_html_()
    assert "&lt;i&gt;" in Table([job])._repr_html_()


@pytest.mark.parametrize("command", [["list"], ["status", "a"], ["doctor"], ["logs", "a"], ["queues"]])
def test_without_a_cluster_there_is_one_line(tmp_path, command):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    for options, message in [
        (["--kubeconfig", tmp_path / "absent"], "No cluster to use: there is no"),
        (["--kubeconfig", tmp_path / "config", "--context", "other"], "No cluster to use"),
        (["--kubeconfig", tmp_path / "config"], "The cluster at https://127.0.0.1:1 does not answer"),
    ]:
        for done in (finetune(*command, *options), finetune(*options, *command)):
            assert (done.exit_code, done.stderr.count("\n"), message in done.stderr) == (3, 1, True), (
                done.stderr
            )
    with pytest.raises(ClusterUnreachable):
        Client(server="https://127.0.0.1:1", token="t").list()


@pytest.mark.parametrize(
    ("task", "given", "field"),
    [
        ("text-classification", "my plum", "labels"),
        ("image-classification", "{home}/dev-images/red/0.png", "labels"),
        ("masked-lm", "my [MASK]", "labels"),
        ("sft", "my plum", "text"),
    ],
)
def test_predict_tries_each_kind_of_model(workspace, task, given, field):
    train(config_for(workspace, task=task, training={"maxSteps": 2}))

    done = finetune("predict", workspace / "run", given.format(home=workspace), "-o", "json")

    assert json.loads(done.stdout)[0].keys() == {"input", field}


def test_completion_knows_the_commands():
    assert "_FINETUNE_COMPLETE=bash_complete" in finetune("completion", "bash").stdout


def test_a_missing_login_plugin_is_named(tmp_path):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "absent-auth-plugin"}
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": "u", "user": {"exec": plugin}}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    done = finetune("list", "--kubeconfig", tmp_path / "config")
    assert (done.exit_code, "absent-auth-plugin, which is not on the PATH" in done.stderr) == (3, True)
