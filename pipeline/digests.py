"""Digests of users' files, remembered so that unchanged photos are not read again."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from capsteer.common.files import FORMAT_VERSION, atomic_path, file_digest
from capsteer.common.progress import progress

# A file can change twice within one tick of a coarse clock, so fresh files are not remembered.
SETTLED_SECONDS = 2


class Digests:
    def __init__(self, memory: Path) -> None:
        self._memory = memory
        self._known: dict[str, list[str]] = {}
        self._changed = False
        with suppress(OSError, ValueError, KeyError, TypeError):  # it only saves time
            stored = json.loads(memory.read_bytes())
            if stored["format_version"] == FORMAT_VERSION:
                self._known = stored["files"]

    def of(self, path: Path) -> str:
        status = path.stat()
        # The change time also catches a file replaced by one with the same size and date.
        stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        name = str(path.absolute())
        known_stamp, digest = self._known.get(name, ("", ""))
        if known_stamp != stamp:
            digest = file_digest(path)
            if time.time() - status.st_ctime > SETTLED_SECONDS:
                self._known[name] = [stamp, digest]
                self._changed = True
        return digest

    def of_files(self, files: Mapping[str, Path], description: str) -> dict[str, str]:
        """Digests by name, of the files that exist."""
        digests = {}
        with progress(description, len(files)) as advance:
            for name, path in files.items():
                with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
                    digests[name] = self.of(path)
                advance(1)
        return digests

    def save(self) -> None:
        if self._changed:
            with suppress(OSError), atomic_path(self._memory) as temporary:
                temporary.write_text(json.dumps({"format_version": FORMAT_VERSION, "files": self._known}))
            self._changed = False
