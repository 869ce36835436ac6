"""Times `finetune check` on a table and on 10 and 100 copies of its rows, with its peak private memory.

python benchmarks/preparation.py MANIFEST
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import yaml


def measure(manifest: Path) -> tuple[float, float]:
    began, peak = time.monotonic(), 0
    with psutil.Popen(
        [sys.executable, "-m", "finetune", "check", manifest], stdout=subprocess.DEVNULL
    ) as check:
        while check.poll() is None:
            memory = check.memory_info()
            peak = max(peak, memory.rss - memory.shared)  # mapped files are not the process's own
            time.sleep(0.02)
    if check.returncode:
        raise SystemExit(check.returncode)
    return time.monotonic() - began, peak / 1e6


def main() -> None:
    manifest = Path(sys.argv[1])
    job = yaml.safe_load(manifest.read_text())
    source = manifest.parent / job["spec"]["data"]["train"]
    job["spec"]["data"].pop("validation", None)
    with tempfile.TemporaryDirectory() as scratch:
        for copies in (1, 10, 100):
            folder = Path(scratch) / f"times-{copies}"
            folder.mkdir()
            for number in range(copies):
                (folder / f"{number}-{source.name}").symlink_to(source.absolute())
            job["spec"]["data"]["train"] = str(folder)
            (Path(scratch) / "job.yaml").write_text(yaml.safe_dump(job))
            seconds, megabytes = measure(Path(scratch) / "job.yaml")
            size = copies * source.stat().st_size / 1e6
            print(f"{size:7.0f} MB of data: {seconds:6.1f} s, {megabytes:5.0f} MB of memory")


if __name__ == "__main__":
    main()
