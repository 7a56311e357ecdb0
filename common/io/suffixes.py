"""The suffixes by which a file's name shows that it is a photo."""

import re

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif")
# A regular expression for any one of them, in any case. It has no anchor, so that it fits inside others.
PHOTO_SUFFIX_PATTERN = f"(?i:{'|'.join(map(re.escape, PHOTO_SUFFIXES))})"
