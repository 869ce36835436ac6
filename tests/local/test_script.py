import json
import signal
import zipfile

from tests.client.test_commands import finetune
from tests.local.command import Run
from tests.samples import write_manifest
from tests.scripts import AWKWARD, BESIDE, EXAMPLES, PLAIN, custom, write_wheel


def test_a_plain_script_gets_its_arguments_environment_and_packages_unchanged(tmp_path):
    # It needs a package that only the environment around it has.
    metadata = "Metadata-Version: 2.1\nName: beside\nVersion: 1\nRequires-Dist: ray\n"
    write_wheel(tmp_path, "beside", 1, {"beside.py": BESIDE, "beside-1.dist-info/METADATA": metadata})
    with zipfile.ZipFile(tmp_path / "code.zip", "w") as archive:
        archive.writestr("project-main/train.py", PLAIN)
    env = {"PRICE": "${HOME} $(id)", "WORKERS": "1", "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}
    script = custom(script="train.py", source="code.zip", args=AWKWARD, env=env, pip=["beside"])

    with Run(write_manifest(tmp_path, **script), tmp_path / "run") as run:
        run.finish()

    log = (run.folder / "log.txt").read_text()
    assert f"arguments are {json.dumps(AWKWARD)}" in log
    assert f"worker has {json.dumps(['beside', env['PRICE']])}" in log
    assert run.result == {"formatVersion": 1, "steps": 0, "resumedFromStep": 0, "metrics": {}}


def test_a_failure_is_named_and_mended_code_needs_another_folder(tmp_path):
    (tmp_path / "train.py").write_text("import atexit\natexit.register(print, 'bye')\n{}['rate']")
    manifest = write_manifest(tmp_path, **custom(script="train.py"))
    with Run(manifest, tmp_path / "run") as run:
        run.finish(1)
    (tmp_path / "train.py").write_text("pass")

    assert "The script ended with exit code 1. KeyError: 'rate'" in run.stderr.splitlines()[-1]
    assert "other code or arguments" in finetune("run", manifest, "--run-dir", run.folder).stderr


def test_the_trainer_example_saves_on_a_signal_and_resumes(workspace):
    arguments = [str(workspace / "train.csv"), "--model", str(workspace / "gpt2"), "--steps", "200"]
    script = custom(script="train.py", source=str(EXAMPLES / "trainer"), args=arguments)
    manifest = write_manifest(workspace, compute={"workers": 2}, **script)
    with Run(manifest, workspace / "run") as stopped:
        stopped.until((stopped.folder / "attempts/001-b.json").exists)
        stopped.process.send_signal(signal.SIGTERM)
        stopped.finish(130)
    with Run(manifest, workspace / "run") as resumed:
        resumed.finish()

    history = [json.loads(line) for line in (resumed.folder / "metrics.jsonl").read_text().splitlines()]
    losses = {point["step"]: point["loss"] for point in history if "loss" in point}
    assert 0 < resumed.result["resumedFromStep"] < resumed.result["steps"] == 200
    assert list(losses) == list(range(10, 201, 10))
    assert resumed.result["metrics"]["loss"] < losses[10]
    assert resumed.weights
