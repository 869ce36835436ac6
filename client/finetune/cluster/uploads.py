"""The local files that a manifest names, and the spec that points at their copies in the run folder."""

import glob
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from finetune.errors import InvalidJob
from finetune.jobs import FineTuneJob
from finetune_api.base import Json
from finetune_api.locations import UPLOAD_SCHEME, is_address
from finetune_api.tasks import TASKS
from finetune_runtime.data.archives import split_address
from finetune_runtime.data.file import outside_runs_and_models

MAX_BYTES = 5 * 2**30
MAX_FILES = 20_000

_REMEDY = "Copy it to a bucket or a volume claim, and write gs://, s3:// or pvc://claim/path."
_NOT_CODE = {"__pycache__", "runs", "venv", "node_modules"}


def with_uploads(job: FineTuneJob) -> tuple[Json, dict[str, Path]]:
    """The files are by their names in the uploads, which follow from their contents. So changed data is a
    changed spec."""
    spec, uploads = job.to_json()["spec"], dict[str, Path]()
    custom = job.spec.custom
    found = {field: _named(job, field, location) for field, location in job.spec.inputs.items()}
    if (
        custom
        and not custom.source
        and not Path(custom.script).is_absolute()
        and (job.base / custom.script).is_file()
    ):
        script = job.base / custom.script
        _refuse_local_arguments(custom.args, job.base)
        found["custom.source"] = (
            script.parent,
            "",
            sorted({script, *script.parent.glob("*.py"), *script.parent.glob("*/*.py")}),
        )
        spec["custom"]["script"] = script.name
    for field, (root, pattern, files) in ((field, named) for field, named in found.items() if named):
        names = {path.relative_to(root).as_posix(): path for path in files}
        folder = _digest(field, names)
        uploads |= {f"{folder}/{name}": path for name, path in names.items()}
        section, name, *listed = field.split(".")
        holder, key = (spec[section][name], int(listed[0])) if listed else (spec[section], name)
        holder[key] = f"{UPLOAD_SCHEME}{folder}/{pattern}".rstrip("/")
    return spec, uploads


def _refuse_local_arguments(arguments: list[str], base: Path) -> None:
    """Only Python files go with a script, and its arguments are never rewritten."""
    for argument in arguments:
        path = argument.rpartition("=")[2]
        if not path.startswith("/") and not path.endswith(".py") and os.path.isfile(base / path):  # noqa: PTH113 - takes any text
            raise InvalidJob(
                f"spec.custom.args: pods cannot see the local file {path}."
                " Set spec.custom.source to a folder that holds it and the script, which is then uploaded."
            )


def _named(job: FineTuneJob, field: str, location: str) -> tuple[Path, str, list[Path]] | None:
    """A folder, what the location is within it, and the files. None for what the pods find by themselves."""
    if is_address(location):
        return None
    path = (job.base / os.path.expanduser(location)).absolute()  # noqa: PTH111 - takes any text
    if path.is_dir():
        files = {f"/{file.relative_to(path).as_posix()}": file for file in _files_below(path, field)}
        is_whole = not field.startswith("data.") or len(files) > MAX_FILES
        kept = files if is_whole else outside_runs_and_models(files)
        return path, "", [file for name, file in files.items() if name in kept]
    archive, inner = split_address(str(path))
    if (path.suffix.lower() == ".zip" or inner) and (file := Path(archive)).is_file():
        return file.parent, f"{file.name}/{inner}", [file]
    if path.is_file():
        if field.startswith("data.") and TASKS[job.spec.task].reads_other_files and path.suffix != ".parquet":
            raise InvalidJob(
                f"spec.{field}: the files that a table names are not uploaded with it. {_REMEDY}"
            )
        return path.parent, path.name, [path]
    pattern = "*".join(map(glob.escape, str(path).split("*")))
    if matches := sorted(filter(Path.is_file, map(Path, glob.iglob(pattern, recursive=True)))):  # noqa: PTH207
        root = next(parent for parent in path.parents if "*" not in str(parent))
        return root, path.relative_to(root).as_posix(), matches
    if location.startswith("/") or (field.startswith("model.") and not location.startswith((".", "~"))):
        return None  # in the image, or on the Hub
    raise InvalidJob(f"spec.{field}: there is no {path}. Check the path.")


def _files_below(folder: Path, field: str) -> Iterator[Path]:
    count = 0
    for parent, folders, names in os.walk(folder, followlinks=True):
        skipped = (
            set(folders) if field.startswith("model.") else _NOT_CODE if field.startswith("custom.") else ()
        )
        folders[:] = sorted(name for name in folders if name not in skipped and not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(names) if _is_uploaded(Path(parent, name)))
        if (count := count + len(names)) > MAX_FILES:
            return


def _is_uploaded(path: Path) -> bool:
    return not (path.name.startswith(".") or path.is_fifo())


def _digest(field: str, files: dict[str, Path]) -> str:
    digest = hashlib.sha256()
    try:
        if not files:
            raise InvalidJob(f"spec.{field}: the folder is empty. Check the path.")
        if len(files) > MAX_FILES or sum(path.stat().st_size for path in files.values()) > MAX_BYTES:
            limit = f"{MAX_BYTES // 2**30} GiB or {MAX_FILES:,} files"
            raise InvalidJob(f"spec.{field}: is over {limit}, the limit for an upload. {_REMEDY}")
        for name, path in files.items():
            with path.open("rb") as file:
                digest.update(os.fsencode(name) + hashlib.file_digest(file, "sha256").digest())
    except OSError as error:
        raise InvalidJob(f"spec.{field}: cannot read {error.filename}: {error.strerror}.") from None
    return digest.hexdigest()[:12]
