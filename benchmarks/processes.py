"""What a process has used."""

from pathlib import Path

import psutil


def peak_memory(pid: int | str = "self") -> int:
    """In bytes. `getrusage` would count its parent's too."""
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def cpu_seconds(pid: int) -> float:
    return sum(psutil.Process(pid).cpu_times()[:2])
