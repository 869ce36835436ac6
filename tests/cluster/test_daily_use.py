"""The command line and the SDK, for a user who has only the chart's role."""

import base64
import hashlib
import json
import os
import random
import re
import shlex
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
import yaml
from nbclient import NotebookClient

from finetune import Client, FineTuneJob, InvalidJob, JobNotFound, WaitTimeout
from tests.client.test_commands import finetune
from tests.cluster.cluster import (
    NAMESPACE,
    NEVER_STARTS,
    Job,
    apply,
    cluster_manifest,
    held_after,
    in_shell,
    kubectl,
    on_volume,
    submit,
    token_of,
    write_kubeconfig,
)
from tests.cluster.resetting_proxy import ResettingProxy
from tests.manual import block_with
from tests.samples import TOPICS, merged, write_manifest
from tests.scripts import EXAMPLES
from tests.waiting import until

BIN = Path(sys.executable).parent


@pytest.fixture
def user(workspace, tmp_path):
    """Runs a command in the workspace."""
    kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", token_of("finetune-editor"))
    environment = os.environ | {"KUBECONFIG": str(kubeconfig), "PATH": f"{BIN}:{os.environ['PATH']}"}

    def run(*command, code=0, background=False):
        options = {"cwd": workspace, "env": environment, "text": True}
        if background:
            return subprocess.Popen(command, stdout=subprocess.PIPE, **options)
        done = subprocess.run(command, capture_output=True, timeout=300, **options)
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    run.environment = environment
    return run


def test_the_readmes_way_from_a_csv_to_a_prediction(user, workspace):
    lines = re.findall(r"^finetune .*", block_with("finetune init", "README.md"), re.MULTILINE)
    left = [shlex.split(line, comments=True) for line in lines]

    def readme(command):
        assert left[0][1] == command
        return user(*left.pop(0))

    def gpus_of(name):
        queues = json.loads(user("finetune", "queues", "-o", "json"))
        return next((queue["gpusUsed"], queue["gpusFree"]) for queue in queues if queue["name"] == name)

    assert "FAILED" not in readme("doctor")
    submit("holder", **NEVER_STARTS).until_phase("Starting")
    until(lambda: gpus_of("one-job") == (1, {"finetune-test": 1}), 30)  # Kueue counts a moment later

    (workspace / "train.csv").rename(workspace / "tickets.csv")
    readme("init")
    tiny = {"model": {"name": "./model"}, "compute": {"cpu": 1, "memory": "3Gi"}} | held_after(5)
    manifest = workspace / "job.yaml"
    manifest.write_text(yaml.safe_dump(merged(yaml.safe_load(manifest.read_text()), {"spec": tiny})))
    readme("submit")
    job = Job("tickets")
    job.until(lambda status: status.get("queuePosition"))
    assert "position 1" in readme("status")
    assert "WaitingForQuota" in user("kubectl", "finetune", "list", "-n", NAMESPACE)
    user("finetune", "wait", job.name, "--timeout=1", code=124)

    with user("finetune", "logs", "-f", job.name, background=True) as following:
        try:
            user("finetune", "delete", "holder")
            job.until_training(steps=5)
            readme("suspend")
            saved = job.until(lambda status: status["attempts"][0]["reason"] == "Stopped")
            assert (saved["phase"], saved["checkpoint"]["step"]) == ("Suspended", saved["progress"]["step"])
            user("finetune", "report", job.name, "so-far.html")
            readme("resume")
            waited = readme("wait")
            followed = following.communicate(timeout=60)[0]
        finally:
            following.kill()

    assert "0 preemptions, 1 suspensions, 0 retries; 0 steps repeated" in waited
    assert "\x1b" not in waited
    assert "Attempt 1 ends" in followed
    assert "Attempt 2 ends" in followed
    assert "Training loss" in (workspace / "so-far.html").read_text()
    until(lambda: not job.pods())
    assert user("finetune", "logs", job.name) == followed
    readme("download")
    assert set(re.findall(r"(\w+) [01]\.\d+", readme("predict"))) == set(TOPICS)
    readme("report")
    assert "Validation accuracy" in (workspace / "tickets-report.html").read_text()
    assert not left


def test_no_permission_and_no_such_job_are_each_one_line(user, workspace, tmp_path):
    viewer = write_kubeconfig(tmp_path / "viewer", token_of("finetune-viewer"))
    stranger = write_kubeconfig(tmp_path / "stranger", "made-up")
    submit("theirs", suspend=True)
    answers = {
        "There is no FineTuneJob absent": user("finetune", "status", "absent", code=2),
        "Ask for the role finetune-editor": user("finetune", "list", "-A", code=3),
        "No permission": user("finetune", "delete", "theirs", "--kubeconfig", viewer, code=3),
        "Log in again": user("finetune", "list", "--kubeconfig", stranger, code=3),
    }
    for expected, answer in answers.items():
        assert expected in answer
        assert answer.count("\n") == 1
    assert "theirs" in user("finetune", "list", "--kubeconfig", viewer)
    assert "you may not create finetunejobs" in user("finetune", "doctor", "--kubeconfig", viewer, code=1)


def test_the_sdk_logs_in_with_a_token_and_never_mistakes_a_namesake(tmp_path):
    cluster = json.loads(write_kubeconfig(tmp_path / "kubeconfig", "").read_text())["clusters"][0]["cluster"]
    (tmp_path / "ca.crt").write_bytes(base64.b64decode(cluster["certificate-authority-data"]))
    token = token_of("finetune-editor")
    client = Client(NAMESPACE, server=cluster["server"], token=token, ca_file=tmp_path / "ca.crt")
    spec = {"task": "sft", "model": {"name": "a/b"}, "data": {"train": "s3://a/b.jsonl"}, "suspend": True}

    first = client.submit(FineTuneJob.of("twice", **spec))
    with pytest.raises(WaitTimeout, match="finetune resume twice"):
        client.wait(first, timeout=2)
    with pytest.raises(InvalidJob, match=r"^spec\.training: cannot change once the job is created"):
        client.submit(FineTuneJob.of("twice", training={"epochs": 9}, **spec))
    kubectl("delete", "ftj", "twice")
    client.submit(FineTuneJob.of("twice", **spec))

    with pytest.raises(JobNotFound, match="another job has its name"):
        client.delete(first)
    assert [job.name for job in client.list()] == ["twice"]


def test_submit_survives_connections_that_are_reset_and_takes_up_an_abandoned_upload(workspace, tmp_path):
    (workspace / "model/large").write_bytes(random.Random(0).randbytes(7 * 2**20))
    abandoned = cluster_manifest("sample", limits={"startSeconds": 1})
    abandoned["metadata"]["annotations"] = {"finetune.dev/uploading": "true"}
    apply(abandoned)
    assert Job("sample").until_phase("Failed")["reason"] == "UploadAbandoned"
    manifest = write_manifest(workspace, queue={"name": "held"})

    with ResettingProxy() as proxy:
        kubeconfig = write_kubeconfig(tmp_path / "proxied", token_of("finetune-editor"), proxy.cluster)
        done = finetune("submit", manifest, "--kubeconfig", kubeconfig)

    assert done.exit_code == 0, done.output
    assert min(proxy.resets.values()) > 0
    uploads = f"{on_volume(Job('sample').until_reason('QueueInactive')['runFolder'])}/uploads"
    expected = hashlib.sha256((workspace / "model/large").read_bytes()).hexdigest()
    assert in_shell("sh", "-c", f"sha256sum {uploads}/*/large").split()[0] == expected


def test_the_manuals_python(user, workspace):
    write_manifest(workspace, compute={"cpu": 1, "memory": "3Gi"})
    assert "'accuracy'" in user("python", "-c", block_with("Client()", "docs/commands.md", "python"))
    assert (workspace / "sample-model/model.safetensors").exists()


def test_the_example_notebook(user, workspace):
    notebook = nbformat.read(EXAMPLES / "notebook.ipynb", as_version=4)
    (settings,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    settings.source += "\nmodel = './model'\ncompute = {'cpu': 1, 'memory': '3Gi'}"
    (workspace / "support-intents").symlink_to(EXAMPLES / "support-intents")

    NotebookClient(notebook, timeout=300).execute(cwd=workspace, env=user.environment)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    tables = [output.data["text/html"] for output in outputs if "text/html" in output.get("data", {})]
    for table, expected in zip(tables, ["one-job", "intents", "Succeeded", "accuracy"], strict=True):
        assert expected in table
    assert "'label'" in outputs[-1].data["text/plain"]
