"""The bodies of the requests for captions and regions, and of their answers."""

from dataclasses import replace
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

from capsteer.train.inference.request import CaptionRequest, NamedBoxes, Region

Box = Annotated[
    tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat],
    Field(description="x1, y1, x2, y2 in pixels of the upright photo."),
]
Entity = Annotated[list[Box], Field(min_length=1, max_length=100)]
Text = Annotated[str, Field(max_length=1000)]
WordCount = Annotated[
    int | tuple[int, int] | None, Field(description="A number of words, or the fewest and the most.")
]


class Body(BaseModel):
    """What all bodies share: a misspelt field is refused, and a field's docstring is in the schema."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, str_max_length=100_000)


class Refusal(Body):
    """The answer to a request that fails."""

    detail: str
    """The cause, and the remedy."""


class PhotoBody(Body):
    """A question about one photo."""

    photo: str
    """The id of an upload, or of a photo that the server lists."""
    model: str = ""
    """The id of a model. The first that the server lists is the default."""
    page: str = Field("", max_length=100)
    """Any name for the asker, whose next request of this kind then cancels one that is unanswered."""


class RegionsBody(PhotoBody):
    """A request for regions of a photo."""

    name: str | None = Field(None, max_length=1000)
    """A thing to find, such as "the dog". Without it, the answer has the regions that are detected."""


class NamedEntity(Body):
    """A region, and what the caption is to call it."""

    boxes: Entity
    name: Text
    say: bool = True
    """Whether the caption must say the name. If not, the answer only tells whether it does."""


class Steered(Body):
    """What can be asked of the caption of any photo."""

    levels: dict[str, str] = {}
    """Levels by signal, such as {"tense": "ing"}."""
    max_chars: int | None = Field(None, le=10**6)
    """The most characters."""
    include: list[Text] = Field([], max_length=1000)
    """Words or phrases that the caption must have, in any case and number."""
    avoid: list[Text] = Field([], max_length=1000)
    """Those that it must not have."""
    prefix: Text = ""
    """The text with which it begins."""
    call: dict[Text, Text] = Field({}, max_length=1000)
    """Names by their nouns, such as {"dog": "Rex"}, for those that the photo shows."""
    strict: bool = False
    """Search until the levels are met. Either way, the notes say what a caption has missed."""
    candidates: int | None = Field(None, ge=0, le=100)
    """Give the truest of so many captions. 0 does without the checker, and null is the model's default."""

    def request(self) -> CaptionRequest:
        """What is asked of the caption: the fields that it has under the same name."""
        return CaptionRequest(**self.model_dump(include={*Steered.model_fields, "words"}))


class VariationsBody(Steered, PhotoBody):
    """A request for a caption at every length and tense."""

    regions: list[Entity | NamedEntity | Text] = Field([], max_length=100)
    """What to describe, in order: each is a list of boxes, boxes with their name, or a name to find."""

    def request(self) -> CaptionRequest:
        return replace(super().request(), regions=list(map(_region, self.regions)))

    def labels(self) -> dict[int, str]:
        """The names that the caption need not say, by their regions' places."""
        named = ((place, each) for place, each in enumerate(self.regions) if isinstance(each, NamedEntity))
        return {place: each.name for place, each in named if not each.say}


def _region(asked: Entity | NamedEntity | str) -> Region:
    if isinstance(asked, NamedEntity):
        return NamedBoxes(asked.boxes, asked.name) if asked.say else asked.boxes
    return asked


class CaptionBody(VariationsBody):
    """A request for one caption."""

    words: WordCount = None


class BatchBody(Steered):
    """A request for the captions of the list's photos."""

    model: str = ""
    """The id of a model. The first that the server lists is the default."""
    words: WordCount = None
    again: bool = False
    """Also write the drafts again that another model or other options gave."""


class Note(Body):
    """Something that was asked for and not met."""

    about: str
    """"size", "regions", "include", "avoid", "prefix", "call", or the name of a signal."""
    problem: str
    remedy: str


class Piece(Body):
    """A run of a caption's characters, and the region that it describes, if any."""

    text: str
    boxes: list[Box] = []
    name: str = ""
    """The region's name: the one that was given, or that was chosen from its crop."""
    phrase: str = ""
    """The part of the text that names the region. It is empty if the text is about something else."""


class CaptionAnswer(Body):
    """A caption, or only notes if the request cannot be met."""

    caption: str | None = None
    pieces: list[Piece] = []
    """The whole caption in order. Those with boxes are the regions, in the order of the request."""
    asked: dict[str, str] = {}
    produced: dict[str, str] = {}
    """The levels that the caption has."""
    unseen: list[str] = []
    """The nouns of `call` that the model does not see, and so has not named."""
    match: float | None = None
    """The chance that the caption has no clear mistake, if it was checked."""
    doubtful: list[str] = []
    """Its phrases that the photo may not show."""
    others: list[str] = []
    """The candidates that were not chosen, the best first."""
    notes: list[Note] = []
    command: str = ""
    """The shell command that asks the same."""


class VariationsAnswer(Body):
    """A caption for each pair of a length and a tense, or only notes if the request cannot be met."""

    captions: list[CaptionAnswer] = []
    notes: list[Note] = []


class FoundRegion(Body):
    """Something that a detector has found."""

    name: str
    boxes: list[Box]
    score: float


class RegionsAnswer(Body):
    """The regions, the surest first, and a note if there are none."""

    regions: list[FoundRegion] = []
    notes: list[Note] = []
