import ipaddress
import os
import pty
import signal
import socket
import threading
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.storage import storage_path
from tests.client.test_commands import files_in, finetune
from tests.local.command import Run
from tests.samples import RUN_FOLDER, sample_rows, write_csv, write_manifest, write_samples

STEPS_PER_EPOCH = 200
JOB = {"compute": {"workers": 2}, "training": {"epochs": 2}, "checkpoint": {"everySteps": 20}}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    write_samples(folder)
    write_csv(folder / "train.csv", sample_rows(16 * STEPS_PER_EPOCH))
    write_manifest(folder, **JOB)
    return folder


@pytest.fixture(scope="module")
def unbroken(home):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        with Run(home / "job.yaml", home / "unbroken", address) as run:
            run.until_saved(20)
            pids = {run.process.pid, *(process.pid for process in run.family())}
            run.sockets = [found for found in psutil.net_connections() if found.pid in pids]
            arguments = (argument for process in run.family() for argument in process.cmdline())
            run.session = next(each for each in arguments if each.startswith("--session_dir=")).partition(
                "="
            )[2]
            run.finish()
        proxy.setblocking(False)
        run.calls_out = []
        with suppress(BlockingIOError):
            run.calls_out.append(proxy.accept()[0].recv(200))
    return run


def test_it_ends_with_the_metrics_and_the_model(unbroken):
    result = unbroken.result

    assert (result["formatVersion"], result["steps"], result["resumedFromStep"]) == (1, 400, 0)
    assert result["rows"] == {"train": 3200, "validation": 31}
    assert result["truncated"] == result["skipped"] == {"train": 0, "validation": 0}
    assert result["metrics"]["accuracy"] == 1
    assert (result["execution"]["path"], result["execution"]["scaling"]["processes"]) == ("unpadded", 2)
    assert "  accuracy              1.0000\n" in unbroken.stdout
    assert unbroken.stdout.endswith(f"Model: {unbroken.folder}/model\n")
    assert sorted(path.name for path in unbroken.folder.iterdir()) == RUN_FOLDER


def test_off_a_terminal_there_is_one_plain_line_for_each_event(unbroken):
    lines = unbroken.stderr.splitlines()
    kinds = {"3,200", "Starting", "Training", "Step", "Saved", "Validation"}
    assert len(lines) == len(set(lines))
    assert {line.split()[0] for line in lines if "exchanging gradients" not in line} == kinds
    assert "newly initialized" in (unbroken.folder / "log.txt").read_text()


def test_it_leaves_no_folder_of_rays(unbroken):
    assert "session_" in unbroken.session
    assert not Path(unbroken.session).exists()


def test_it_stays_on_loopback(unbroken):
    def is_loopback(address):
        address = ipaddress.ip_address(address.ip)
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback

    assert sum(found.status == psutil.CONN_LISTEN for found in unbroken.sockets) > 5
    assert [s for s in unbroken.sockets if not all(map(is_loopback, filter(None, (s.laddr, s.raddr))))] == []
    assert unbroken.calls_out == []


def test_run_again_it_repeats_the_result_and_refuses_another_job(home, unbroken):
    before = files_in(unbroken.folder)

    assert finetune("run", home / "job.yaml", "--run-dir", unbroken.folder).stdout == unbroken.stdout
    for changes in (
        {"training": {"epochs": 3}},
        {"data": {"train": "dev.csv"}},
        {"model": {"name": "./none"}},
    ):
        other = write_manifest(home, "other.yaml", **(JOB | changes))
        assert finetune("run", other, "--run-dir", unbroken.folder).exit_code == 2
    assert files_in(unbroken.folder) == before


def test_after_ctrl_c_and_then_a_kill_it_ends_with_the_same_bits(home, unbroken, tmp_path):
    manifest = home / "job.yaml"
    with Run(manifest, tmp_path) as run:
        run.until_training()
        assert "in use by another" in finetune("run", manifest, "--run-dir", tmp_path).stderr
        os.killpg(run.process.pid, signal.SIGINT)
        assert run.finish(130).stderr.endswith("Saved and stopped. Run it again to continue.\n")
    with Run(manifest, tmp_path) as killed:
        killed.until_saved(STEPS_PER_EPOCH + 20)
        killed.kill(driver_only=True)

    screen, terminal = pty.openpty()
    shown = []
    threading.Thread(target=lambda: shown.extend(_drain(screen)), daemon=True).start()
    with Run(manifest, tmp_path, stderr=terminal) as last:
        last.finish()
    os.close(terminal)

    first, second, _ = (record.attempt for record in RunFolder(storage_path(tmp_path)).attempts.records())
    assert 0 < first.last_step == second.first_step
    assert STEPS_PER_EPOCH < last.result["resumedFromStep"] < 2 * STEPS_PER_EPOCH
    assert last.weights == unbroken.weights
    assert (tmp_path / "metrics.jsonl").read_text() == (unbroken.folder / "metrics.jsonl").read_text()
    assert last.result["metrics"] == unbroken.result["metrics"]
    assert all(part in b"".join(shown).decode() for part in ("━", "/400, loss 0.", " left"))


def _drain(descriptor):
    with suppress(OSError):
        while chunk := os.read(descriptor, 4096):
            yield chunk


def test_a_worker_of_ray_that_freezes_is_named_and_ended(home, tmp_path):
    changes = JOB | {"training": {"epochs": 100}, "limits": {"stallSeconds": 8}}
    with Run(write_manifest(home, "long.yaml", **changes), tmp_path) as run:
        run.until_saved(20)
        victim = run.workers()[0]
        victim.send_signal(signal.SIGSTOP)
        try:
            run.finish(1)
            assert victim in psutil.wait_procs([victim], 10)[0] or victim.status() == psutil.STATUS_ZOMBIE
        finally:
            with suppress(psutil.NoSuchProcess):
                victim.kill()

    assert f"on {socket.gethostname()} does not answer" in run.stderr.splitlines()[-1]
    assert run.stdout == ""
    assert "Traceback" not in run.stderr
    assert "raylet" not in run.stderr


def test_a_file_that_hangs_ends_the_command(workspace):
    (workspace / "model/config.json").unlink()
    os.mkfifo(workspace / "model/config.json")
    with Run(write_manifest(workspace, limits={"stallSeconds": 1}), workspace / "run") as run:
        assert f"while reading {workspace}/model/" in run.finish(1).stderr
