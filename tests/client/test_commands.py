"""The commands, up to the point where Ray would start."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from finetune.cli import main
from tests.samples import write_csv, write_manifest

EXAMPLES = Path(__file__).parents[2] / "examples"


def finetune(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_check_counts_rows_and_labels_and_writes_nothing(workspace):
    write_csv(workspace / "dev.csv", [("apple " * 20, "fruit"), ("apple " * 14, "fruit")])
    manifest = write_manifest(workspace, training={"maxLength": 16})
    before = files_in(workspace)

    found = json.loads(finetune("check", manifest, "--json").stdout)

    assert found["rows"] == {"train": 100, "validation": 2}
    assert found["labels"] == {"bird": 33, "fruit": 34, "tool": 33}
    assert found["truncated"] == {"train": 0, "validation": 1}
    assert files_in(workspace) == before


def test_without_validation_data_a_share_is_held_out(workspace):
    found = json.loads(
        finetune("check", write_manifest(workspace, data={"validation": None}), "--json").stdout
    )
    assert found["rows"] == {"train": 90, "validation": 10}


@pytest.mark.parametrize("command", ["check", "run"])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": {"train": "absent.csv"}}, "spec.data.train: cannot read"),
        ({"data": {"validation": "model"}}, "spec.data.validation: cannot read"),
        ({"data": {"train": "pvc://claim/a.csv"}}, "volume claim"),
        ({"data": {"columns": {"label": "class"}}}, "there is no column 'class' among: text, label"),
        ({"model": {"name": "./absent"}}, "spec.model.name: there is no folder"),
        ({"model": {"name": "."}}, "holds no weights"),
        ({"model": {"name": "not a name"}}, "is neither a folder nor a model"),
        ({"output": "train.csv/runs"}, "output: cannot write to"),
        ({"training": {"maxLength": 65}}, "the model takes at most 64"),
        ({"training": {"epochs": -1}}, "spec.training.epochs"),
        ({"resumeFrom": "absent"}, "spec.resumeFrom"),
    ],
)
def test_bad_input_gives_one_line_and_changes_nothing(workspace, command, changes, message):
    manifest = write_manifest(workspace, **changes)
    before = files_in(workspace)

    result = finetune(command, manifest)

    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
    assert files_in(workspace) == before


def test_a_model_without_its_tokenizer_is_refused(workspace):
    for path in workspace.glob("model/tokenizer*"):
        path.unlink()
    assert "has no tokenizer files" in finetune("check", write_manifest(workspace)).stderr


def test_a_folder_of_someone_elses_files_is_not_taken_for_a_run(workspace):
    result = finetune("run", write_manifest(workspace), "--run-dir", workspace)
    assert result.exit_code == 2
    assert "already holds model" in result.stderr


def test_a_name_that_the_hub_does_not_know(workspace):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(401)  # what the Hub answers a visitor without a token
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        environment = {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
        command = [
            sys.executable,
            "-m",
            "finetune",
            "run",
            write_manifest(workspace, model={"name": "org/typo"}),
        ]
        done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
        hub.shutdown()

    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "spec.model.name: org/typo" in done.stderr
    assert "Check the spelling" in done.stderr


@pytest.mark.parametrize("example", ["gpu.yaml", "support-intents/cluster.yaml"])
def test_render_prints_a_rayjob_without_loading_heavy_libraries(example):
    command = [sys.executable, "-X", "importtime", "-m", "finetune", "render", EXAMPLES / example]
    done = subprocess.run(command, capture_output=True, text=True, check=True)

    assert yaml.safe_load(done.stdout)["kind"] == "RayJob"
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pydantic" in imported
    assert not imported & {"ray", "torch", "kopf", "kubernetes", "pyarrow"}
