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
    with Run(manifest, workspace / "unbroken") as unbroken:
        unbroken.finish()
    rng, kills, torn = random.Random(0), 0, 0

    for number in itertools.count(1):
        folder = workspace / f"run-{number}"
        while kills < KILLS and not (folder / "result.json").exists():
            with Run(manifest, folder) as run:
                if rng.random() < 0.2:
                    time.sleep(rng.uniform(0, 10))  # while it reads the data or starts Ray
                else:
                    run.until(lambda: (run.folder / f"attempts/{run.attempt:03d}-b.json").exists())
                    time.sleep(rng.uniform(0, 1))
                assert run.process.poll() in (None, 0), run.process.communicate()
                kills += run.process.poll() is None
            torn += any(not (path / "manifest.json").exists() for path in folder.glob("checkpoints/*"))
        with Run(manifest, folder) as run:
            assert run.finish().weights == unbroken.weights
        if kills >= KILLS:
            break

    print(f"{kills} kills in {number} runs; after {torn} of them a checkpoint was half-written")
