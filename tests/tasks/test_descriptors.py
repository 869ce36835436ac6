import re

import pytest

from finetune_api.tasks import TASKS
from finetune_runtime.data.features import feature_of
from tests.engine.runs import config_for, train
from tests.manual import ROOT

GENERIC = [
    "client",
    "operator",
    "api/finetune_api/spec",
    *(f"runtime/finetune_runtime/{name}" for name in ("data", "driver", "engine", "prepare", "reporting")),
]


@pytest.mark.parametrize("folder", GENERIC)
def test_only_descriptors_and_tasks_name_a_task(folder):
    quoted = re.compile("[\"']({})[\"']".format("|".join(TASKS)))
    files = [path for pattern in ("*.py", "*.html") for path in (ROOT / folder).rglob(pattern)]
    assert files
    assert [path for path in files if quoted.search(path.read_text())] == []


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_a_task_gives_the_metrics_that_its_descriptor_lists(workspace, task):
    result, _ = train(config_for(workspace, task=task.name, training={"maxSteps": 1}))
    assert list(result.best.metrics) == list(task.directions)
    assert all(map(feature_of, task.columns.values()))
