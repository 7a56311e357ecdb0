"""What a stage left out or found doubtful, kept for the summary."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from capsteer.common.console import say
from capsteer.common.io.files import read_document, write_document

NOTES = "notes.json"
EXAMPLES_KEPT = 5


@dataclass
class Notes:
    """What was left out, counted by reason and with a few examples, and the warnings that were given.

    They are stored with the result, so that the summary can repeat them when the stage is cached.
    """

    skipped: dict[str, int] = field(default_factory=dict)
    examples: dict[str, list[str]] = field(default_factory=dict)  # by the same reasons
    warnings: list[str] = field(default_factory=list)

    def skip(self, reason: str, name: str) -> None:
        """Count one item that is left out, and keep its name if it is among the first."""
        self.skipped[reason] = self.skipped.get(reason, 0) + 1
        examples = self.examples.setdefault(reason, [])
        if len(examples) < EXAMPLES_KEPT and name not in examples:
            examples.append(name)

    def warn(self, message: str) -> None:
        """Print a warning, and keep it for the summary."""
        self.warnings.append(message)
        say(f"warning: {message}")

    def save(self, folder: Path) -> None:
        write_document(folder / NOTES, asdict(self))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**read_document(folder / NOTES))
