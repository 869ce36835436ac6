"""A Ray of the run's own, which listens on loopback only and calls nobody."""

import logging
import os
import secrets
import shutil
import site
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from finetune_api.spec import Compute

_FEW_WORKERS = 4
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_OBJECT_STORE_BYTES = 100 * 2**20  # rows and weights travel through the run folder


def keep_ray_private() -> None:
    """Call it before Ray is imported: Ray reads some of these only then."""
    os.environ.update(
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:1/",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on Linux too, this makes the node's address loopback
        RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",  # or `uv run` uploads the working directory to the workers
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
        GLOO_SOCKET_IFNAME=_LOOPBACK,
        NCCL_SOCKET_IFNAME=_LOOPBACK,
    )


@contextmanager
def local_ray_cluster(scratch: Path, cpus: int, gpus: int) -> Iterator[str]:
    """Yields its address."""
    import ray

    # Even with usage statistics off, Ray probes the clouds' metadata addresses unless it finds this
    # file in the home folder. So its processes get a home of their own, and the user's is left alone.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ["PYTHONUSERBASE"] = site.getuserbase()
    home, os.environ["HOME"] = str(Path.home()), str(scratch)
    with ExitStack() as cleanup:
        cleanup.callback(ray.shutdown)
        try:
            started: Any = ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=gpus,
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
            )
        finally:
            os.environ["HOME"] = home
        yield ray.get_runtime_context().gcs_address
    session = Path(started.address_info["session_dir"])
    shutil.rmtree(session, ignore_errors=True)
    if not (latest := session.with_name("session_latest")).exists():  # a link that now leads nowhere
        latest.unlink(missing_ok=True)


def processes_here(compute: Compute) -> tuple[int, int, int]:
    """How many processes train on this machine, the GPUs that they take, and the cores that they share."""
    import torch

    cores = torch.get_num_threads()
    if gpus := min(compute.processes, 0 if compute.gpus_per_worker == 0 else torch.cuda.device_count()):
        return gpus, gpus, cores
    # A cluster's worth of workers would only crowd the cores, but a few CPU workers are run as asked.
    return min(compute.workers, cores if compute.gpus else max(cores, _FEW_WORKERS)), 0, cores
