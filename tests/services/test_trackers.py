"""A real MLflow server, TensorBoard's own reader, and the library of Weights & Biases without its service."""

import json
import signal
import struct
from contextlib import suppress

import pytest
import requests
from wandb.proto.wandb_internal_pb2 import Record

from finetune_api.spec import Wandb
from finetune_runtime.reporting.trackers.base import RunInfo
from finetune_runtime.reporting.trackers.wandb import WandbRun
from finetune_runtime.run_folder.metrics import MetricPoint
from tests.local.command import Run
from tests.samples import write_manifest
from tests.services.servers import free_ports, running
from tests.waiting import until


def ask(uri, what, **query):
    answer = requests.request(
        "POST" if "search" in what else "GET", f"{uri}/api/2.0/mlflow/{what}", params=query, json=query
    )
    answer.raise_for_status()
    return answer.json()


@pytest.fixture(scope="module")
def mlflow(tmp_path_factory):
    folder, (port,) = tmp_path_factory.mktemp("mlflow"), free_ports(1)
    switches = ["MLFLOW_DISABLE_TELEMETRY=true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false"]
    command = ["mlflow-server", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]

    def is_up():
        with suppress(requests.ConnectionError):
            return requests.get(f"http://127.0.0.1:{port}/health").ok

    with running(["env", *switches, *command, f"--backend-store-uri=sqlite:///{folder}/runs.db"], folder):
        until(is_up, 120, 0.5, (folder / "server.log").read_text)
        yield f"http://127.0.0.1:{port}"


def test_one_run_holds_every_step_once_across_preemptions_and_an_outage(mlflow, workspace):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    uri = mlflow
    # The second attempt finds no server, and the third makes up for it.
    for address, stops_at in ((uri, 300), ("http://127.0.0.1:1", 600), (uri, None)):
        changes = {"training": {"maxSteps": 1000}, "checkpoint": {"everySteps": 50}}
        manifest = write_manifest(workspace, tracking={"mlflow": {"uri": address}}, **changes)
        with Run(manifest, workspace / "run") as run:
            if stops_at:
                run.until_saved(stops_at)
                run.process.send_signal(signal.SIGTERM)
            run.finish(130 if stops_at else 0)

    history = [json.loads(line) for line in (run.folder / "metrics.jsonl").read_text().splitlines()]
    losses = [(point["step"], pytest.approx(point["loss"])) for point in history if "loss" in point]
    experiment = ask(uri, "experiments/get-by-name", experiment_name="finetune")["experiment"][
        "experiment_id"
    ]
    (tracked,) = ask(uri, "runs/search", experiment_ids=[experiment])["runs"]
    logged = ask(
        uri,
        "metrics/get-history",
        run_id=tracked["info"]["run_id"],
        metric_key="train/loss",
        max_results=5000,
    )
    assert (tracked["info"]["run_name"], tracked["info"]["status"]) == ("sample", "FINISHED")
    assert {"key": "training.learningRate", "value": "0.005"} in tracked["data"]["params"]
    assert sorted((metric["step"], metric["value"]) for metric in logged["metrics"]) == losses
    board = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    assert [(event.step, event.value) for event in board.Scalars("train/loss")] == losses
    assert len(losses) == 1000


def test_a_tracker_that_is_down_does_not_stop_training(workspace):
    with Run(
        write_manifest(workspace, tracking={"mlflow": {"uri": "http://127.0.0.1:1/?token=SEKRET"}}),
        workspace / "run",
    ) as run:
        assert "MLflow is behind, and training goes on" in run.finish().stderr
    assert run.result["steps"] == 21
    assert "SEKRET" not in run.stderr + (run.folder / "log.txt").read_text()


def test_wandb_gets_the_points_under_the_runs_own_id(tmp_path, monkeypatch):
    for name in ("DIR", "CACHE_DIR", "CONFIG_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    tracker = WandbRun(Wandb(project="tests"), RunInfo("a1b2", "sample", None, {"training.seed": 0}))
    points = [
        MetricPoint(step=1, loss=0.625),
        MetricPoint(step=1, validation={"accuracy": 0.375}),
        MetricPoint(step=2, loss=0.125),
    ]

    tracker.record(points[:1], "running")
    tracker.record(points, "finished")

    (log,) = tmp_path.glob("wandb/offline-run-*-a1b2/run-a1b2.wandb")
    assert [
        {name: row[name] for name in row if "/" in name or name == "_step"} for row in history_in(log)
    ] == [
        {"_step": 1, "train/loss": 0.625, "validation/accuracy": 0.375},
        {"_step": 2, "train/loss": 0.125},
    ]


def history_in(log):
    """After its header, each record of a short log has a checksum, a length and a type before it."""
    content = log.read_bytes()[7:]
    while content:
        (length,) = struct.unpack("<4xHx", content[:7])
        record, content = Record.FromString(content[7 : 7 + length]), content[7 + length :]
        if items := record.history.item:
            yield {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}
