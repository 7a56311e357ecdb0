"""Files: the paths that users name, atomic writes, the format version of stored files, and digests."""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from capsteer.common.errors import UserError

FORMAT_VERSION = 1
_ADDRESS = re.compile(r"([a-z][a-z0-9+:]+):/+(.*)", re.I)  # a `Path` keeps only one of its two slashes


# Paths that users name


def check_local(path: str | Path, place: str = "") -> None:
    """Refuse an address such as s3://bucket, which would be taken for a folder named "s3:"."""
    if match := _ADDRESS.match(str(path)):
        raise UserError(
            f"{place and f'{place}: '}{match[1]}://{match[2]} is an address, and capsteer needs a path. "
            "Mount it, for example with `rclone mount`, or copy it here, and give that path."
        )


def expand_home(path: str | Path) -> Path:
    """A user's local path, with its leading ~ expanded. As in a shell, an unknown user's ~name stays."""
    check_local(path)
    return Path(os.path.expanduser(path))  # noqa: PTH111


def file_in_or_here(folder: Path, name: str) -> Path | None:
    """The file that a user names, in the folder or else in the current one."""
    return next(filter(Path.is_file, (folder / expand_home(name), expand_home(name))), None)


def named_file(data: Path, name: str, setting: str) -> Path:
    """The file that a setting names, in the data folder or else in the current one."""
    if path := file_in_or_here(data, name):
        return path
    raise UserError(f"{setting}: {expand_home(name)} is not in {data}, and not here. Check the name.")


def real_path(path: Path) -> Path:
    """The absolute path without links. Unlike `Path.resolve`, it leaves a loop for its reader to report."""
    return Path(os.path.realpath(path))


def file_state(path: Path) -> tuple[int, int, int] | None:
    """A value that changes whenever the file does, or None if there is no such file."""
    found = path.stat() if path.exists() else None
    return found and (found.st_ino, found.st_size, found.st_mtime_ns)


def user_cache() -> Path:
    """The folder for downloads that all of a user's work folders share."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "capsteer").absolute()


# Writing


def check_new(path: Path, may_be_empty_folder: bool = False) -> None:
    """Refuse an output path at which something would be overwritten."""
    if path.exists() and not (may_be_empty_folder and path.is_dir() and not any(path.iterdir())):
        raise UserError(f"{path} exists already. Choose another name, or replace it with --overwrite.")


def require_space(folder: Path, size: float, purpose: str) -> None:
    """Refuse at once if the folder's disk has fewer than `size` bytes free. `purpose` starts the message."""
    if (free := shutil.disk_usage(folder).free) < size:
        raise UserError(
            f"{purpose} needs about {readable_size(size)} in {folder}, and {readable_size(free)} is free. "
            "Free some (`capsteer gc` lists old results), or use a folder on another disk."
        )


def readable_size(size: float) -> str:
    """A number of bytes as text, in MB or GB."""
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """A temporary path that replaces `path` once the block has written it in full."""
    temporary = _temporary_name(path)
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):  # a failed write names no file
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from None
        raise
    finally:
        temporary.unlink(missing_ok=True)


def replace_content(path: Path, content: bytes) -> None:
    """Give a user's file that content, all at once. Its mode stays, and so does a link to it."""
    path = real_path(path)
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)
        if path.exists():
            shutil.copymode(path, temporary)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """A temporary folder that becomes `path`, which must be new or empty, once the block has filled it."""
    path = real_path(path)
    with scratch_beside(path) as scratch:
        yield scratch
        scratch.rename(path)


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A hidden folder beside `path`, from which a rename is atomic. What is left in it is deleted."""
    scratch = _temporary_name(path)
    scratch.mkdir(parents=True)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _temporary_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")


def write_json(path: Path, value: Any) -> None:
    """Write a value as indented UTF-8 JSON. The file appears whole or not at all."""
    with atomic_path(path) as temporary:
        text = json.dumps(value, indent=1, ensure_ascii=False) + "\n"
        temporary.write_bytes(text.encode(errors="backslashreplace"))  # JSON's escape for a path's stray byte


# Files that carry the format version


class DamagedFileError(UserError):
    """A file that capsteer wrote can no longer be read."""


def damaged(path: Path) -> DamagedFileError:
    """The error to raise for one of capsteer's own files that cannot be read."""
    return DamagedFileError(
        f"{path} is damaged or was not written by capsteer. Copy it again, or rerun its stage with --force."
    )


def check_version(path: Path, version: int) -> None:
    """Refuse a file that a later capsteer wrote in a format which this one does not know."""
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this capsteer reads up to {FORMAT_VERSION}. "
            "Upgrade capsteer."
        )


def write_document(path: Path, fields: dict[str, Any]) -> None:
    """Write a JSON object with the format version."""
    write_json(path, {"format_version": FORMAT_VERSION, **fields})


def read_document(path: Path) -> dict[str, Any]:
    """Read what `write_document` wrote, without the version."""
    try:
        fields = json.loads(path.read_bytes())
        version = int(fields.pop("format_version"))
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
        raise damaged(path) from None
    check_version(path, version)
    return fields


# Digests


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def bytes_digest(content: bytes) -> str:
    """The digest that a file with this content has."""
    return hashlib.sha256(content).hexdigest()


def value_digest(value: Any) -> str:
    """The digest of anything that JSON can hold."""
    return bytes_digest(json.dumps(value, sort_keys=True).encode())


def append(path: Path, lines: bytes) -> None:
    """Add whole lines, and end the file's last one first if an editor has left it open."""
    size = path.stat().st_size if path.exists() else 0
    file = path.open("ab+")
    try:
        with file:
            file.seek(max(0, size - 1))
            file.write(lines if file.read(1) in b"\r\n" else b"\n" + lines)
    except OSError as error:
        os.truncate(path, size)
        raise OSError(error.errno, error.strerror, str(path)) from None
