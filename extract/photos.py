"""Opening photos as a viewer shows them."""

import io
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from capsteer.common.errors import UserError, first_line
from capsteer.common.io.suffixes import PHOTO_SUFFIXES
from capsteer.common.photos.folders import register_photo_formats
from capsteer.common.photos.packed import PackedPhoto, Photo

MAX_PIXELS = 150_000_000

# The limit above applies instead of Pillow's warning.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def photo_formats() -> list[str]:
    """Pillow's names for the formats of photos. It knows others, some of which run a program."""
    register_photo_formats()
    return sorted(
        {name for suffix, name in Image.registered_extensions().items() if suffix in PHOTO_SUFFIXES}
    )


def open_photo(
    path: Photo, content: bytes | None = None, max_pixels: int | None = None, formats: list[str] | None = None
) -> Image.Image:
    """A photo upright, in 8-bit RGB, and with any transparency on white. Its `content` may be at hand.

    A photo from a stranger can be held to fewer pixels than usual, and to some `formats`.
    """
    max_pixels = max_pixels or MAX_PIXELS
    register_photo_formats()
    source: Path | io.BytesIO
    if content is not None:
        source = io.BytesIO(content)
    elif isinstance(path, PackedPhoto):
        source = io.BytesIO(path.read_bytes())
    else:
        source = path
    too_large = UserError(f"{path} has over {max_pixels:,} pixels. Scale it down.")
    try:
        with Image.open(source, formats=formats) as stored:
            if stored.width * stored.height > max_pixels:
                raise too_large
            photo = ImageOps.exif_transpose(stored)
    except Image.DecompressionBombError:
        raise too_large from None
    except FileNotFoundError:
        raise UserError(f"{path} does not exist. Check the path.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        cause = (
            "its format is unknown" if isinstance(error, Image.UnidentifiedImageError) else first_line(error)
        )
        raise UserError(
            f"{path} cannot be read as a photo ({cause}). Save it again as JPEG or PNG."
        ) from None

    if photo.mode.startswith("I"):  # 16-bit grey, which Pillow would clip instead of scaling
        photo = Image.fromarray((np.asarray(photo) >> 8).clip(0, 255).astype(np.uint8))
    if photo.has_transparency_data:
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    return photo.convert("RGB")
