"""How a process loads torch and its libraries."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

CPU_TUNING = {
    # torch keeps a thousand kernels, each for one shape of batch. Unpadded batches seldom repeat a shape,
    # so that costs a small model half a gigabyte and saves no time.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "32",
    "LRU_CACHE_CAPACITY": "32",
    # By default an idle thread spins so long that, on a busy machine, a step takes many times longer.
    "GOMP_SPINCOUNT": "10000",
}


@contextmanager
def importing_quickly() -> Iterator[None]:
    """These imports make objects that stay, and searching them for garbage takes a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
