"""The JSON files of a run folder."""

from pydantic import ValidationError

from finetune_api.reasons import JobError, Reason
from finetune_api.result import FORMAT_VERSION, Record
from finetune_runtime.storage import StoragePath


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


def write_revision(folder: StoragePath, stem: str, record: Record, revision: int) -> None:
    """To two files alternately, so that a kill tears at most one of them."""
    write_record(folder / f"{stem}-{'ab'[revision % 2]}.json", record)
