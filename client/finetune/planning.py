"""Whether a job fits its GPUs, before it is queued."""

import json
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from finetune.errors import InvalidJob, needing_train_extra
from finetune.jobs import FineTuneJob
from finetune_api.locations import is_address

if TYPE_CHECKING:
    from finetune_runtime.prepare.plan import Plan

_SMALL_WIDTH = 1024
"""A model no wider than this fits any GPU, and is not worth the seconds that loading torch takes."""
_HUB_SECONDS = 3


def plan_for(job: FineTuneJob, reads_data: bool = True) -> "Plan":
    if job.spec.custom:
        raise InvalidJob("spec.task: there is no plan for a script of your own.")
    with needing_train_extra(), tempfile.TemporaryDirectory(prefix="finetune-") as scratch:
        from finetune_runtime.entrypoints.local.built_in import LocalBuiltIn

        return LocalBuiltIn(job, job.base, Path(scratch)).plan(reads_data)


def refuse_what_cannot_fit(job: FineTuneJob) -> None:
    """With the `train` extra, and as far as config.json is at hand. The job's own check sees to the rest."""
    spec = job.spec
    if not (spec.model and spec.compute.accelerator and find_spec("torch") and _may_be_large(job)):
        return
    if spec.model.trust_remote_code:  # that trust is for the job's pods
        return
    # The rows are not read, so they are taken to be as short as can be.
    shortest = job.replace(spec=spec.replace(training=spec.training.replace(max_length=8)))
    problems = []
    with suppress(Exception):
        if plan_for(shortest, reads_data=False).problems:
            problems = plan_for(job, reads_data=False).problems
    if problems:
        raise InvalidJob(" ".join(problems))


def _may_be_large(job: FineTuneJob) -> bool:
    import httpx2
    from huggingface_hub import get_session, get_token, hf_hub_url

    model = job.spec.built_in().model
    with suppress(OSError, ValueError, httpx2.HTTPError):
        if (file := job.base / model.name / "config.json").is_file():
            config = json.loads(file.read_bytes())
        elif is_address(model.name):
            return False
        else:  # the library's own download would try for half a minute
            url = hf_hub_url(model.name, file.name, revision=model.revision)
            headers = {"Authorization": f"Bearer {token}"} if (token := get_token()) else {}
            answer = get_session().get(url, headers=headers, timeout=_HUB_SECONDS)
            config = answer.raise_for_status().json()
        return bool(
            config.get("text_config", config).get("hidden_size", config.get("n_embd", 0)) > _SMALL_WIDTH
        )
    return False
