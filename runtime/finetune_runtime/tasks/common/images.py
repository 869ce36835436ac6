"""Decodes images, and says why one cannot be used."""

import io
import warnings

from PIL import Image, ImageOps, UnidentifiedImageError

from finetune_runtime.data.file import bad_data

MAX_PIXELS = 150_000_000

_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "AVIF", "TIFF")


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
