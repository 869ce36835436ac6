"""Decodes images, and says why one cannot be used."""

import io
import warnings
from contextlib import suppress

from PIL import ExifTags, Image, ImageStat, UnidentifiedImageError

from finetune_runtime.data.file import bad_data

MAX_PIXELS = 150_000_000

_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "AVIF", "TIFF")
_FAINT = 240
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

EXAMPLE_CODE = f"""from PIL import Image, ImageOps

# What is transparent was laid on white, or on black if the image would vanish on white.
drawn = ImageOps.exif_transpose(Image.open("image.png")).convert("RGBA")
white, black = (Image.alpha_composite(Image.new("RGBA", drawn.size, c), drawn) for c in ("white", "black"))
image = (white if white.convert("L").getextrema()[0] < {_FAINT} else black).convert("RGB")
"""


def decode(content: bytes) -> Image.Image:
    """As a person sees it: upright, and on white where it is transparent, unless it would vanish there."""
    image = _upright(_open(content))
    if not image.has_transparency_data:
        return image.convert("RGB")
    image = image.convert("RGBA")
    on_white = _laid_on("white", image)
    return (
        on_white if ImageStat.Stat(on_white.convert("L")).extrema[0][0] < _FAINT else _laid_on("black", image)
    )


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


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's own function also writes the other tags again, and fails on one of the wrong type."""
    image.load()  # which turns a TIFF, and takes its tag away
    with suppress(Exception):  # damaged tags say nothing
        return image.transpose(_TURNS[int(image.getexif()[ExifTags.Base.Orientation])])
    return image


def _laid_on(colour: str, image: Image.Image) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, colour), image).convert("RGB")


def _open(content: bytes) -> Image.Image:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(io.BytesIO(content), formats=_FORMATS)
