"""Times a preempted job's two pods, from applying a job of higher priority until they are gone.

tests/cluster/harness/with-cluster python -m benchmarks.preemption
"""

import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.admission import IMAGE, OPERATOR_IMAGE, REPEATS
from tests.cluster.cluster import NEVER_STARTS, TWO_PODS, kubectl, submit
from tests.cluster.installation import install
from tests.samples import write_samples


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_samples(Path(scratch))
        install(OPERATOR_IMAGE, IMAGE, Path(scratch))
    endless = {"training": {"maxSteps": 10**6, "validateEverySteps": 10**6}}
    victim, times = submit("victim", **TWO_PODS | endless), []
    for attempt in range(1, REPEATS + 1):
        victim.until_training(attempt, steps=20)
        pods, began = [f"pod/{name}" for name in victim.pods()], time.monotonic()
        submit("urgent", queue={"priority": "finetune-test-high"}, **NEVER_STARTS)
        kubectl("wait", "--for=delete", *pods, "--timeout=120s")
        times.append(time.monotonic() - began)
        kubectl("delete", "ftj", "urgent")
    kubectl("delete", "ftj", victim.name)
    print(f"Median {statistics.median(times):.1f} s, of {', '.join(f'{each:.1f}' for each in times)}")


if __name__ == "__main__":
    main()
