"""How a process loads torch and its libraries."""

import atexit
import ctypes
import gc
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4

CPU_TUNING = {
    # torch keeps a thousand kernels, each for one shape of batch. Unpadded batches seldom repeat a shape,
    # so that costs a small model half a gigabyte and saves no time.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "32",
    "LRU_CACHE_CAPACITY": "32",
    # By default an idle thread spins so long that, on a busy machine, a step takes many times longer.
    "GOMP_SPINCOUNT": "10000",
    # Huge pages for large tensors, which are far quicker to fault in.
    "THP_MEM_ALLOC_ENABLE": "1",
}


def tune_process() -> None:
    """Call it before torch is imported."""
    os.environ.update(CPU_TUNING | dict(os.environ))


def forbid_hub_kernels() -> None:
    """By default transformers and bitsandbytes fetch native code from the Hub, unpinned, and run it."""
    os.environ["USE_HUB_KERNELS"] = "NO"
    # bitsandbytes has no switch, but does without the package. transformers does too, if it is told in time.
    if "transformers" not in sys.modules:
        sys.modules.setdefault("kernels", None)  # type: ignore[arg-type]


def keep_freed_memory() -> None:
    """For training on a CPU. glibc would hand each large tensor back to the kernel, and the next step would
    fault it in again. Peak memory stays about the same."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            ctypes.CDLL(None).mallopt(option, value)


@contextmanager
def gc_paused() -> Iterator[None]:
    """These imports make objects that stay, and searching them for garbage takes a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@atexit.register
def _let_triton_unload() -> None:
    """Or it prints pages about objects that it takes to have leaked."""
    if "triton" in sys.modules:
        gc.unfreeze()
