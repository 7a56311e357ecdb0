"""Which recipes and data folders have used a result, so that `gc` can leave other people's work alone.

Several recipes may share one result. Each leaves an empty hidden file beside it, which needs no lock.
That file is named for the one in WORK/origins that describes the recipe and its data.
"""

from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from capsteer.common.errors import UserError
from capsteer.common.io.files import read_document, value_digest, write_document
from capsteer.pipeline.cache import store

ORIGINS = "origins"


@dataclass(frozen=True)
class Origin:
    """A recipe, by its built-in name or its absolute path, and the data folder that it was given."""

    recipe: str = ""
    data: str = ""  # empty if the recipe generates its data

    @classmethod
    def of(cls, manifest: store.Manifest) -> "Origin":
        """The one that built a result."""
        stored = manifest.get("origin", {})
        return cls(stored.get("recipe", ""), stored.get("data", ""))

    def __str__(self) -> str:
        return f"the recipe {self.recipe}" + (f" on {self.data}" if self.data else "")


UNKNOWN = Origin()


def claim(folder: Path, origin: Origin) -> None:
    """Note that a recipe builds or uses the folder. One that is older than its notes stays unknown too."""
    digest = value_digest(asdict(origin))[:12]
    with suppress(OSError):  # a folder that cannot be written can still be read
        if not (description := _description(folder, digest)).exists():
            description.parent.mkdir(parents=True, exist_ok=True)
            write_document(description, asdict(origin))
        if not _note(folder, digest).exists():
            folder.parent.mkdir(exist_ok=True)
            if (folder.exists() or store.private_folder(folder).exists()) and not _notes(folder):
                _note(folder, "unknown").touch()
            _note(folder, digest).touch()


def origins_of(folder: Path) -> list[Origin]:
    """All that have claimed the folder."""
    found = []
    for note in _notes(folder):
        try:
            found.append(Origin(**read_document(_description(folder, note.name.rpartition("-")[2]))))
        except (OSError, UserError, TypeError):
            found.append(UNKNOWN)
    return found or [UNKNOWN]


def drop_claims(folder: Path) -> None:
    """Delete the notes of a folder that is gone."""
    for note in _notes(folder):
        note.unlink(missing_ok=True)


def _description(folder: Path, digest: str) -> Path:
    return folder.parent.with_name(ORIGINS) / f"{digest}.json"


def _note(folder: Path, digest: str) -> Path:
    return folder.with_name(f".{folder.name}.origin-{digest}")


def _notes(folder: Path) -> list[Path]:
    return sorted(folder.parent.glob(_note(folder, "*").name))
