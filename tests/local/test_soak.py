"""SIGKILL at seeded random moments. `make soak` runs the long form."""

import itertools
import os
import random
import time

import pytest

from tests.local.command import Run
from tests.samples import write_manifest

KILLS = int(os.environ.get("SOAK_KILLS", "3"))


@pytest.mark.lengthy
def test_no_kill_loses_the_run_or_changes_its_result(workspace):
    # Saving every step, the run is writing or pruning a checkpoint most of the time.
    manifest = write_manifest(workspace, training={"epochs": 30}, checkpoint={"everySteps": 1})
    expected = {}
    for path, optimize in (("unpadded", "auto"), ("plain", "none")):  # a kill during the try steps down
        job = write_manifest(workspace, f"{path}.yaml", training={"epochs": 30, "optimize": optimize})
        with Run(job, workspace / path) as unbroken:
            expected[path] = unbroken.finish().weights
    rng, kills, torn = random.Random(0), 0, 0

    for number in itertools.count(1):
        folder = workspace / f"run-{number}"
        while kills < KILLS and not (folder / "result.json").exists():
            with Run(manifest, folder) as run:
                if rng.random() < 0.2:
                    time.sleep(rng.uniform(0, 10))  # while it starts
                else:
                    run.until_training()
                    time.sleep(rng.uniform(0, 1))
                assert run.process.poll() in (None, 0), run.process.communicate()
                kills += run.process.poll() is None
            torn += any(not (path / "manifest.json").exists() for path in folder.glob("checkpoints/*"))
        with Run(manifest, folder) as run:
            assert run.finish().weights == expected[run.result["execution"]["path"]]
        if kills >= KILLS:
            break

    print(f"{kills} kills in {number} runs; after {torn} of them a checkpoint was half-written")
