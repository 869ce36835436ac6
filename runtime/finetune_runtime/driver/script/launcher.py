"""Runs a user's script as the driver asks. It is copied, alone, into an image that has only Ray.

So it imports nothing of ours, and keeps to Python 3.9. It talks to the driver through files beside itself.
Each side holds a lock for as long as it lives.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import logging
import os
import signal
import site
import subprocess
import sys
import sysconfig
import time
import venv
from pathlib import Path
from typing import IO, Any

READY, LAUNCH_SPEC, OUTPUT, DRIVER_LOCK = "ready", "launch.json", "output", "driver"
SCRIPT_EXIT_CODE, JOB_EXIT_CODE = "script-exit-code", "job-exit-code"
LIBRARY = "lib"
POLL_SECONDS = 0.05


def hold(path: Path) -> IO[str]:
    """The file appears only once it is locked."""
    file = path.with_suffix(".new").open("w")
    fcntl.flock(file, fcntl.LOCK_EX)
    path.with_suffix(".new").rename(path)
    return file


def is_held(path: Path) -> bool:
    with contextlib.suppress(FileNotFoundError), path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def publish(path: Path, text: str) -> None:
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").rename(path)


def main(shared: Path) -> int:
    script = None
    with hold(shared / READY), (shared / OUTPUT).open("w") as output:
        while is_held(shared / DRIVER_LOCK) and not (shared / JOB_EXIT_CODE).exists():
            if script is None and (shared / LAUNCH_SPEC).exists():
                command = [sys.executable, __file__, "script"]
                script = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
                )
            elif script and script.poll() is not None and not (shared / SCRIPT_EXIT_CODE).exists():
                publish(shared / SCRIPT_EXIT_CODE, str(script.returncode))
            time.sleep(POLL_SECONDS)
        if script:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(script.pid, signal.SIGKILL)
    return _job_exit_code(shared)


def detached(shared: Path) -> int:
    """`main`, in a process that is not this one's descendant. When a RayJob is deleted, Ray kills all of
    those at once, and the script could not save."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.setsid()
            if os.fork() == 0:
                main(shared)
        except Exception:
            logging.exception("The launcher failed.")
        finally:
            os._exit(0)
    os.close(writer)
    os.waitpid(child, 0)
    os.read(reader, 1)  # until the other end is closed
    return _job_exit_code(shared)


def _job_exit_code(shared: Path) -> int:
    return int((shared / JOB_EXIT_CODE).read_text()) if (shared / JOB_EXIT_CODE).exists() else 1


def exec_script(shared: Path) -> None:
    launch_spec = json.loads((shared / LAUNCH_SPEC).read_text())
    variables, paths = launch_spec["variables"], [str(shared / LIBRARY)]
    if launch_spec["pip"]:
        paths += _install_everywhere(launch_spec["pip"], launch_spec["packages"])
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [paths[-1], os.environ.get("PYTHONPATH")]))
    runtime = {"env_vars": variables, "py_modules": [str(path) for path in (shared / LIBRARY).iterdir()]}
    if launch_spec["ships_code"]:
        runtime["working_dir"] = launch_spec["folder"]
    # Ray's job API passes a job's environment to its driver the same way. The script's own overrides it.
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")) | {"runtime_env": runtime}
    os.environ.update(
        variables, RAY_JOB_CONFIG_JSON_ENV_VAR=json.dumps(job), RAY_OVERRIDE_JOB_RUNTIME_ENV="1"
    )
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*paths, os.environ.get("PYTHONPATH")]))
    os.chdir(launch_spec["folder"] or ".")
    os.execv(sys.executable, [sys.executable, "-u", "--", launch_spec["script"], *launch_spec["args"]])


def _install_everywhere(packages: list[str], folder: str) -> list[str]:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    ray.init(address=os.environ.get("RAY_ADDRESS", "auto"), logging_level=logging.ERROR)
    install: Any = ray.remote(num_cpus=0)(_install)
    nodes = [
        NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in ray.nodes() if node["Alive"]
    ]
    done = ray.get([install.options(scheduling_strategy=node).remote(packages, folder) for node in nodes])
    ray.shutdown()
    for _, problem in done:
        if problem:
            sys.exit(f"{problem}\npip could not install spec.custom.pip. {problem.splitlines()[-1]}")
    return [done[0][0]]


def _install(packages: list[str], folder: str) -> tuple[str, str]:
    """Into an environment that sees the image's packages. Ray's own `pip` would first copy all of those."""
    venv.create(folder, symlinks=True)
    library = sysconfig.get_path("purelib", "posix_prefix", {"base": folder})
    Path(library, "image.pth").write_text("\n".join([*site.getsitepackages(), site.getusersitepackages()]))
    command = [f"{folder}/bin/python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    done = subprocess.run([*command, "--", *packages], capture_output=True, text=True)
    return library, (done.stderr.strip() or "pip failed.") if done.returncode else ""


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    if "script" in sys.argv[1:]:
        exec_script(here)
    sys.exit(detached(here) if "detached" in sys.argv[1:] else main(here))
