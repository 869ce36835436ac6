"""Runs a sweep's trials on Ray Tune, as the driver hands them in.

Tune keeps nothing that must last: it would unpickle its state, and starts anew if that is damaged.
"""

import os
import queue
import tempfile
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from ray import tune
from ray.tune.search import Searcher

from finetune_runtime.utils.threads import in_background
from finetune_runtime.workers.ray_train import on_ray_train
from finetune_runtime.workers.worker import Hardware


class Tune:
    def __init__(self, hardware: Hardware, at_once: int) -> None:
        """`hardware` is each trial's."""
        self._orders = _Orders()
        self._thread = in_background(self._fit, hardware, at_once)

    def launch(self, work: Callable[[int], None], hardware: Hardware) -> None:
        if hardware.processes == 1:  # Tune's own actor is used again, so torch is loaded once for all trials
            call = partial(work, 0)
        else:
            call = partial(on_ray_train, work, hardware, is_trial=True)
        self._orders.waiting.put((call, over := Future[None]()))
        while self._thread.is_alive():
            with suppress(TimeoutError):
                return over.result(timeout=1)
        raise RuntimeError("Ray Tune has ended") from self._error

    def close(self, linger_seconds: float) -> None:
        self._orders.closed = True
        self._thread.join(linger_seconds)

    def _fit(self, hardware: Hardware, at_once: int) -> None:
        os.environ.update(TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1", TUNE_DISABLE_STRICT_METRIC_CHECKING="1")
        os.environ["TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S"] = "0"
        if hardware.processes > 1:
            resources = {"memory": 2**20}  # Ray Train reserves the rest, but Tune must reserve something
        else:
            resources = {"GPU" if hardware.uses_gpus else "CPU": 1}
        self._error: Exception | None = None
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            try:
                tune.Tuner(
                    tune.with_resources(_trial, tune.PlacementGroupFactory([dict(resources)])),
                    tune_config=tune.TuneConfig(
                        search_alg=self._orders,
                        num_samples=-1,
                        max_concurrent_trials=at_once,
                        reuse_actors=True,
                        trial_dirname_creator=lambda trial: trial.trial_id,
                    ),
                    run_config=tune.RunConfig(
                        storage_path=scratch, verbose=0, callbacks=[_Ends(self._orders)]
                    ),
                ).fit()
            except Exception as error:
                self._error = error


def _trial(config: dict[str, Any]) -> None:
    config["call"]()


class _Orders(Searcher):
    def __init__(self) -> None:
        super().__init__()
        self.waiting: queue.SimpleQueue[tuple[Callable[[], None], Future[None]]] = queue.SimpleQueue()
        self.started: dict[str, Future[None]] = {}
        self.closed = False

    def suggest(self, trial_id: str) -> Any:
        if self.waiting.empty():
            return Searcher.FINISHED if self.closed else None
        call, self.started[trial_id] = self.waiting.get()
        return {"call": call}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def get_state(self) -> dict[str, Any]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Ends(tune.Callback):
    def __init__(self, orders: _Orders) -> None:
        self._orders = orders

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._orders.started.pop(trial.trial_id).set_result(None)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._orders.started.pop(trial.trial_id).set_exception(RuntimeError(str(trial.get_error())))
