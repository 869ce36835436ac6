"""The JSON files of a run folder."""

from typing import TypeVar

from pydantic import ValidationError

from finetune_api.base import ApiModel
from finetune_api.reasons import JobError, Reason
from finetune_runtime.storage import StoragePath

FORMAT_VERSION = 1


class Record(ApiModel):
    format_version: int = FORMAT_VERSION


R = TypeVar("R", bound=Record)


def write_record(file: StoragePath, record: Record) -> None:
    file.write(record.model_dump_json(indent=2, exclude_none=True).encode() + b"\n")


def read_record[R: Record](file: StoragePath, kind: type[R]) -> R | None:
    """None for a file that is absent or half-written. Storage that cannot be read is an error."""
    try:
        content = file.read()
        version = Record.model_validate_json(content).format_version
        if version > FORMAT_VERSION:
            raise JobError(
                Reason.RUN_FOLDER_CONFLICT,
                f"{file} has format {version}, from a newer release. Upgrade finetune-operator.",
            )
        return kind.model_validate_json(content)
    except (FileNotFoundError, ValidationError):
        return None
