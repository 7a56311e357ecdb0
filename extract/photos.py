"""Opening photos as a viewer shows them."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from capsteer.common.errors import UserError

MAX_PIXELS = 150_000_000

# The limit above applies instead of Pillow's warning.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def open_photo(path: Path) -> Image.Image:
    """The photo in a file: upright, in 8-bit RGB, and with any transparency on white."""
    too_large = UserError(f"{path} has over {MAX_PIXELS:,} pixels. Scale it down.")
    try:
        with Image.open(path) as stored:
            if stored.width * stored.height > MAX_PIXELS:
                raise too_large
            photo = ImageOps.exif_transpose(stored)
    except Image.DecompressionBombError:
        raise too_large from None
    except FileNotFoundError:
        raise UserError(f"{path} does not exist. Check the path.") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise UserError(
            f"{path} cannot be read as a photo ({error}). Save it again as JPEG or PNG."
        ) from None

    if photo.mode.startswith("I"):  # 16-bit grey, which Pillow would clip instead of scaling
        photo = Image.fromarray((np.asarray(photo) >> 8).clip(0, 255).astype(np.uint8))
    if photo.has_transparency_data:
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    return photo.convert("RGB")
