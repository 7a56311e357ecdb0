"""Placeholders: the small files that get saved where a large one was wanted.

A failed download leaves a web page, and a clone without Git LFS leaves a pointer. A reader that recognises
them can name the cause, where its own format's error would only puzzle.
"""

import codecs
from pathlib import Path

WEB_PAGE = "a web page"
LFS_POINTER = "a Git LFS pointer"


def placeholder_kind(path: Path, may_be_xml: bool = False) -> str:
    """WEB_PAGE or LFS_POINTER if the file starts like one, and otherwise the empty string.

    Any markup counts as a web page, since servers also send errors as XML. Where the wanted file itself
    `may_be_xml`, only HTML does.
    """
    with path.open("rb") as file:
        start = file.read(100).removeprefix(codecs.BOM_UTF8).lstrip().lower()
    if start.startswith((b"<!doctype html", b"<html") if may_be_xml else b"<"):
        return WEB_PAGE
    if start.startswith(b"version https://git-lfs"):
        return LFS_POINTER
    return ""
