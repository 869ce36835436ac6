"""`finetune plan`, and the refusals that follow from it, for models of which only config.json is at hand."""

import json

import pytest
import transformers

from benchmarks.steps.cases import LLAMA_8B
from finetune import FineTuneJob
from finetune.errors import InvalidJob
from finetune.planning import plan_for, refuse_what_cannot_fit
from finetune_runtime.engine.memory.cards import CARDS, Card
from tests.client.test_commands import finetune
from tests.pretend_gpu.large_models import LLAMA_1B, LLAMA_70B, MISTRAL_7B
from tests.samples import merged, task_changes, write_manifest

T4, L4, H100 = ({"accelerator": f"nvidia-{name}"} for name in ("tesla-t4", "l4", "h100-80gb"))
LORA, QLORA = ({"model": {"lora": lora}} for lora in ({}, {"quantize": True}))


def job_file(workspace, sizes, compute, **changes):
    config = transformers.LlamaConfig(**sizes, max_position_embeddings=8192)
    config.save_pretrained(workspace / "llama")
    (workspace / "llama/model.safetensors").unlink(missing_ok=True)
    return write_manifest(workspace, **merged(task_changes("sft"), changes), compute=compute)


@pytest.mark.parametrize(
    ("sizes", "compute", "changes", "sharded"),
    [
        (MISTRAL_7B, T4, QLORA, False),
        (LLAMA_8B, L4, QLORA | {"training": {"maxLength": 8192}}, False),
        (LLAMA_8B, H100 | {"workers": 8}, {}, True),
        (LLAMA_70B, H100 | {"gpusPerWorker": 8}, LORA, True),
        (LLAMA_70B, H100, QLORA, False),
    ],
)
def test_these_fit_the_default_pod_with_rows_of_the_greatest_length(
    workspace, sizes, compute, changes, sharded
):
    job = FineTuneJob.from_file(job_file(workspace, sizes, compute, **changes))
    plan = plan_for(job, reads_data=False)

    assert (plan.fits, plan.sharded) == (True, sharded)
    assert plan.gpu_memory_gi_b <= 0.9 * plan.gpu_capacity_gi_b
    assert plan.host_memory_gi_b * 2**30 <= job.spec.compute.memory_bytes


def test_it_counts_parameters_steps_and_time(workspace):
    file = job_file(workspace, LLAMA_1B, L4, **LORA, training={"maxSteps": 1000})
    plan = json.loads(finetune("plan", file, "--json").stdout)

    assert (plan["parameters"], plan["steps"], plan["fits"]) == (1_235_814_400, 1000, True)
    assert plan["gpuMemoryGiB"] == pytest.approx(sum(plan["gpuMemory"].values()), abs=0.3)
    assert plan["gpuHours"] == pytest.approx(plan["seconds"] / 3600, abs=0.01)
    assert "GPU-hours, as a rough estimate" in finetune("plan", file).stdout


def test_a_job_that_cannot_fit_is_told_what_would(workspace):
    file = job_file(workspace, LLAMA_8B, L4)
    shown = finetune("plan", file)

    assert shown.exit_code == 2
    assert shown.stdout.splitlines()[-3:] == [
        "  model.lora: {}",
        "  16 GPUs in all",
        "  compute.accelerator: nvidia-b200",
    ]
    with pytest.raises(InvalidJob, match=r"spec\.compute: The job needs about 1\d\d\.\d GiB on each GPU"):
        refuse_what_cannot_fit(FineTuneJob.from_file(file))
    assert finetune("plan", job_file(workspace, LLAMA_8B, L4, **LORA)).exit_code == 0


def test_too_small_a_gpu_or_disk_is_refused(workspace, monkeypatch):
    file = write_manifest(workspace, compute=L4)
    assert finetune("check", file).exit_code == 0
    monkeypatch.setitem(CARDS, "nvidia-l4", Card("nvidia-l4", 1000))
    assert "spec.compute: The job needs about" in finetune("check", file).stderr
    file = job_file(workspace, LLAMA_8B, {"disk": "10Gi"})
    assert (
        "spec.compute.disk: is 10Gi, less than the model's files. Set 23Gi." in finetune("plan", file).stderr
    )
