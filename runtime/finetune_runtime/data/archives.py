"""Zip archives. An address may go on past one, to a file or a folder in it."""

import errno
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from finetune_runtime.data.file import bad_data, is_hidden
from finetune_runtime.utils import heartbeat

MAX_EXPANSION = 200
"""Text shrinks to a tenth or so. Only a file that was made to fill a disk shrinks this much."""
ALWAYS_UNPACKED_BYTES = 2**28

_DAMAGE = (zipfile.BadZipFile, RuntimeError, EOFError, ValueError, zlib.error, lzma.LZMAError)


def split_address(address: str) -> tuple[str, str]:
    """That of the archive, and the path in it. The path is empty if the address does not enter one."""
    found = re.fullmatch(r"(.*?\.zip)/(.+)", address, re.IGNORECASE)
    return (found[1], found[2].rstrip("/")) if found and not Path(found[1]).is_dir() else (address, "")


@contextmanager
def opened(path: Path, shown: str) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (OSError, *_DAMAGE) as error:
        if getattr(error, "errno", None) not in (None, errno.EINVAL):  # the disk's fault, not the file's
            raise
        raise bad_data(shown, f"not a readable zip archive: {error}.") from error


def names_in(archive: zipfile.ZipFile, inner: str = "") -> list[str]:
    """Of the files at or below `inner`."""
    files = (member.filename for member in archive.infolist() if member.filename and not member.is_dir())
    return sorted(
        {name for name in files if not is_hidden(name) and f"{name}/".startswith(inner and f"{inner}/")}
    )


def unpack(
    path: Path, shown: str, inner: str, is_data: Callable[[str], bool], folder: Path
) -> dict[str, Path | None]:
    """Where each file now is, by its name in the archive. Those that are not data stay packed."""
    with opened(path, shown) as archive:
        files: dict[str, Path | None] = dict.fromkeys(names_in(archive, inner))
        if not files:
            raise bad_data(shown, f"there is no file {f'at {inner} ' if inner else ''}in it. Check the path.")
        wanted = [archive.getinfo(name) for name in files if is_data(name)]
        size = sum(member.file_size for member in wanted)
        if size > max(ALWAYS_UNPACKED_BYTES, MAX_EXPANSION * path.stat().st_size):
            problem = f"would unpack to {size:,} bytes, over {MAX_EXPANSION} times its size, the limit."
            raise bad_data(shown, f"{problem} Unpack it yourself.")
        for member in wanted:
            heartbeat.beat(f"unpacking {shown}")
            files[member.filename] = Path(archive.extract(member, folder))
    return files
