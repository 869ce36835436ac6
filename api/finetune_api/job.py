"""The FineTuneJob resource, and its validation in words that a user can act on."""

import json
from datetime import datetime
from difflib import get_close_matches
from typing import Any, Final, Literal, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from finetune_api.base import ApiModel, Json, Section
from finetune_api.locations import (
    DATA_LOCATION_PATTERN,
    INPUT_PATTERN,
    LOCATION_PATTERN,
    SOURCE_PATTERN,
    VOLUME_PATTERN,
)
from finetune_api.reasons import JobError, Reason, redacted
from finetune_api.spec import Spec
from finetune_api.spec.custom import NO_NUL, REQUIREMENT
from finetune_api.spec.fields import HUB_NAME, QUANTITY_OF_BYTES, QUANTITY_OF_CORES, ObjectName
from finetune_api.spec.root import WEB_ADDRESS
from finetune_api.status import Status

GROUP: Final = "finetune.dev"
VERSION: Final = "v1alpha1"
API_VERSION: Final = "finetune.dev/v1alpha1"
KIND: Final = "FineTuneJob"
PLURAL: Final = "finetunejobs"

JOB_UID_LABEL: Final = "finetune.dev/job-uid"
INSPECTS_LABEL: Final = "finetune.dev/inspects"
FILES_ANNOTATION: Final = "finetune.dev/open-files"
"""Asks for a pod that serves the run folder. The operator removes it once that pod has been left idle."""
HELPER_QUEUE: Final = "finetune-helpers"
"""The LocalQueue, in a namespace that has it, of the pods that check a job or read its run folder."""
OPERATOR_LEASE: Final = "finetune-operator"
"""Held by the acting replica. Its annotations tell `finetune doctor` how the operator was installed."""
UPLOADING_ANNOTATION: Final = "finetune.dev/uploading"
"""Keeps the job out of the queue until its uploads are whole."""

_PATTERN_IN_WORDS = {
    INPUT_PATTERN: "a name, a path, gs://bucket/path, s3://bucket/path or pvc://claim/path",
    SOURCE_PATTERN: "configmap://name, a path, or an address at https://, gs://, s3:// or pvc://",
    VOLUME_PATTERN: "pvc://claim, gcsfuse://bucket or configmap://name",
    WEB_ADDRESS: "an address such as https://mlflow.example.com, with no password in it",
    REQUIREMENT: "a package such as lightning==2.6.6, and not an option of pip",
    NO_NUL: "text without a NUL character",
    LOCATION_PATTERN: "a path, gs://bucket/path, s3://bucket/path or pvc://claim/path",
    DATA_LOCATION_PATTERN: "a path, gs://bucket/path, s3://bucket/path, pvc://claim/path"
    " or hf://datasets/owner/name",
    HUB_NAME: "a name on the Hugging Face Hub, such as my-team/my-model",
    QUANTITY_OF_BYTES: "a size with a unit, such as 16Gi",
    QUANTITY_OF_CORES: "a number of cores, such as 4 or 500m",
}


class Metadata(ApiModel):
    name: ObjectName
    namespace: ObjectName = "default"
    uid: str = "00000000-0000-0000-0000-000000000000"
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    generation: int = 1
    creation_timestamp: datetime | None = None
    resource_version: str | None = None
    deletion_timestamp: str | None = None


class FineTuneJob(Section):
    """Fine-tunes a model: waits in a Kueue queue, trains on Ray, and leaves the model in storage."""

    api_version: Literal["finetune.dev/v1alpha1"]
    kind: Literal["FineTuneJob"]
    metadata: Metadata
    spec: Spec
    """What to train, on which data and with which hardware."""
    status: Status = Status()
    """Where the job stands, and why."""


def parse_job(manifest: Json) -> FineTuneJob:
    try:
        return FineTuneJob.model_validate_json(json.dumps(manifest, default=str), by_name=False)
    except ValidationError as invalid:
        problems: dict[str, str] = {}
        for error in invalid.errors():
            # A union reports each of its branches; the one of the value's own type says most.
            parts = (str(part) for part in error["loc"])
            field = ".".join(part for part in parts if not part.startswith(("constrained-", "list[")))
            if field not in problems or not error["type"].endswith("_type"):
                problems[field] = _explain(error)
        message = "; ".join(f"{field}: {problem}" for field, problem in problems.items())
        raise JobError(Reason.INVALID_SPEC, message) from None


def _explain(error: ErrorDetails) -> str:
    value = error["input"]
    match error["type"]:
        case "missing":
            return "is required"
        case "extra_forbidden":
            known = _fields_at(error["loc"][:-1])
            if close := get_close_matches(str(error["loc"][-1]), known, n=1):
                return f"is not a field; did you mean {close[0]}?"
            return f"is not a field; the fields here are {', '.join(known)}"
        case "value_error":
            return str(error["ctx"]["error"])
        case "string_pattern_mismatch":
            expected = _PATTERN_IN_WORDS.get(error["ctx"]["pattern"], "a valid Kubernetes name")
            return f"should be {expected}, not {value!r}"
        case "string_type" if type(value) in (int, float):
            return f"should be text; put {value} in quotes"
        case _ if isinstance(value, bool):
            return f"YAML reads this word as {str(value).lower()}; put it in quotes if it is text"
        case _:
            return f"{error['msg'].removeprefix('Input ')}, not {redacted(repr(value)):.80}"


def _fields_at(path: tuple[int | str, ...]) -> list[str]:
    section: Any = FineTuneJob
    for part in path:
        section = next(field.annotation for field in section.model_fields.values() if field.alias == part)
        section = next(iter(get_args(section)), section)  # one that may be left out
    return [field.alias for field in section.model_fields.values()]
