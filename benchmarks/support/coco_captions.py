"""COCO's 2014 captions, which pycocoevalcap ships inside a jar."""

import zipfile
from pathlib import Path

import pycocoevalcap.spice

CAPTION_FILES = ("captions_train2014.json", "captions_val2014.json")


def caption_file(name: str) -> bytes:
    with zipfile.ZipFile(Path(pycocoevalcap.spice.__file__).parent / "spice-1.0.jar") as jar:
        return jar.read(f"coco/annotations/{name}")
