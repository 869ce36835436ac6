"""SIGKILL at seeded random moments. `make soak` runs the long form."""

import itertools
import os
import random
import time

import psutil

from tests.engine.runs import config_for, model_bytes, train
from tests.local.command import Run
from tests.samples import write_manifest
from tests.waiting import until

KILLS = int(os.environ.get("SOAK_KILLS", "3"))


def is_torn(folder):
    return any(not (path / "manifest.json").exists() for path in folder.glob("checkpoints/*"))


def frozen_while_it_writes(run):
    if not is_torn(run.folder):
        return False
    (worker,) = run.family()
    worker.suspend()
    until(lambda: worker.status() == psutil.STATUS_STOPPED, interval=0.001)
    return is_torn(run.folder) or worker.resume()


def test_no_kill_loses_the_run_or_changes_its_result(workspace):
    # Saving every step, the run is writing or pruning a checkpoint most of the time.
    manifest = write_manifest(workspace, training={"epochs": 30}, checkpoint={"everySteps": 1})
    expected = {}
    for path, optimize in (("unpadded", "auto"), ("plain", "none")):  # a kill during its check steps down
        train(config_for(workspace, path, training={"epochs": 30, "optimize": optimize}))
        expected[path] = model_bytes(workspace, path)
    rng, kills, torn = random.Random(0), 0, 0

    for number in itertools.count(1):
        folder = workspace / f"run-{number}"
        while kills < KILLS and not (folder / "result.json").exists():
            with Run(manifest, folder) as run:
                if not torn:
                    run.until(lambda: frozen_while_it_writes(run))
                elif rng.random() < 0.2:
                    time.sleep(rng.uniform(0, 10))  # while it starts
                else:
                    run.until_training()
                    time.sleep(rng.uniform(0, 1))
                assert run.process.poll() in (None, 0), run.process.communicate()
                kills += run.process.poll() is None
            torn += is_torn(folder)
        with Run(manifest, folder) as run:
            assert run.finish().weights == expected[run.result["execution"]["path"]]
        if kills >= KILLS:
            break

    assert torn
    print(f"{kills} kills in {number} runs; after {torn} of them a checkpoint was half-written")
