import ipaddress
import json
import os
import pty
import signal
import socket
import threading
from contextlib import suppress

import psutil
import pytest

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


def test_killed_in_its_second_epoch_it_ends_with_the_same_bits(home, unbroken, tmp_path):
    with Run(home / "job.yaml", tmp_path) as killed:
        killed.until_saved(STEPS_PER_EPOCH + 20)
        killed.kill(driver_only=True)

    with Run(home / "job.yaml", tmp_path) as resumed:
        resumed.finish()

    assert STEPS_PER_EPOCH < resumed.result["resumedFromStep"] < 2 * STEPS_PER_EPOCH
    assert resumed.weights == unbroken.weights
    assert (tmp_path / "metrics.jsonl").read_text() == (unbroken.folder / "metrics.jsonl").read_text()
    assert resumed.result["metrics"] == unbroken.result["metrics"]


def test_ctrl_c_and_sigterm_lose_no_step(home, unbroken, tmp_path):
    manifest = write_manifest(home, "no-saves.yaml", **(JOB | {"checkpoint": {"everySeconds": 0}}))
    for stop in (lambda pid: os.killpg(pid, signal.SIGINT), lambda pid: os.kill(pid, signal.SIGTERM)):
        with Run(manifest, tmp_path) as run:
            run.until_training()
            stop(run.process.pid)
            assert run.finish(130).stderr.endswith("Saved and stopped. Run it again to continue.\n")

    screen, terminal = pty.openpty()
    shown = []
    threading.Thread(target=lambda: shown.extend(_drain(screen)), daemon=True).start()
    with Run(manifest, tmp_path, stderr=terminal) as last:
        last.finish()
    os.close(terminal)

    records = [json.loads(path.read_text())["attempt"] for path in sorted(tmp_path.glob("attempts/*"))]
    spans = [(record["firstStep"], record["lastStep"]) for record in records if "endTime" in record]
    assert [first for first, _ in spans] == [0, spans[0][1], spans[1][1]]
    assert 0 < spans[0][1] < spans[1][1] < 400
    assert last.weights == unbroken.weights
    assert all(part in b"".join(shown).decode() for part in ("━", "/400, loss 0.", " left"))


def _drain(descriptor):
    with suppress(OSError):
        while chunk := os.read(descriptor, 4096):
            yield chunk


@pytest.mark.parametrize(
    ("blow", "message"), [(signal.SIGKILL, "on {host} died"), (signal.SIGSTOP, "on {host} does not answer")]
)
def test_a_worker_that_dies_or_freezes_is_named(home, tmp_path, blow, message):
    changes = JOB | {"training": {"epochs": 100}, "limits": {"stallSeconds": 8}}
    with Run(write_manifest(home, "long.yaml", **changes), tmp_path) as run:
        run.until_saved(20)
        assert "in use by another" in finetune("run", home / "long.yaml", "--run-dir", tmp_path).stderr
        victim = run.workers()[0]
        victim.send_signal(blow)
        try:
            run.finish(1)
            assert victim in psutil.wait_procs([victim], 10)[0] or victim.status() == psutil.STATUS_ZOMBIE
        finally:
            with suppress(psutil.NoSuchProcess):
                victim.kill()

    assert message.format(host=socket.gethostname()) in run.stderr.splitlines()[-1]
    assert run.stdout == ""
    assert "Traceback" not in run.stderr
    assert "raylet" not in run.stderr
    if blow == signal.SIGSTOP:
        assert "all_reduce" in (tmp_path / "log.txt").read_text()


def test_a_rank_that_hangs_is_named_and_its_stack_is_in_the_log(home, tmp_path):
    changes = JOB | {"training": {"epochs": 100}, "limits": {"stallSeconds": 8}}
    with Run(write_manifest(home, "long.yaml", **changes), tmp_path) as run:
        run.until_saved(20)
        # Writing to a pipe that nobody reads hangs as a dead file server does.
        (tmp_path / "checkpoints/step-00000300-attempt-001").mkdir()
        os.mkfifo(tmp_path / "checkpoints/step-00000300-attempt-001/model-00000.safetensors")
        run.finish(1)

    assert f"No progress for 8 s: rank 0 on {socket.gethostname()} did not arrive." in run.stderr
    assert "checkpointer.py" in (tmp_path / "log.txt").read_text()
