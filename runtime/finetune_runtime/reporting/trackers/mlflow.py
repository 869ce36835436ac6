"""One MLflow run for all attempts, found again by a tag."""

import os
import time
from typing import Any

from finetune_api.spec import Mlflow
from finetune_runtime.reporting.trackers.base import RunInfo, State
from finetune_runtime.run_folder.metrics import MetricPoint

_KEY_TAG = "finetune.key"
_STATUSES = {"running": "RUNNING", "interrupted": "SCHEDULED", "finished": "FINISHED", "failed": "FAILED"}


class MlflowRun:
    def __init__(self, settings: Mlflow, run_info: RunInfo) -> None:
        self._settings, self._run_info = settings, run_info
        self._run_id: str | None = None
        self._last_steps: dict[str, int] = {}

    def record(self, points: list[MetricPoint], state: State) -> None:
        # The next call is the retry.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
        os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT="true")
        from mlflow import MlflowClient
        from mlflow.entities import Metric

        client, milliseconds = MlflowClient(self._settings.uri), int(time.time() * 1000)
        # Forgotten until this call has worked, since the server may have taken a part of a failed one.
        run_id, self._run_id = self._run_id or self._open(client), None
        news = [
            Metric(name, value, milliseconds, point.step)
            for point in points
            for name, value in point.scalars().items()
            if point.step > self._last_steps.get(name, -1)
        ]
        client.log_batch(run_id, news, synchronous=True)
        self._last_steps |= {metric.key: metric.step for metric in news}
        if state != "running":
            client.set_terminated(run_id, _STATUSES[state])
        self._run_id = run_id

    def _open(self, client: Any) -> str:
        from mlflow.entities import Param

        name, run_info = self._settings.experiment, self._run_info
        experiment = client.get_experiment_by_name(name)
        experiment_id = experiment.experiment_id if experiment else client.create_experiment(name)
        tags = {_KEY_TAG: run_info.key} | ({"finetune.sweep": run_info.group} if run_info.group else {})
        found = client.search_runs([experiment_id], f"tags.`{_KEY_TAG}` = '{run_info.key}'")
        run = found[0] if found else client.create_run(experiment_id, tags=tags, run_name=run_info.name)
        run_id: str = run.info.run_id
        client.update_run(run_id, _STATUSES["running"])
        client.log_batch(run_id, params=[Param(key, str(value)) for key, value in run_info.settings.items()])
        self._last_steps = {
            name: max(metric.step for metric in client.get_metric_history(run_id, name))
            for name in run.data.metrics
        }
        return run_id
