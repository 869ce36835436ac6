"""In Triton's interpreter, which is chosen when Triton is imported. Its bf16 arithmetic is wrong."""

import os
import subprocess
import sys

CHECKS = """
import pytest, torch
from finetune_runtime.engine.adamw import Update
from finetune_runtime.engine.paths import adamw_kernel
from finetune_runtime.engine.paths.sketch import WrongResult

cpu = torch.device("cpu")
adamw_kernel.check_kernel(cpu, torch.float32)
adamw_kernel.check_kernel(cpu, torch.float16)

state, one = torch.ones(4, 64), torch.ones(())
adamw_kernel.adamw_and_round(Update(*([row] for row in state), 0.5, 0.1, one, one, overflowed=one), [None])
assert state.eq(1).all()

adamw_kernel.BETAS = 0.9, 0.99
with pytest.raises(WrongResult):
    adamw_kernel.check_kernel(cpu, torch.float32)
"""


def test_the_kernel_is_torchs_adamw_skips_an_overflow_and_has_a_check_that_can_fail():
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run([sys.executable, "-c", CHECKS], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
