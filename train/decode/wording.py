"""The words that are asked of one caption, and the constraint that makes a search meet them.

The model writes a draft, which `Wording.edit` turns into the caption: a name takes the place of its noun's
whole phrase, and a label goes in front. So the model never has to know who Rex is. Its own style is put on
in the same way.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

from capsteer.annotate.chunks.chunker import PEOPLE, phrase_start
from capsteer.annotate.text.lexicon import stems
from capsteer.annotate.text.phrases import TERM, Terms, has_phrase, places_of, terms
from capsteer.annotate.text.taggers import load_tagger
from capsteer.annotate.text.tokenizers import capitalised, words
from capsteer.annotate.text.vocabulary import END, Chunked, Sentence
from capsteer.train.data.codec import Codec
from capsteer.train.decode.constraints import HOPELESS, Hypothesis, TextConstraint
from capsteer.train.style import Style

MISSED_WORDS = 1e5  # the penalty, which is beyond those of all other faults
RUNS_ON = re.compile(r"[\w,;]$")  # a label after which a sentence has no capital
RELATIVE_PRONOUNS = ("that", "who", "which")  # "a dog that runs" would become "Rex that runs"
# Only where the spelling leaves no doubt.
BEGINS_WITH_VOWEL = re.compile(r"(?!one\b|eu|ewe)[aeio]|um", re.IGNORECASE)
NEXT_WORD = re.compile(r" ([a-z]+)")
PART_OF_A_PHRASE = 0.9  # the progress of a phrase of which nearly all is written


class Call(NamedTuple):
    """A name for a noun. The draft says the noun at most once, and in the number that it has here."""

    noun: str
    name: str
    is_required: bool  # whether the draft must say it


@dataclass(frozen=True)
class Wording:
    """The words that are asked of one caption."""

    include: tuple[str, ...] = ()
    avoid: tuple[str, ...] = ()
    opening: str = ""  # a prefix that the model reads and continues
    label: str = ""  # a prefix that stands before a sentence of the model's own
    calls: tuple[Call, ...] = ()
    names: tuple[str, ...] = ()  # what each region's chunk must say; empty for one that has no name
    capital: bool | None = None  # whether the sentence keeps its first one; None leaves that to the label
    proper_nouns: tuple[str, ...] = ()  # which keep theirs in any case
    full_stop: bool = True

    @classmethod
    def in_style(cls, style: Style, sees: Callable[[str], bool]) -> Self:
        """The wording that asks for a model's style alone, in a photo in which it `sees` some nouns."""
        return cls(
            label=style.label,
            calls=tuple(Call(noun, name, True) for noun, name in style.names.items() if sees(noun)),
            capital=style.capital,
            proper_nouns=tuple(style.proper_nouns),
            full_stop=style.full_stop,
        )

    def __bool__(self) -> bool:
        return self.guides or bool(self.label) or self.capital is False or not self.full_stop

    @property
    def guides(self) -> bool:
        """Whether a search must be guided by it. A label is only put in front."""
        return any((self.include, self.avoid, self.opening, self.calls, *self.names))

    @cached_property
    def keywords(self) -> list[str]:
        """What the model is told to use, beside the names of the regions."""
        phrases = [*self.include, *(call.noun for call in self.calls if call.is_required)]
        elsewhere = [self.opening, self.label, *self.names]
        return [each for each in phrases if not any(has_phrase(text, each) for text in elsewhere)]

    @property
    def spare_words(self) -> int:
        """How many more words the draft is likely to have than the caption. "A dog" becomes "Rex"."""
        saved = (1 + len(words(noun)) - len(words(name)) for noun, name, required in self.calls if required)
        return sum(saved) - len(words(self.label))

    def edit(self, draft: Chunked) -> Chunked:
        """The caption of a draft, or the beginning of one."""
        if not self:
            return draft
        text, ends = draft.text, draft.chunk_ends
        text = text[: len(self.opening)] + self._with_articles(text[len(self.opening) :])
        if text[: len(self.opening)].casefold() == self.opening.casefold():
            text = self.opening + text[len(self.opening) :]
        has_capital = not RUNS_ON.search(self.label) if self.capital is None else self.capital
        if not has_capital and text[1:2] == text[1:2].lower():
            typed = self.opening, *self.include, *self.names, *self.proper_nouns
            is_typed = any(each and text.startswith(each) for each in typed)
            text = text if is_typed else text[:1].lower() + text[1:]
        for call in self.calls:
            start, end = _phrase_of(call.noun, text, len(self.opening))
            if start < end:
                first, lost = len(words(text[:start])), len(words(text[start:end])) - len(words(call.name))
                ends = [place if place <= first else max(first, place - lost) for place in ends]
                opens = not start and text[0].isupper()
                text = text[:start] + (capitalised(call.name) if opens else call.name) + text[end:]
        text = f"{self.label} {text if self.full_stop else text.removesuffix('.')}".strip()
        caption = Sentence(words(text), [place + len(words(self.label)) for place in ends])
        caption.text = text
        return caption

    def _with_articles(self, text: str) -> str:
        """The text with fitting articles before the phrases that the search may have forced into it."""
        for phrase in filter(BEGINS_WITH_VOWEL.match, (*self.include, *self.names)):
            text = re.sub(rf"\b([Aa])(?= {re.escape(phrase)})", r"\1n", text)
        for name in {name for name in self.names if name and self.names.count(name) > 1}:
            noun = rf"{re.escape(name)}\b"
            text = re.sub(rf"(\b{noun}.*? )an?(?= {noun})", r"\1another", text)
        return text

    def missed(self, draft: Chunked) -> dict[str, list[str]]:
        """The phrases that a finished draft fails, by the part of the request that has them."""
        caption = self.edit(draft)
        text = caption.text
        missed = {
            "include": [phrase for phrase in self.include if not has_phrase(text, phrase)],
            "avoid": [phrase for phrase in self.avoid if has_phrase(text, phrase)],
            "prefix": [self.opening] * (not _opens_with(text, self.opening)),
            "call": [
                call.noun
                for call in self.calls
                if self.misuses(call, draft) or (call.is_required and not self.mentions(call, draft))
            ],
            "regions": [
                name for name, is_named in zip(self.names, self.named(caption), strict=True) if not is_named
            ],
        }
        return {part: phrases for part, phrases in missed.items() if phrases}

    def named(self, caption: Chunked) -> list[bool]:
        """Whether each region's chunk of the caption has its name."""
        chunks = [" ".join(chunk) for chunk in caption.chunks()] + [""] * len(self.names)
        return [has_phrase(chunk, self.called(name)) for name, chunk in zip(self.names, chunks, strict=False)]

    def called(self, phrase: str) -> str:
        """What stands in the caption for a phrase of the draft."""
        return next((call.name for call in self.calls if has_phrase(phrase, call.noun)), phrase)

    def mentions(self, call: Call, draft: Chunked) -> list[Terms]:
        """Each mention of the noun in the draft, as it is spelt there. The opening is the user's own."""
        noun, found = terms(call.noun), terms(draft.text[len(self.opening) :])
        return [found[start : start + len(noun)] for start in places_of(noun, found)]

    def misuses(self, call: Call, draft: Chunked, is_finished: bool = True) -> bool:
        """Whether the name cannot stand for the draft's noun: for a second "dog", "dogs" or "a dog bed"."""
        if self.mentions(call, draft) not in ([], [terms(call.noun)]):
            return True
        _, end = _phrase_of(call.noun, draft.text, len(self.opening))
        following = NEXT_WORD.match(draft.text, end) if end else None
        # A last word that is not whole may yet become a verb.
        if not following or not (is_finished or following.end() < len(draft.text) - 1):
            return False
        word = following[1]
        return word in RELATIVE_PRONOUNS or (_tags((word,)) == ["NN"] and not word.endswith("ing"))


def _opens_with(text: str, opening: str) -> bool:
    """Whether the text is the opening, with its last word whole, and then some more."""
    rest = text.removeprefix(opening)
    return not opening or (text.startswith(opening) and not TERM.match(rest) and bool(terms(rest)))


def _phrase_of(noun: str, text: str, earliest: int) -> tuple[int, int]:
    """Where the noun's first phrase, such as "a brown dog", starts and ends in a text. It may be empty."""
    found = list(TERM.finditer(text, earliest))
    places = places_of(terms(noun), [match[0].casefold() for match in found])
    if not places:
        return 0, 0
    end = found[places[0] + len(terms(noun)) - 1].end()
    spaced = text[earliest : found[places[0]].end()].split()
    tokens = tuple(word.strip(",").lower() for word in spaced)
    kept = spaced[: phrase_start(tokens, _tags(tokens), len(tokens))]
    start = earliest + len(" ".join([*kept, ""]))
    return start + text[earliest:].startswith(" "), end


@lru_cache(maxsize=1 << 12)
def _tags(tokens: tuple[str, ...]) -> list[str]:
    return load_tagger("textblob")([list(tokens)])[0]


class _Standing(NamedTuple):
    """How far a hypothesis has come, and the ids that would take it further."""

    progress: float
    wanted: frozenset[int] = frozenset()


@dataclass
class Words(TextConstraint):
    """Each caption meets its wording. The search is offered the pieces of whatever is still missing."""

    codec: Codec
    wordings: Sequence[Wording]
    insists: bool = True  # if not, a caption may end or move on without a phrase, at its penalty
    _spellings: dict[str, tuple[int, ...]] = field(default_factory=dict)
    guides = True

    def wanted(self, state: Hypothesis) -> frozenset[int]:
        return self._standing(state).wanted

    def progress(self, states: Sequence[Hypothesis]) -> list[float]:
        return [self._standing(state).progress for state in states]

    def penalties(self, states: Sequence[Hypothesis]) -> list[float]:
        missed = (self.wordings[caption].missed(self.codec.decode(tokens)) for caption, tokens in states)
        return [MISSED_WORDS * sum(map(len, each.values())) for each in missed]

    def _standing(self, state: Hypothesis) -> _Standing:
        wording, tokens = self.wordings[state.caption], state.tokens
        opening = self._ids(wording.opening, is_first=True) if wording.opening else ()
        if tokens[: len(opening)] != opening[: len(tokens)]:
            return _Standing(HOPELESS)
        if len(tokens) < len(opening):
            return _Standing(0, frozenset([opening[len(tokens)]]))
        draft = self.codec.decode(tokens)
        caption = wording.edit(draft)
        text = caption.text
        if TERM.match(text, len(wording.opening)) and wording.opening:
            return _Standing(HOPELESS)
        if self.insists and tokens[-1:] == (END,) and wording.missed(draft):
            return _Standing(HOPELESS)

        current = len(draft.chunk_ends)
        named = wording.named(caption)
        due = [
            *(phrase for phrase in wording.include if not has_phrase(text, phrase)),
            *(call.noun for call in wording.calls if call.is_required and not wording.mentions(call, draft)),
        ]
        due = [phrase for phrase in due if phrase in wording.keywords]
        met = len(wording.keywords) - len(due) + sum(named)
        due += [name for name in wording.names[current : current + 1] if not named[current]]
        steps = list(self._steps(due, tokens))
        begun = max((share for share, _ in steps), default=0.0)

        chunk = " ".join(draft.chunks()[-1])
        if begun:  # "skate" may be on its way to "skateboard"
            text, chunk = text.rpartition(" ")[0], chunk.rpartition(" ")[0]
        if (
            (self.insists and not all(named[:current]))
            or any(has_phrase(text, phrase) for phrase in wording.avoid)
            or any(wording.misuses(call, draft, is_finished=False) for call in wording.calls)
            or _is_early(wording, current, chunk)
        ):
            return _Standing(HOPELESS)
        return _Standing(met + PART_OF_A_PHRASE * begun, frozenset(token for _, token in steps))

    def _steps(self, phrases: Sequence[str], tokens: tuple[int, ...]) -> Iterator[tuple[float, int]]:
        """For each way to write a phrase: the share of it that ends the tokens, and its next id."""
        for phrase in phrases:
            inner, first = self._ids(phrase), self._ids(phrase, is_first=True)
            if len(tokens) < len(first) and tokens == first[: len(tokens)]:
                yield len(tokens) / len(first), first[len(tokens)]
            if tokens:
                done = max(
                    count for count in range(len(inner)) if not count or tokens[-count:] == inner[:count]
                )
                yield done / len(inner), inner[done]

    def _ids(self, phrase: str, is_first: bool = False) -> tuple[int, ...]:
        """The ids of a phrase, with a capital if it opens the draft."""
        text = " " + (capitalised(phrase) if is_first else phrase)
        if text not in self._spellings:
            self._spellings[text] = tuple(self.codec.ids_of(text))
        return self._spellings[text]


def _is_early(wording: Wording, current: int, chunk: str) -> bool:
    """Whether the current region's chunk names a later region, which would then be described twice.

    Any word for a person counts as the name of a region that is one.
    """
    allowed = " ".join([wording.opening, *wording.keywords, *wording.names[: current + 1]])
    later = list(filter(None, wording.names[current + 1 :]))
    if _has_person(" ".join(later)) and _has_person(chunk) and not _has_person(allowed):
        return True
    return any(has_phrase(chunk, name) and not has_phrase(allowed, name) for name in later)


def _has_person(text: str) -> bool:
    return any(not PEOPLE.isdisjoint(stems(term)) for term in terms(text))
