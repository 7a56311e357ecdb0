"""What an audit has found: its record, and its display."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict, cast

from capsteer.annotate.corpus.leaks import leak_caveats
from capsteer.common.console import aligned
from capsteer.common.errors import some_of
from capsteer.common.files import read_document

AUDIT_FILE = "audit.json"
SUSPECTS = "suspects.csv"
SUSPECT_BELOW = 0.5
WORST_PRINTED = 10
SHOWN_CHARACTERS = 80


class ScoredCaption(TypedDict):
    """A caption and its match."""

    caption_id: str
    image_id: str
    text: str
    match: float


class Audit(TypedDict):
    """The content of audit.json."""

    captions: int
    suspects: int  # the captions whose match is below SUSPECT_BELOW
    worst: list[ScoredCaption]
    blank: list[str]  # image ids
    copies: list[dict[str, str]]  # for each group, its photos' splits by image id


def read_audit(folder: Path) -> Audit:
    """The findings in the folder of an audit."""
    return cast(Audit, read_document(folder / AUDIT_FILE))


def leaks(audit: Audit) -> list[dict[str, str]]:
    """The groups of copies that span several splits."""
    return [group for group in audit["copies"] if len(set(group.values())) > 1]


def findings(audit: Audit) -> list[str]:
    """A sentence each on the captions, the blank photos and the copies, and one for each kind of leak."""
    groups = dict.fromkeys(map(describe_copies, [*leaks(audit), *audit["copies"]]))
    return [
        f"{audit['suspects']:,} of {audit['captions']:,} captions have a match under {SUSPECT_BELOW}.",
        f"Blank photos: {some_of(audit['blank'], WORST_PRINTED) or 'none'}.",
        f"Copies: {some_of(groups, WORST_PRINTED) or 'none'}.",
        *leak_caveats(leaks(audit)),
    ]


def describe_copies(group: Mapping[str, str]) -> str:
    """A group of copies as text."""
    return " = ".join(f"{image_id} ({split})" for image_id, split in group.items())


def summarise_audit(folder: Path) -> str:
    """The summary that `capsteer audit` prints for a result."""
    audit = read_audit(folder)
    worst = [
        [each["caption_id"], each["text"][:SHOWN_CHARACTERS], f"{each['match']:.3f}"]
        for each in audit["worst"][:WORST_PRINTED]
    ]
    return "\n".join([aligned([["caption", "text", "match"], *worst]), "", *findings(audit)])
