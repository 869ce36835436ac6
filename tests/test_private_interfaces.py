"""What we rely on that Ray does not promise, and whose change would raise no error.

Our other uses of private names, as in torch and transformers, fail the tests that run them.
"""

from pathlib import Path

import pytest
import ray

from finetune_api.protocol import RAY_OUT_OF_MEMORY
from finetune_runtime.workers.ray_train import RAY_SETTINGS

RAY = Path(ray.__file__).parent
DRAIN_MESSAGE = "Draining for up to"


@pytest.mark.parametrize(
    ("files", "text"),
    [
        *(("train/**/constants.py", f'"{name}"') for name in RAY_SETTINGS),
        ("_private/ray_constants.py", '"RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"'),
        ("_private/node.py", DRAIN_MESSAGE),
        ("_private/runtime_env/constants.py", '"RAY_JOB_CONFIG_JSON_ENV_VAR"'),
        ("_private/worker.py", '"RAY_OVERRIDE_JOB_RUNTIME_ENV"'),
        ("core/src/ray/raylet/raylet", RAY_OUT_OF_MEMORY),
    ],
)
def test_ray_still_has(files, text):
    assert any(text.encode() in path.read_bytes() for path in RAY.glob(files))
