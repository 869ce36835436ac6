"""Settings that torch and its libraries read from the environment as they load."""

CPU_TUNING = {
    # torch keeps a thousand kernels, each for one shape of batch. Unpadded batches seldom repeat a shape,
    # so that costs a small model half a gigabyte and saves no time.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "32",
    "LRU_CACHE_CAPACITY": "32",
    # By default an idle thread spins so long that, on a busy machine, a step takes many times longer.
    "GOMP_SPINCOUNT": "10000",
}
