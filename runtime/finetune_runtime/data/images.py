"""Labelled images, from a folder for each class or from a table."""

import io
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from os.path import commonprefix, normpath

from PIL import Image, ImageOps, UnidentifiedImageError

from finetune_api.locations import is_address
from finetune_api.reasons import Reason
from finetune_api.spec import Data
from finetune_runtime.data.columns import ORIGIN, Row, bad_data, mapping_of
from finetune_runtime.data.readers import TABLE_READERS
from finetune_runtime.data.sources import Source, SourceFile
from finetune_runtime.data.tables import SkipStats, read_table, readable_files
from finetune_runtime.storage import StoragePath, storage_path
from finetune_runtime.storage.copies import TRANSFERS
from finetune_runtime.storage.errors import reading

MAX_IMAGE_BYTES = 100_000_000
MAX_PIXELS = 150_000_000

_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".gif", ".bmp", ".webp", ".avif", ".tif", ".tiff")
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "AVIF", "TIFF")


def read_images(source: Source, data: Data, skips: SkipStats) -> Iterator[Row]:
    """Rows of `label` and `image`, the bytes of the file."""
    rows = _from_folders(source, skips) if holds_images(source) else _from_tables(source, data, skips)
    with ThreadPoolExecutor(TRANSFERS) as threads:
        while some := list(islice(rows, 4 * TRANSFERS)):
            yield from threads.map(_with_bytes, some)


def holds_images(source: Source) -> bool:
    return any(map(_is_image, source.files))


def decode(content: bytes) -> Image.Image:
    """Upright and in RGB, as `transformers.pipeline` will see it."""
    return ImageOps.exif_transpose(_open(content)).convert("RGB")


def require_usable(content: bytes, where: str) -> None:
    too_large = bad_data(where, f"the image is over {MAX_PIXELS:,} pixels, the limit. Scale it down.")
    try:
        image = _open(content)
        if image.width * image.height > MAX_PIXELS:
            raise too_large
        if image.mode.startswith(("I", "F")):  # as RGB, all but the darkest pixels would be white
            raise bad_data(where, "the image has more than 8 bits a channel. Convert it to 8.")
        decode(content)
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError, SyntaxError) as error:
        cause = "its format is not known" if isinstance(error, UnidentifiedImageError) else error
        raise bad_data(where, f"the image cannot be read: {cause}. Replace or remove it.") from None


def _open(content: bytes) -> Image.Image:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(io.BytesIO(content), formats=_FORMATS)


def _is_image(file: SourceFile) -> bool:
    return file.path.name.lower().endswith(_SUFFIXES)


def _from_folders(source: Source, skips: SkipStats) -> Iterator[Row]:
    images = [file for file in source.files if _is_image(file)]
    skips.files += [file.shown for file in source.files if not _is_image(file)]
    depth = commonprefix([file.shown for file in images]).count("/")  # an archive may add a folder of its own
    for file in images:
        parts = file.shown.split("/")
        if not source.is_pattern and len(parts) != depth + 2:
            raise bad_data(
                file.shown,
                f"is not directly in one of several classes' folders. Set {source.field} to the folder that"
                " holds those, to a pattern such as photos/**/*.jpg, or to a table of images.",
            )
        yield {"image": file.path, "label": parts[-2], ORIGIN: file.shown}


def _from_tables(source: Source, data: Data, skips: SkipStats) -> Iterator[Row]:
    for file in readable_files(source, TABLE_READERS, skips):
        for row in read_table(file, data, [mapping_of(data, "image", "label")]):
            if not isinstance(row["image"], bytes):
                row["image"] = _beside(file.path, str(row["image"]).strip(), row[ORIGIN])
            yield row


def _beside(table: StoragePath, written: str, where: str) -> StoragePath:
    if written.startswith(("gs://", "s3://", "hf://", "/")):
        return storage_path(written)
    if is_address(written):
        raise bad_data(where, f"{written:.100} should be a path, or an address in a bucket.")
    place = table.parent
    for part in normpath(written.replace("\\", "/")).split("/"):
        place = place.parent if part == ".." else place / part
    return place


def _with_bytes(row: Row) -> Row:
    image = row["image"]
    if isinstance(image, StoragePath):
        with reading(row[ORIGIN], Reason.BAD_DATA), image.as_local_file() as path, path.open("rb") as file:
            image = file.read(min(path.stat().st_size, MAX_IMAGE_BYTES + 1))
    if len(image) > MAX_IMAGE_BYTES:
        raise bad_data(row[ORIGIN], f"the image is over {MAX_IMAGE_BYTES:,} bytes, the limit. Scale it down.")
    return row | {"image": image}
