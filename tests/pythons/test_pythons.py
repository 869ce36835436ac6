"""The parts that run on another Python than the project's own. `install` sets those up."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.gpu_check.parts import CHECKS
from finetune_runtime.driver.script import launcher
from finetune_runtime.driver.script.runner import install_launcher
from tests.waiting import until

ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")
SOURCE = os.pathsep.join(str(ROOT / folder) for folder in ("api", "client", "runtime"))


def python(version):
    return Path(os.environ["PYTHONS"], version, "bin/python")


def output_of(*command, **variables):
    done = subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-3000:]
    return done.stdout


def test_the_light_client_installs_and_runs_on_the_newest_python(tmp_path):
    output_of(UV, "venv", "--python", python("3.15"), tmp_path / "client")
    output_of(UV, "pip", "install", "--python", tmp_path / "client/bin/python", ROOT)
    finetune = tmp_path / "client/bin/finetune"

    output_of(finetune, "init", "examples/support-intents/train.csv", tmp_path / "job.yaml")
    assert "task: text-classification" in (tmp_path / "job.yaml").read_text()
    assert "kind: RayJob" in output_of(finetune, "render", "examples/gpu.yaml")
    refused = subprocess.run([finetune, "list", "--kubeconfig", "none"], capture_output=True, text=True)
    assert "No cluster to use" in refused.stderr


def test_make_finds_its_python_where_the_default_is_newer_or_says_how_to_get_it(tmp_path):
    (tmp_path / "python3").symlink_to(python("3.15"))
    for tool in ("bash", "dirname"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    find, wanted = ROOT / "scripts/find-python", (ROOT / ".python-version").read_text().strip()

    refused = subprocess.run([find], env={"PATH": tmp_path}, capture_output=True, text=True)
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert f"uv python install {wanted}" in refused.stderr

    (tmp_path / f"python{wanted}").symlink_to(Path(sys.executable).resolve())
    assert output_of(output_of(find, PATH=str(tmp_path)).strip(), "-V").startswith(f"Python {wanted}.")


SCRIPT = """
import pathlib, py_compile, sys
import finetune_script

for module in pathlib.Path(finetune_script.__file__).parent.glob("*.py"):
    py_compile.compile(module, doraise=True)
finetune_script.report(1, loss=0.5)
print(sys.version_info[:2], sys.argv[1:], finetune_script.must_stop(), finetune_script.latest_checkpoint())
"""


def test_the_launcher_runs_a_script_with_the_oldest_python_of_users_images(tmp_path):
    install_launcher(shared := tmp_path / "shared")
    (tmp_path / "train.py").write_text(SCRIPT)
    launch_spec = {"script": "train.py", "args": ["a b"], "folder": str(tmp_path), "ships_code": True}
    launcher.publish(shared / launcher.LAUNCH_SPEC, json.dumps(launch_spec | {"variables": {}, "pip": []}))

    with launcher.hold(shared / launcher.DRIVER_LOCK):
        process = subprocess.Popen([python("3.9"), shared / "launcher.py"])
        until((shared / launcher.SCRIPT_EXIT_CODE).exists)
        launcher.publish(shared / launcher.JOB_EXIT_CODE, "7")
        assert process.wait(10) == 7

    assert (shared / launcher.OUTPUT).read_text() == "(3, 9) ['a b'] False None\n"


def test_the_gpu_check_runs_with_a_gpu_hosts_python_and_torch():
    printed = output_of("make", "gpu-check", f"GPU_PYTHON={python('3.12')}", "GPU_CHECK=run --on-cpu")
    assert "unpadded" in printed
    assert "\nFailed: nothing\nNot reached: rungs, resume, fp16, qlora, memory, speed" in printed


def test_its_other_checks_do_too():
    """In one process, since loading torch takes longer than a check."""
    checks = [(part, name) for part, own in CHECKS.items() for name in own if part not in ("run", "memory")]
    code = f"from benchmarks.gpu_check.checks import *\nfor p, n in {checks}: print(run(p, CHECKS[p][n]))"
    printed = output_of(python("3.12"), "-c", code, PYTHONPATH=SOURCE)
    assert printed.count("unpadded") == len(checks)


def test_graphs_and_compiled_layers_run_with_a_gpu_hosts_python_and_torch():
    tests = ["tests/engine/test_fast_paths.py", "tests/engine/test_ladder.py"]
    chosen = "in_graphs or compiled_it or H100 and llama or (one_compiled and (gpt2 or llama or modernbert))"
    assert " passed" in output_of(python("3.12"), "-m", "pytest", *tests, "-k", chosen, PYTHONPATH=SOURCE)
