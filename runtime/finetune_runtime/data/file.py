"""One of the user's data files, as the readers of all formats open it and say what is wrong with it."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, TextIO, cast

from finetune_api.reasons import JobError, Reason
from finetune_runtime.data.schema import ColumnsNotFound, Schema, folded

MAX_ROW_LENGTH = 10_000_000
"""In characters."""
PREVIEW_ROWS = 2000

ORIGIN = "origin"
"""The field that holds a row's file and number, for messages."""

Row = dict[str, Any]
Preview = dict[Any, list[str]]
"""The first values of each column, by its name or, without a header, its number."""

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


@dataclass(frozen=True)
class DataFile:
    name: str
    """The one that the user knows it by."""
    path: Path
    encoding: str

    def open(self) -> BinaryIO:
        """From its start, and decompressed."""
        if compression := _COMPRESSIONS.get(PurePosixPath(self.name.lower()).suffix):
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
            except LookupError:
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


def suffix_of(name: str) -> str:
    """That of the format, which may be followed by that of a compression."""
    path = PurePosixPath(name.lower())
    return (path.with_suffix("") if path.suffix in _COMPRESSIONS else path).suffix


def bad_data(where: str, problem: str) -> JobError:
    return JobError(Reason.BAD_DATA, f"{where}: {problem}")
