"""What a large model costs the host, on CPUs. Weights are random.

    python -m benchmarks.large_models memory|export

`memory` trains models of 0.1B and 1B parameters with LoRA, kills each, and resumes it to its export.
`export` times the export of a 0.5B LoRA job beside PEFT's `merge_and_unload` and `save_pretrained`.
Memory is what the kernel cannot take back: resident, and not mapped from a file.
"""

import json
import multiprocessing
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from benchmarks.steps.cases import CASES, config_in, write_case
from finetune_api.job import API_VERSION, KIND
from finetune_runtime.utils.startup import forbid_hub_kernels

CASE = replace(CASES["lora-gsm8k"], batch_size=1, lengths=(24, 0.1), rows=16)
_LLAMA = {"vocab_size": 32000, "num_attention_heads": 16, "num_key_value_heads": 4, "dtype": "bfloat16"}
SIZES = {
    "0.1B": _LLAMA | {"hidden_size": 768, "intermediate_size": 2048, "num_hidden_layers": 10},
    "1.1B": _LLAMA | {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 22},
}
TRAINING = {"maxSteps": 4, "precision": "fp32"}
"""Most CPUs are very slow in bf16. The weights then take twice their files' size."""


def private_memory(process: psutil.Process) -> float:
    with suppress(psutil.Error):
        return sum(
            (found := each.memory_info()).rss - found.shared for each in [process, *process.children(True)]
        )
    return 0


@contextmanager
def sampled(process: psutil.Process, read: Callable[[psutil.Process], float]) -> Iterator[list[float]]:
    samples, done = [read(process)], threading.Event()

    def sample() -> None:
        while not done.wait(0.02):
            samples.append(read(process))

    (thread := threading.Thread(target=sample)).start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def memory(folder: Path, size: str) -> None:
    write_case(
        replace(CASE, config=SIZES[size]), folder, {"training": TRAINING, "checkpoint": {"everySteps": 1}}
    )
    job = {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": "large"}}
    (folder / "job.yaml").write_text(
        json.dumps(job | {"spec": json.loads((folder / "spec.json").read_text())})
    )
    command = [sys.executable, "-m", "finetune", "run", folder / "job.yaml", "--run-dir", folder / "run"]
    weights, peaks = 2 * sum(file.stat().st_size for file in folder.glob("model/*.safetensors")), []
    for is_killed in (True, False):
        run = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        with sampled(run, private_memory) as samples:
            while run.poll() is None and not (
                is_killed and list(folder.glob("run/checkpoints/*/manifest.json"))
            ):
                time.sleep(0.02)
            for process in [*run.children(True), run] if is_killed else ():
                process.kill()
            run.wait()
        peaks.append(f"{(max(samples) - weights) / 1e9:.2f}")
    result = json.loads((folder / "run/result.json").read_text())
    print(
        f"{size}: {weights / 1e9:.2f} GB of weights, and {' and '.join(peaks)} GB more in the two attempts."
    )
    print(f"It resumed from step {result['resumedFromStep']} and exported in {result['dtype']}.")


def _timed(name: str, work: Callable[[], object]) -> None:
    with sampled(psutil.Process(), private_memory) as samples:
        began = time.monotonic()
        work()
        seconds = time.monotonic() - began
    print(
        f"{name}: {seconds:.1f} s, and {(max(samples) - samples[0]) / 1e9:.2f} GB more than before",
        flush=True,
    )


def export_ours(folder: Path) -> None:
    import torch

    from finetune_runtime.engine.distributed import DistContext
    from finetune_runtime.engine.export import stages
    from finetune_runtime.engine.trainer import Trainer

    write = stages.write_export
    stages.write_export = lambda *given: _timed("Ours", lambda: write(*given))
    Trainer(config_in(folder), DistContext(0, 1, torch.device("cpu")), lambda _: None, bool).run()


def export_by_peft(folder: Path, dtype: str) -> None:
    from peft import PeftModel
    from transformers import LlamaForCausalLM

    def work() -> None:
        base: Any = LlamaForCausalLM.from_pretrained(folder / "model", dtype=dtype)
        merged = PeftModel.from_pretrained(base, next(folder.glob("*/adapter"))).merge_and_unload()
        merged.bfloat16().save_pretrained(folder / f"peft-{dtype}")

    _timed(f"PEFT, merging in {dtype}", work)


def export(folder: Path) -> None:
    write_case(CASE, folder, {"training": TRAINING, "export": {"dtype": "bf16"}})
    for work, *arguments in [(export_ours,), (export_by_peft, "bfloat16"), (export_by_peft, "float32")]:
        (process := multiprocessing.Process(target=work, args=(folder, *arguments))).start()
        process.join()


if __name__ == "__main__":
    forbid_hub_kernels()
    for size in SIZES if sys.argv[1] == "memory" else [None]:
        with tempfile.TemporaryDirectory() as scratch:
            memory(Path(scratch), size) if size else export(Path(scratch))
