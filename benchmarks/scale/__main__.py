"""Measures the operator under many jobs, on real API servers.

tests/cluster/harness/with-cluster python -m benchmarks.scale burst running queued positions
"""

import argparse

from benchmarks.scale import burst, positions, queued, running

CASES = {
    "burst": (burst.measure, 1000),
    "running": (running.measure, 500),
    "queued": (queued.measure, 10_000),
    "positions": (positions.measure, 1000),
}

parser = argparse.ArgumentParser()
parser.add_argument("cases", nargs="+", choices=CASES)
parser.add_argument("--jobs", type=int, help="in place of each case's own number")
options = parser.parse_args()
for case in options.cases:
    measure, jobs = CASES[case]
    measure(options.jobs or jobs)
