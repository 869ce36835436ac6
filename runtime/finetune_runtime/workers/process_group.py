"""Joins the workers in a torch process group: gloo for CPU tensors, NCCL for GPU tensors."""

import os
import re
import socket
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed import TCPStore  # type: ignore[attr-defined]

from finetune_api.reasons import JobError, Reason
from finetune_runtime.engine.distributed import DistContext

# The driver ends a stalled attempt and says who stalled it. torch's own timeout would say less.
_NEVER = timedelta(days=7)


def join_group(rank: int, size: int, uses_gpus: bool, threads: int) -> DistContext:
    torch.set_num_threads(threads)
    device = _own_gpu(size) if uses_gpus else torch.device("cpu")
    if uses_gpus:
        require_kernels(device)
    if size > 1:
        backend = "cpu:gloo,cuda:nccl" if uses_gpus else "gloo"
        dist.init_process_group(backend, store=_store(rank, size), rank=rank, world_size=size, timeout=_NEVER)
    return DistContext(rank, size, device)


def require_kernels(device: torch.device) -> None:
    """torch would only warn, and then fail in its first operation, on every retry."""
    built = [int(found[1]) for name in torch.cuda.get_arch_list() if (found := re.match(r"sm_(\d+)", name))]
    major, minor = torch.cuda.get_device_capability(device)
    if 10 * major + minor < (oldest := min(built, default=0)):
        raise JobError(
            Reason.UNSUPPORTED_GPU,
            f"{torch.cuda.get_device_name(device)} has compute capability {major}.{minor}, and this build of"
            f" torch needs {oldest / 10}. Choose a newer spec.compute.accelerator, such as nvidia-l4.",
        )


def _own_gpu(size: int) -> torch.device:
    if not torch.cuda.is_available():
        needs = f"a driver for CUDA {torch.version.cuda}" if torch.version.cuda else "a CUDA build of torch"
        raise JobError(
            Reason.TRAINING_ERROR, f"torch finds no GPU on {socket.gethostname()}. It needs {needs}."
        )
    if size == 1:
        return torch.device("cuda", 0)
    import ray  # a local run of one process has none

    # Ray Train lets a worker see all of its group's GPUs on the node.
    device = torch.device(
        "cuda", os.environ["CUDA_VISIBLE_DEVICES"].split(",").index(str(ray.get_gpu_ids()[0]))
    )
    torch.cuda.set_device(device)
    return device


def _store(rank: int, size: int) -> TCPStore:
    import ray
    from ray.train.collective import broadcast_from_rank_zero

    if rank > 0:
        host, port = broadcast_from_rank_zero(None)
        return TCPStore(host, port, size, timeout=_NEVER)
    # Left to bind for itself, the store listens on every interface, also in a local run.
    host = ray.util.get_node_ip_address()
    server = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    port = server.getsockname()[1]
    broadcast_from_rank_zero((host, port))
    return TCPStore(host, port, size, is_master=True, timeout=_NEVER, master_listen_fd=server.detach())
