"""Downloading one file, in as many goes as it takes."""

import hashlib
import re
import time
from http import HTTPStatus
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from capsteer.common.errors import UserError
from capsteer.common.files import file_digest
from capsteer.common.progress import progress, say
from capsteer.common.resources import require_space

BLOCK = 2**20
TIMEOUT_SECONDS = 60
TRIES, PAUSE_SECONDS = 4, 2.0


def fetch(url: str, folder: Path, sha256: str = "") -> Path:
    """The whole file, in `folder`, where an earlier call may have left a part of it."""
    whole = folder / hashlib.sha256(url.encode()).hexdigest()[:16]
    part = whole.with_suffix(".part")
    tries = 0
    while not whole.exists():
        try:
            _continue(url, part)
            part.rename(whole)
        except (URLError, HTTPException, ConnectionError, TimeoutError) as error:
            tries += 1
            cause = "the connection broke" if isinstance(error, IncompleteRead) else error
            if tries == TRIES or (isinstance(error, HTTPError) and error.code < 500):
                raise UserError(
                    f"Cannot download {url}: {cause}. Check the address and the connection; the same command "
                    "continues where this stopped."
                ) from None
            say(f"  {cause}; trying again")
            time.sleep(PAUSE_SECONDS * tries)
    whole.with_suffix(".version").unlink(missing_ok=True)
    with whole.open("rb") as file:
        is_page = file.read(100).lstrip().lower().startswith((b"<!doctype html", b"<html"))
    if is_page or (sha256 and file_digest(whole) != sha256):
        whole.unlink()
        fault = "a web page, not the file" if is_page else f"a file whose SHA-256 is not {sha256}"
        raise UserError(f"{url} gave {fault}. Try again, or correct download.files in the recipe.")
    return whole


def _continue(url: str, part: Path) -> None:
    # The server sends the whole file again if it has changed, or cannot send a part.
    version = part.with_suffix(".version")
    known = version.read_text() if version.exists() else ""
    have = part.stat().st_size if part.exists() and known else 0
    headers = {"Range": f"bytes={have}-", "If-Range": known} if have else {}
    try:
        response = urlopen(Request(url, headers=headers), timeout=TIMEOUT_SECONDS)
    except HTTPError as error:
        if not have or error.code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            raise
        if error.headers.get("Content-Range") != f"bytes */{have}":
            part.unlink()
            _continue(url, part)
        return
    with response, part.open("ab") as file:
        start = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
        file.truncate(int(start[1]) if start else 0)
        tag = response.headers.get("ETag", "W/")
        version.write_text(response.headers.get("Last-Modified", "") if tag.startswith("W/") else tag)
        coming = int(response.headers.get("Content-Length", 0))
        require_space(part.parent, coming, f"Downloading {url}")
        with progress("downloading (bytes)", coming) as advance:
            while block := response.read(BLOCK):
                file.write(block)
                advance(len(block) if coming else 0)
        if response.length:
            raise IncompleteRead(b"", response.length)
