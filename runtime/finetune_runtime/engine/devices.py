"""What differs between a CPU and a GPU: the arithmetic, the random numbers, the clock and copies."""

import time

import torch
from torch import Tensor

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


def choose_dtype(setting: str, device: torch.device) -> torch.dtype:
    if setting != "auto":
        return DTYPES[setting]
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    # Emulated bf16 is slower than fp32.
    features = torch.cpu.get_capabilities()
    return torch.bfloat16 if features.get("avx512_bf16") or features.get("amx_bf16") else torch.float32


def seed_dropout(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def time_when_done(device: torch.device) -> float:
    """Waits for the arithmetic so far, but not for the network."""
    if device.type == "cuda":
        torch.cuda.current_stream().synchronize()
    return time.perf_counter()


def on_device(batch: dict[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    return {name: pinned(tensor, device).to(device, non_blocking=True) for name, tensor in batch.items()}


def pinned(tensor: Tensor, target: torch.device) -> Tensor:
    """A copy from ordinary memory may wait for the GPU."""
    return tensor.pin_memory() if tensor.is_cpu and target.type == "cuda" else tensor
