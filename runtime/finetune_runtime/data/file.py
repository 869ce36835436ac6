"""One of the user's data files, as the readers of all formats open it and say what is wrong with it."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, TextIO, cast

from finetune_api.reasons import JobError, Reason
from finetune_api.tasks import MULTI_LABEL_CLASSIFICATION
from finetune_runtime.data.schema import ColumnsNotFound, Schema, folded

MAX_ROW_LENGTH = 10_000_000
"""In characters."""
MAX_DEPTH = 64
TOO_DEEP = f"lists or objects are nested over {MAX_DEPTH} deep, the limit."
PREVIEW_ROWS = 2000

ORIGIN = "origin"
"""The field that holds a row's file and number, for messages."""

UNNAMED = "unnamed column"

Row = dict[str, Any]
Preview = dict[Any, list[str]]
"""The first values of each column, by its name or, without a header, its number."""

_MOST_UNREAD = 100
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_OF_A_RUN_OR_MODEL = re.compile(
    r"(.+/)(attempts/\d+-[ab]\.json|(adapter_)?model[-\w]*\.safetensors|pytorch_model[-\w]*\.bin)"
)
_SPLITS = (
    dict.fromkeys(("train", "training"), "train")
    | dict.fromkeys(("validation", "valid", "val", "dev", "eval"), "validation")
    | dict.fromkeys(("test", "testing"), "test")
)


@dataclass(frozen=True)
class DataFile:
    name: str
    """The one that the user knows it by."""
    path: Path
    encoding: str
    unread_columns: dict[str, None] = field(default_factory=dict)
    """Their names, as reading comes across them."""

    def open(self) -> BinaryIO:
        """From its start, and decompressed."""
        compression = _COMPRESSIONS.get(PurePosixPath(self.name.lower()).suffix)
        with self.path.open("rb") as file:  # a bucket unpacks what it stores with Content-Encoding: gzip
            is_unpacked = compression == "gzip" and file.read(2) != b"\x1f\x8b"
        if compression and not is_unpacked:
            import pyarrow

            return cast(BinaryIO, pyarrow.input_stream(self.path, compression=compression))
        return self.path.open("rb")

    @contextmanager
    def decompressing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno:  # the disk's fault, not the file's
                raise
            raise self.error(f"is damaged, or not what its name says: {error}.") from error

    def origin(self, row: int | None) -> str:
        return f"{self.name}, row {row}" if row else self.name

    def error(self, problem: str, row: int | None = None) -> JobError:
        return bad_data(self.origin(row), problem)

    @contextmanager
    def text(self, newline: str | None = None) -> Iterator[TextIO]:
        encoding = self.encoding
        is_utf8 = folded(encoding).replace("-", "") == "utf8"
        with self.open() as stream:
            try:
                text = io.TextIOWrapper(stream, "utf-8-sig" if is_utf8 else encoding, newline=newline)
            except (LookupError, ValueError):
                problem = f"{encoding!r} is not known. Try windows-1252 or utf-16."
                raise JobError(Reason.INVALID_SPEC, f"spec.data.encoding: {problem}") from None
            try:
                yield text
            except UnicodeError as error:
                near = (
                    f" near {error.object[max(0, error.start - 20) : error.end + 20]!r}"
                    if isinstance(error, UnicodeDecodeError)
                    else ""
                )
                raise self.error(
                    f"the text is not {encoding}{near}. Set spec.data.encoding: Windows programs save"
                    " windows-1252 for Western languages, and utf-16 as Unicode text."
                ) from None

    def find_columns(self, schema: Schema, names: Sequence[str], row: int | None = None) -> dict[str, int]:
        try:
            return schema.positions_in(names)
        except ColumnsNotFound as error:
            raise self.error(str(error), row) from None

    def not_nested(self, schema: Schema, key: str, row: int) -> JobError:
        advice = f" For several labels, set spec.task to {MULTI_LABEL_CLASSIFICATION.name}."
        is_label = schema.features[key].has_class_names
        return self.error(f"spec.data.columns.{key} should hold one text or number.{advice * is_label}", row)

    def note_unread(self, names: Sequence[str], positions: dict[str, int]) -> None:
        read = set(positions.values())
        for at, name in enumerate(names):
            if at not in read and name.strip() and len(self.unread_columns) < _MOST_UNREAD:
                self.unread_columns[name.strip()] = None


def suffix_of(name: str) -> str:
    """That of the format, which may be followed by that of a compression."""
    path = PurePosixPath(name.lower())
    return (path.with_suffix("") if path.suffix in _COMPRESSIONS else path).suffix


def is_too_deep(value: list[Any] | dict[str, Any]) -> bool:
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        items = (item for each in level for item in (each.values() if type(each) is dict else each))
        if not (level := [item for item in items if type(item) in (list, dict)]):
            return False
    return True


def is_hidden(path: str) -> bool:
    """What editors and file managers leave behind."""
    return any(part.startswith((".", "~$", "__MACOSX")) for part in path.split("/"))


def outside_runs_and_models(paths: Iterable[str]) -> set[str]:
    """Those of a folder's paths that may be data. Runs and models lie among it where the folder is `.`."""
    visible = {path for path in paths if not is_hidden(path)}
    others = tuple({found[1] for path in visible if (found := _OF_A_RUN_OR_MODEL.fullmatch(path))})
    return {path for path in visible if not path.startswith(others)}


def split_named(name: str) -> str | None:
    """The split that a file's or a folder's name says it holds, as dev.csv and seg_test do."""
    named = [_SPLITS[word] for word in re.findall("[a-z]+", name.lower()) if word in _SPLITS]
    return "test" if "test" in named else next(iter(named), None)


def bad_data(where: str, problem: str) -> JobError:
    return JobError(Reason.BAD_DATA, f"{where}: {problem}")
