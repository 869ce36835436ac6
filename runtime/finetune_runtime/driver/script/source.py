"""A script's code as a folder on this machine."""

import hashlib
import json
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

import requests

from finetune_api.locations import CONFIG_MAP_SCHEME, as_locations
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import Custom
from finetune_runtime.run_folder.fingerprint import without_later_defaults
from finetune_runtime.storage import StoragePath
from finetune_runtime.storage.copies import checksum
from finetune_runtime.storage.errors import reading
from finetune_runtime.utils import heartbeat

MAX_BYTES = 200 * 2**20
MAX_FILES = 20_000

_FIELD = "spec.custom.source"
_CHUNK_BYTES = 2**20


def fetch_code(custom: Custom, locate: Callable[[str], StoragePath], target: Path) -> Path:
    """Copies or unpacks the source into `target`. Returns the folder that holds the script."""
    assert custom.source
    with reading(_FIELD, Reason.INVALID_SPEC):
        _write_all(_files_of(custom.source, locate, target.with_suffix(".archive")), target)
    tops = list(target.iterdir()) if target.exists() else []
    # An archive of a repository has everything in one folder, which is named after the commit.
    return require_script(
        custom, tops[0] if len(tops) == 1 and not (target / custom.script).exists() else target
    )


def require_script(custom: Custom, folder: Path) -> Path:
    if not (folder / custom.script).is_file():
        where = as_locations(custom.source or str(folder))
        raise JobError(Reason.INVALID_SPEC, f"spec.custom.script: there is no {custom.script} in {where}.")
    return folder


def fingerprint_of(custom: Custom, code: dict[StoragePath, str | None], root: StoragePath) -> str:
    settings = without_later_defaults(custom.to_json(), custom.model_dump(exclude_defaults=True), "custom.")
    return hashlib.sha256(json.dumps([settings, checksum(code, root)], sort_keys=True).encode()).hexdigest()


def _files_of(
    source: str, locate: Callable[[str], StoragePath], scratch: Path
) -> Iterator[tuple[str, IO[bytes]]]:
    if source.startswith(("http://", "https://")):
        _download(source, scratch)
        yield from _unpacked(scratch, source)
        return
    stored = locate(source)
    files = stored.files()
    if not files:
        kind = "ConfigMap in this namespace" if source.startswith(CONFIG_MAP_SCHEME) else "folder or archive"
        raise _unusable(source, f"is no {kind}, or it is empty. Check the name.")
    for file in files:
        name = file.uri.removeprefix(f"{stored.uri}/")
        with file.as_local_file() as path, path.open("rb") as content:
            if file == stored:
                yield from _unpacked(path, source)
            elif not name.startswith(".."):  # a mounted ConfigMap holds its files there once more
                yield name, content


def _download(address: str, target: Path) -> None:
    try:
        with requests.get(address, stream=True, timeout=60) as response, target.open("wb") as file:
            if 400 <= response.status_code < 500 and response.status_code != 429:
                raise _unusable(
                    address, f"answers {response.status_code} {response.reason}. Check the address."
                )
            response.raise_for_status()
            for chunk in response.iter_content(_CHUNK_BYTES):
                heartbeat.beat("fetching the code")
                file.write(chunk)
                _require_small(file.tell(), 0)
    except requests.RequestException as error:
        raise JobError(Reason.STORAGE_ERROR, f"{_FIELD}: cannot be fetched: {error}") from error


def _unpacked(archive: Path, source: str) -> Iterator[tuple[str, IO[bytes]]]:
    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                names = (name for name in zipped.namelist() if not name.endswith("/"))
                yield from ((name, zipped.open(name)) for name in names if not name.startswith("__MACOSX/"))
        else:
            with tarfile.open(archive) as tar:
                yield from ((entry.name, file) for entry in tar if (file := tar.extractfile(entry)))
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, KeyError):
        raise _unusable(source, "is neither a folder nor a whole zip or tar archive.") from None


def _write_all(files: Iterable[tuple[str, IO[bytes]]], target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    size = 0
    for count, (name, content) in enumerate(files, 1):
        if not (path := target / name).resolve().is_relative_to(target.resolve()):
            raise _unusable(name, "leads out of the archive.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            while chunk := content.read(_CHUNK_BYTES):
                _require_small(size := size + file.write(chunk), count)


def _require_small(size: int, count: int) -> None:
    if size > MAX_BYTES or count > MAX_FILES:
        limit = f"{MAX_BYTES // 2**20} MiB or {MAX_FILES:,} files"
        raise _unusable("the code", f"is over {limit}, the limit. Keep data and models apart from it.")


def _unusable(what: str, problem: str) -> JobError:
    return JobError(Reason.INVALID_SPEC, f"{_FIELD}: {what.partition('?')[0]} {problem}")
