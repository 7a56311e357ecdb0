"""From the words of a request to one photo's wording, and the refusal of words that cannot go together."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from capsteer.annotate.text.lexicon import is_english_word
from capsteer.annotate.text.phrases import TERM, has_phrase, plural, terms
from capsteer.annotate.text.tokenizers import words
from capsteer.annotate.text.vocabulary import UNKNOWN
from capsteer.common.errors import RequestError
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.codec import Codec
from capsteer.train.decode.search import Limits
from capsteer.train.decode.wording import Call, Wording
from capsteer.train.inference.request import CaptionRequest, NamedBoxes, Region

MOST_PHRASES = {"include": 10, "avoid": 200, "call": 10}
LONGEST_PHRASE = 200  # characters
ARTICLES = ("a", "an", "the")


def given_name(region: Region, checkpoint: Checkpoint) -> str:
    """What the user calls a region, less its article. A name to find counts if the model takes words."""
    if isinstance(region, NamedBoxes):
        return _without_article(region.name)
    return (
        _without_article(region) if isinstance(region, str) and checkpoint.config.model.reads_keywords else ""
    )


def choose_name(families: Sequence[Sequence[str]], boxes: int, request: CaptionRequest) -> str:
    """The name of a region that has none, from the families of nouns that fit its crop, the best first.

    It is none that is to be avoided. A noun of its family that is asked for anyway is preferred, or the
    caption would describe the region twice.
    """
    avoided = _avoided(request)
    allowed = (
        [noun for noun in family if not any(has_phrase(noun, each) for each in avoided)]
        for family in families
    )
    family = next(filter(None, allowed), [""])
    for asked in map(_without_article, (*request.call, *request.include)):
        if any(_is_same(asked, noun) for noun in family):
            return asked
    return plural(family[0]) if boxes > 1 else family[0]


def wording_of(
    request: CaptionRequest, names: Sequence[str], codec: Codec, sees: Callable[[str], bool], styled: Wording
) -> Wording:
    """The wording for a photo whose regions have these names, and in which the model `sees` some nouns.

    It keeps what the model's style asks of that photo, `styled`, except where the request contradicts that.
    """
    own = {call.noun: call.name for call in styled.calls if _leaves_free(call, request, names)}
    nouns = own | {_without_article(noun): name for noun, name in request.call.items()}

    def as_noun(phrase: str) -> str:
        """The noun for which the phrase is the noun or its name, or else the phrase."""
        bare = _without_article(phrase)
        return next(
            (n for n, name in nouns.items() if _is_same(bare, n) or _is_same(bare, _without_article(name))),
            phrase,
        )

    include, names = list(map(as_noun, request.include)), list(map(as_noun, names))
    calls = [
        Call(
            noun,
            name,
            noun in own or any(has_phrase(each, noun) for each in (*include, *names)) or sees(noun),
        )
        for noun, name in nouns.items()
    ]
    avoided = _avoided(request)
    if any(has_phrase(styled.label, each) for each in avoided):
        styled = replace(styled, label="")
    if request.prefix and request.prefix != styled.label:
        is_read = _can_be_continued(request.prefix, codec)
        opening, label = (request.prefix, "") if is_read else ("", request.prefix)
        styled = replace(styled, opening=opening, label=label, capital=styled.capital and None)
    include = [phrase for phrase in include if phrase not in nouns]
    return replace(
        styled, include=tuple(include), avoid=tuple(avoided), calls=tuple(calls), names=tuple(names)
    )


def _leaves_free(call: Call, request: CaptionRequest, names: Sequence[str]) -> bool:
    """Whether a request leaves a noun to the name that the style has for it. One region may be that noun."""
    regions = [name for name in names if has_phrase(name, call.noun)]
    asked = [*request.include, *request.call, request.prefix]
    return (
        regions in ([], [call.noun])
        and not any(has_phrase(each, call.noun) for each in asked)
        and not any(has_phrase(f"{call.noun} {call.name}", each) for each in _avoided(request))
    )


def fewest_words(wording: Wording) -> int:
    """How many words a caption needs at least, if no two of its phrases share one."""
    return len(words(" ".join(_written(wording))))


def check_phrases(request: CaptionRequest, checkpoint: Checkpoint, limits: Limits | None) -> None:
    """Refuse words that the model cannot write, that contradict each other, or that cannot fit."""
    for part, most in MOST_PHRASES.items():
        if len(getattr(request, part)) > most:
            raise RequestError(part, f"{part} has over {most} phrases.", f"Give at most {most}.")
    names = [given_name(region, checkpoint) for region in request.regions]
    written = [
        *(("include", phrase) for phrase in request.include),
        *(("regions", name) for name in names if name),
        *(("call", name) for name in request.call.values()),
        *(("prefix", request.prefix),) * bool(request.prefix),
    ]
    unwritten = [*(("avoid", phrase) for phrase in request.avoid), *(("call", noun) for noun in request.call)]
    for part, phrase in (*written, *unwritten):
        if (
            len(phrase) > LONGEST_PHRASE
            or not phrase.isprintable()
            or not (terms(phrase) or part == "prefix")
        ):
            problem = f"{phrase[:60]!r} is no word or phrase for {part}."
            raise RequestError(part, problem, f"Give letters or digits, at most {LONGEST_PHRASE} characters.")
    avoided = _avoided(request)
    for part, phrase in written:
        if clash := next((each for each in avoided if has_phrase(phrase, each)), ""):
            problem = f"{phrase!r} is asked for, and {clash!r} is to be avoided."
            raise RequestError(part, problem, "Leave one of them out.")

    styled = Wording.in_style(checkpoint.config.style, lambda _: False)
    wording = wording_of(request, names, checkpoint.codec, lambda _: False, styled)
    for part, phrases in (("include", wording.keywords), ("regions", wording.names)):
        if unknown := [phrase for phrase in phrases if UNKNOWN in checkpoint.codec.ids_of(phrase)]:
            problem = f"This model's vocabulary lacks a word of {unknown[0]!r}."
            raise RequestError(part, problem, "Choose another, or use the starter, which writes any word.")
    for call in wording.calls:
        others = [*wording.include, *(other.noun for other in wording.calls if other is not call)]
        if clash := next((each for each in others if has_phrase(each, call.noun)), ""):
            problem = f"{call.name!r} is to stand for every {call.noun!r}, which is in {clash!r} too."
            raise RequestError("call", problem, "Leave one of them out.")
    limits = limits or Limits(1, checkpoint.config.model.max_words)
    needed = " ".join(_written(wording))
    if wording and (fewest_words(wording) > limits.most_words or len(needed) >= limits.most_characters):
        problem = (
            f"The words that are asked for take {fewest_words(wording)} words and {len(needed)} characters."
        )
        raise RequestError("size", problem, "Ask for fewer of them, or allow a longer caption.")


def _can_be_continued(prefix: str, codec: Codec) -> bool:
    """Whether a prefix opens a sentence. A heading or a trigger word would only lead the model astray."""
    if not prefix[-1:].isalnum() or UNKNOWN in codec.ids_of(prefix):
        return False
    last = TERM.findall(prefix)[-1]
    has_vocabulary = codec.word_counts is None
    return has_vocabulary or last.istitle() or last.isdigit() or is_english_word(last.lower())


def _written(wording: Wording) -> Iterator[str]:
    """The phrases that the caption must have."""
    yield from filter(None, [wording.label, wording.opening])
    yield from map(wording.called, filter(None, [*wording.keywords, *wording.names]))


def _avoided(request: CaptionRequest) -> list[str]:
    """The phrases to avoid. "man, woman" is taken for two, since avoiding each also avoids the whole."""
    return [part.strip() for phrase in request.avoid for part in phrase.split(",") if terms(part)]


def _is_same(first: str, second: str) -> bool:
    return len(terms(first)) == len(terms(second)) and has_phrase(first, second)


def _without_article(phrase: str) -> str:
    first, *rest = phrase.split() or [""]
    return " ".join(rest if rest and first.lower() in ARTICLES else [first, *rest])
