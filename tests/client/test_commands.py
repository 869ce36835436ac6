"""The commands, up to the point where Ray would start."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from finetune.cli import main
from tests.samples import sample_rows, task_changes, write_csv, write_manifest

EXAMPLES = Path(__file__).parents[2] / "examples"


def finetune(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_check_counts_rows_and_labels_and_writes_nothing(workspace):
    write_csv(
        workspace / "dev.csv", [("apple " * 20, "fruit"), ("apple " * 14, "fruit"), sample_rows(100)[50]]
    )
    manifest = write_manifest(workspace, training={"maxLength": 16})
    before = files_in(workspace)

    found = json.loads(finetune("check", manifest, "--json").stdout)

    assert found["rows"] == {"train": 100, "validation": 3}
    assert found["labels"] == {"bird": 33, "fruit": 34, "tool": 33}
    assert found["truncated"] == {"train": 0, "validation": 1}
    assert found["overlap"] == 1
    lengths = sorted(len(text.split()) + 2 for text, _ in sample_rows(100))
    assert found["tokens"] == {
        "median": lengths[50],
        "p95": lengths[95],
        "longest": 13,
        "total": sum(lengths),
    }
    shown = finetune("check", manifest).stdout
    assert "Rows cut to 16 tokens (spec.training.maxLength): 1, or 1.0%." in shown
    assert "Validation rows that are training rows too: 1." in shown
    assert files_in(workspace) == before


def test_without_validation_data_a_share_is_held_out(workspace):
    write_csv(
        workspace / "train.csv", [(f"{text} {n}", label) for n, (text, label) in enumerate(sample_rows(100))]
    )
    found = json.loads(
        finetune("check", write_manifest(workspace, data={"validation": None}), "--json").stdout
    )
    assert found["rows"] == {"train": 90, "validation": 10}


@pytest.mark.parametrize("command", ["check", "run"])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": {"train": "absent.csv"}}, "spec.data.train: cannot read"),
        ({"data": {"validation": "model/model.safetensors"}}, "should end in one of .csv"),
        ({"data": {"train": "pvc://claim/a.csv"}}, "volume claim"),
        ({"data": {"columns": {"label": "class"}}}, "there is no column 'class' among: text, label"),
        ({"model": {"name": "./absent"}}, "spec.model.name: there is no folder"),
        ({"model": {"name": "."}}, "holds no weights"),
        ({"model": {"name": "not a name"}}, "is neither a folder nor a model"),
        ({"output": "train.csv/runs"}, "output: cannot write to"),
        ({"training": {"maxLength": 65}}, "the model takes at most 64"),
        ({"training": {"epochs": -1}}, "spec.training.epochs"),
        ({"data": {"train": "*.tsv"}}, "there is no such file"),
        ({"data": {"encoding": "ansi-ish"}}, "spec.data.encoding: 'ansi-ish' is not known"),
        ({"data": {"columns": {"text": 1}}}, "spec.data.columns.label: is required"),
        ({"task": "causal-lm"}, "is a bert model, which cannot do causal-lm"),
        ({"model": {"lora": {"targetModules": ["query", "vale"]}}}, "is named 'vale'. There are: dense, key"),
        ({"publish": {"repo": "team/model"}}, "spec.publish: there is no HF_TOKEN"),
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


def test_a_header_alone_is_refused(workspace):
    write_csv(workspace / "train.csv", [])
    assert "train.csv: there are no rows" in finetune("check", write_manifest(workspace)).stderr


def test_a_model_without_its_tokenizer_is_refused(workspace):
    for path in workspace.glob("model/tokenizer*"):
        path.unlink()
    assert "has no tokenizer files" in finetune("check", write_manifest(workspace)).stderr


def test_a_folder_of_someone_elses_files_is_not_taken_for_a_run(workspace):
    result = finetune("run", write_manifest(workspace), "--run-dir", workspace)
    assert result.exit_code == 2
    assert "already holds model" in result.stderr


@pytest.mark.parametrize("example", sorted(path.parent.name for path in EXAMPLES.glob("*/local.yaml")))
def test_each_examples_data_fits_its_manifest(workspace, example):
    job = yaml.safe_load((EXAMPLES / example / "local.yaml").read_text())
    folder = (
        shutil.copytree(EXAMPLES, workspace / "examples", ignore=shutil.ignore_patterns("runs")) / example
    )
    job["spec"]["model"]["name"] = task_changes(job["spec"]["task"], f"{workspace}/")["model"]["name"]
    (folder / "local.yaml").write_text(yaml.safe_dump(job))

    found = json.loads(finetune("check", folder / "local.yaml", "--json").stdout)

    assert min(found["rows"].values()) > 0
    assert found["skipped"] == {"train": 0, "validation": 0}


@pytest.mark.parametrize("example", ["gpu-llm.yaml", "support-intents/cluster.yaml"])
def test_render_prints_a_rayjob_without_loading_heavy_libraries(example):
    command = [sys.executable, "-X", "importtime", "-m", "finetune", "render", EXAMPLES / example]
    done = subprocess.run(command, capture_output=True, text=True, check=True)

    assert yaml.safe_load(done.stdout)["kind"] == "RayJob"
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pydantic" in imported
    assert not imported & {"ray", "torch", "kopf", "kubernetes", "pyarrow"}


@pytest.mark.parametrize(
    ("task", "text", "learnt"),
    [
        ("text-classification", "[CLS] {} [SEP]", ["fruit"]),
        ("multi-label-classification", "[CLS] {} [SEP]", ["fruit"]),
        ("sft", "<|start|>user\n{}<|end|>\n<|start|>assistant\nfruit<|end|>", ["fruit<|end|>"]),
    ],
)
def test_check_shows_rows_as_the_model_sees_them(workspace, task, text, learnt):
    manifest = write_manifest(workspace, **task_changes(task))

    examples = json.loads(finetune("check", manifest, "--rows=2", "--json").stdout)["examples"]

    assert len(examples) == 2
    assert examples[0] == {"text": text.format(sample_rows(100)[0][0]), "learnt": learnt}
    assert f"⟦{learnt[0]}⟧" in finetune("check", manifest, "--rows=1").stdout


@pytest.mark.parametrize("task", ["causal-lm", "masked-lm", "text-regression", "image-classification"])
def test_check_marks_what_each_other_task_learns(workspace, task):
    assert (
        finetune("check", write_manifest(workspace, **task_changes(task)), "--rows=1").stdout.count("⟦") > 1
    )


@pytest.mark.parametrize(
    "change",
    [
        "tracking.mlflow.uri=http://bob:SEKRET@127.0.0.1:1",
        "data.train=s3://key:SEK/RET@bucket/a.csv",
        "data.train=['https://127.0.0.1:1/a.csv?signature=SEKRET']",
        "output=['https://SEKRET@127.0.0.1:1/" + "a" * 99 + "']",
    ],
)
def test_a_secret_in_an_address_is_not_repeated(workspace, change):
    done = finetune("check", write_manifest(workspace), "--set", change)
    assert (done.exit_code, "SEK" in done.stderr, "***" in done.stderr) == (2, False, True)


def test_a_ctrl_c_during_the_first_imports_is_no_traceback():
    interrupted = (
        "import sys\n"
        "class Finder:\n"
        "    def find_spec(name, *_):\n"
        "        if name == 'pydantic': raise KeyboardInterrupt\n"
        "sys.meta_path.insert(0, Finder)\n"
        "from finetune.__main__ import main; main()"
    )
    done = subprocess.run([sys.executable, "-c", interrupted], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "Stopped.\n")
