"""Downloading a recipe's public files into its data folder."""

import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from capsteer.common.console import progress, say
from capsteer.common.errors import UserError
from capsteer.common.io.download import fetch
from capsteer.common.io.locks import locked
from capsteer.common.resources import require_space
from capsteer.pipeline.recipes.schema import PublicFile

SCRATCH = ".downloads"  # the folder, in the data folder, that holds unfinished downloads


def missing_names(file: PublicFile, data: Path) -> list[str]:
    """The names that the file should give, and that the data folder lacks."""
    return [name for name in file.gives if not (data / name).exists()]


def obtain(file: PublicFile, data: Path) -> bool:
    """Download and unpack what the data folder lacks of a file, and return whether it lacked anything.

    A name appears only when it is whole, and nothing is overwritten.
    """
    scratch = data / SCRATCH / "files"
    with locked(scratch):
        if not (lacking := missing_names(file, data)):
            return False
        say(f"downloading {file.url}")
        scratch.mkdir(exist_ok=True)
        fetched = fetch(file.url, scratch, file.sha256)
        unpacked = scratch / "unpacked"
        shutil.rmtree(unpacked, ignore_errors=True)
        try:
            if file.unpack:
                _unpack(fetched, lacking, unpacked, file.url)
            elif file.url.endswith(".zip"):
                _unpack(fetched, [], unpacked, file.url)
        except (zipfile.BadZipFile, zlib.error, EOFError):
            fetched.unlink()
            raise UserError(f"{file.url} gave a damaged archive. Run the command again.") from None
        for name in lacking:
            (data / name).parent.mkdir(parents=True, exist_ok=True)
            (unpacked / name if file.unpack else fetched).rename(data / name)
        fetched.unlink(missing_ok=True)
        shutil.rmtree(unpacked, ignore_errors=True)
    return True


def _unpack(path: Path, names: list[str], out: Path, url: str) -> None:
    """Unpack the named files and folders. With no names, the archive is only checked."""
    with zipfile.ZipFile(path) as archive:
        if not names and archive.testzip():
            raise zipfile.BadZipFile
        members = []
        for name in names:
            found = [each for each in archive.infolist() if PurePosixPath(each.filename).is_relative_to(name)]
            if not found:
                raise UserError(f"{url} holds no {name}. Correct download.files in the recipe.")
            members += found
        require_space(path.parent, sum(member.file_size for member in members), f"Unpacking {url}")
        with progress("unpacking", len(members)) as advance:
            for member in members:
                archive.extract(member, out)  # it checks the CRC, and writes nowhere outside `out`
                advance(1)
