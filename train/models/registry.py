"""The registry of captioner architectures. A new captioner is one file and one line in `CAPTIONERS`.

It is a table, and imports nothing of capsteer, so that settings can be checked against it. Commands read it
even when all their results are cached, so an entry names its class, which is imported when a model is built.
"""

from dataclasses import KW_ONLY, dataclass
from functools import partial


@dataclass(frozen=True)
class CaptionerEntry:
    """An architecture: its class, and the capabilities that other code asks about instead of its name."""

    model_class: str | type  # "package.module:Class", a pinned class, or the class itself
    settings: type | None = None  # the class of its stored settings, by default that of its recipe's section
    # It is given a sequence of regions, and writes NEXT to move on through them. A recipe chooses such a
    # captioner in [pointer], and any other in [model].
    points: bool = False
    uses_heads: bool = False  # it splits its width among `heads` attention heads
    _: KW_ONLY
    may_point: bool = False  # it is trained and tested without regions, but follows any that it is given
    adapts_base: bool = False  # it adapts the pretrained model `base`, whose vision half gives its features
    writes_pieces: bool = False  # it writes any English text in pieces of words, and not a corpus's words
    reads_grid: bool = False  # it reads a grid of vision tokens, and boxes are laid over that, not pooled
    slow_to_search: bool = False  # a wide beam takes it seconds
    bans_repeats: bool = False  # it tends to loop, so a new photo's caption repeats no trigram by default


_pretrained = partial(
    CaptionerEntry,
    adapts_base=True,
    writes_pieces=True,
    reads_grid=True,
    slow_to_search=True,
    bans_repeats=True,
)
_PRETRAINED_POINTER = "capsteer.train.models.pretrained_pointer:PretrainedPointer"

CAPTIONERS = {
    "aoanet": CaptionerEntry("capsteer.train.models.aoanet:AoANet", uses_heads=True),
    "updown": CaptionerEntry("capsteer.train.models.updown:UpDown"),
    "transformer": CaptionerEntry("capsteer.train.models.transformer:Transformer", uses_heads=True),
    "pretrained": _pretrained("capsteer.train.models.pretrained:PretrainedCaptioner"),
    "pretrained-regions": _pretrained(_PRETRAINED_POINTER, may_point=True),
    "pointer": CaptionerEntry("capsteer.train.models.pointer:RegionPointer", points=True),
    "pretrained-pointer": _pretrained(_PRETRAINED_POINTER, points=True),
}
