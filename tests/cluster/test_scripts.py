"""`task: custom`."""

import json
import re
from importlib.metadata import distribution

from tests.cluster.cluster import apply, core_object, in_shell, kubectl, on_volume, submit
from tests.scripts import AWKWARD, BESIDE, EXAMPLES, PLAIN, custom, write_wheel


def test_a_plain_script_in_an_image_with_only_ray_gets_its_arguments_unchanged(pytestconfig):
    apply(core_object("ConfigMap", "plain", data={"train.py": PLAIN, "beside.py": BESIDE}))
    env = {"PRICE": "$(HOME) ${HOME} $$", "WORKERS": "2"}
    script = custom(script="train.py", source="configmap://plain", args=AWKWARD, env=env)
    compute = {"workers": 2, "gpusPerWorker": 1}
    job = submit("plain", image=pytestconfig.getoption("ray_image"), compute=compute, **script)

    status = job.until_phase("Succeeded")

    log = job.read("log.txt")
    assert f"arguments are {json.dumps(AWKWARD)}" in log
    assert f"worker has {json.dumps(['beside', env['PRICE']])}" in log
    assert "libraries are in /usr/local/nvidia/lib64" in log
    assert (status["retries"], status.get("model")) == (0, None)
    assert status["usage"]["gpuSeconds"] == 2 * status["usage"]["seconds"] > 0
    job.until_no_pods()


def test_a_failing_script_is_retried_with_its_first_code_and_then_explained(pytestconfig):
    apply(core_object("ConfigMap", "failing", data={"train.py": "{}['rate']"}))
    script = custom(script="train.py", source="configmap://failing")
    job = submit("failing", image=pytestconfig.getoption("ray_image"), limits={"retries": 1}, **script)
    job.until(lambda status: [a for a in status.get("attempts", []) if a["reason"] == "ScriptFailed"])
    kubectl("delete", "configmap", "failing")
    absent = submit("absent", image=pytestconfig.getoption("ray_image"), queue={"name": "held"}, **script)

    status = job.until_phase("Failed")

    assert [attempt["reason"] for attempt in status["attempts"]] == ["ScriptFailed"] * 2
    assert "KeyError: 'rate'" in status["message"]
    assert "is no ConfigMap in this namespace" in absent.until_phase("Failed")["message"]
    job.until_no_pods()


def test_the_lightning_example_shows_its_progress_and_continues_after_its_rayjob_is_deleted(tmp_path):
    for name in (
        "lightning",
        "lightning_utilities",
        "pytorch_lightning",
        "torchmetrics",
    ):  # pods have no index
        installed = distribution(name)
        files = {
            str(f): f.read_binary() for f in installed.files if f.suffix != ".pyc" and ".." not in f.parts
        }
        write_wheel(tmp_path, name, installed.version, files)
    kubectl("cp", str(tmp_path), "shell:/storage/wheels")
    in_shell("chmod", "-R", "a+rX", "/storage/wheels")
    code = (EXAMPLES / "lightning/train.py").read_text()
    apply(core_object("ConfigMap", "lightning", data={"train.py": code}))
    claim = "/mnt/claims/storage"
    arguments = [f"{claim}/train.csv", f"{claim}/dev.csv", f"--model={claim}/model"]
    script = custom(
        script="train.py",
        source="configmap://lightning",
        args=[*arguments, "--epochs=10", "--batch-size=2", "--learning-rate=0.002"],
        pip=["lightning"],
        env={"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": f"{claim}/wheels"},
    )
    job = submit("lightning", compute={"memory": "6Gi"}, checkpoint={"everySeconds": 0}, **script)

    job.until_training(steps=20)
    row = kubectl("get", "ftj", job.name, "--no-headers")
    kubectl("delete", "rayjob", job.status["rayJob"], "--wait=false")
    status = job.until_phase("Succeeded")

    assert re.match(r"lightning +Running +Training +one-job +\d+/500 +\d\.\d+", row)
    first, second = status["attempts"]
    assert 0 < first["lastStep"] == second["firstStep"] < second["lastStep"] == 500
    assert (status["preemptions"], status["retries"], status["stepsRepeated"]) == (1, 0, 0)
    assert status["metrics"]["accuracy"] > 0.9
    assert "model.safetensors" in in_shell("ls", on_volume(status["model"]))
