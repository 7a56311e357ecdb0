"""Which of a corpus's captions a person has checked. No stage reads this."""

import json
import threading
from collections.abc import Set
from contextlib import suppress
from pathlib import Path

from capsteer.annotate.corrections.table import CaptionKey
from capsteer.common.files import FORMAT_VERSION, append, check_version
from capsteer.common.locks import locked

CHECKED = ".capsteer-checked.jsonl"  # hidden, so that it is never taken for a file of captions


class CheckedCaptions:
    """The marks in a folder's log, to which several servers may add. A caption's last line counts."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / CHECKED
        self._read = b""
        self._keys: frozenset[CaptionKey] = frozenset()
        self._lock = threading.Lock()

    def current(self) -> Set[CaptionKey]:
        """The captions that are checked now."""
        with self._lock:
            content = self.path.read_bytes() if self.path.exists() else b""
            if content != self._read:
                has_grown = content.startswith(self._read) and self._read.endswith(b"\n")
                marks = dict.fromkeys(self._keys if has_grown else (), True)
                for line in content[len(self._read) * has_grown :].splitlines():
                    with suppress(ValueError, KeyError, TypeError):  # its caption is then shown again
                        row = json.loads(line)
                        check_version(self.path, row["format_version"])
                        marks[CaptionKey(*map(row.__getitem__, CaptionKey._fields))] = row["checked"]
                self._read, self._keys = content, frozenset(filter(marks.get, marks))
            return self._keys

    def mark(self, key: CaptionKey, checked: bool) -> None:
        """Note that a caption has been checked, or take that back."""
        line = json.dumps({**key._asdict(), "checked": checked, "format_version": FORMAT_VERSION})
        with locked(self.path):
            append(self.path, f"{line}\n".encode())
