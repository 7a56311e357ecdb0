"""The style of a corpus's captions: their trigger word, first letter, full stop, and names of things.

A dozen captions show these beyond doubt, but a model that learns them from so few also learns to see its
owner's dog in every photo. So the model reads and writes plain sentences, and the style is an edit: it is
taken off each training caption, and put on each draft. All other habits are learned.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from capsteer.annotate.chunks.chunker import PEOPLE
from capsteer.annotate.text import lexicon
from capsteer.annotate.text.phrases import has_phrase, is_same_word, terms
from capsteer.annotate.text.tokenizers import CLOSED, capitalised
from capsteer.common.settings import Settings

NEARLY_ALL = 0.8  # the share of the captions that must begin with a label
SOME = 0.1  # and that must have a name
FEWEST_USES = 3  # of a label or a name
LONGEST_LABEL = 3  # words
LONGEST_TOKEN = 4  # letters of a made-up word that marks a noun as one's own
UNNAMED = 0.25  # a name stands for its noun only if that occurs at most so often beside it
# The things that people give names to.
NAMEABLE = (
    *("dog", "cat", "horse", "bird", "rabbit", "hamster", "cow", "sheep", "goat", "pig", "turtle"),
    *("man", "woman", "boy", "girl", "baby"),
    *("car", "truck", "motorcycle", "bicycle", "boat", "robot", "doll", "teddy bear"),
)
TITLES = lexicon.word_set("mr mrs ms dr")
ARTICLES = lexicon.word_set("a an the")
GRAMMAR_WORDS = (
    lexicon.DETERMINERS
    | lexicon.PREPOSITIONS
    | lexicon.FINITE_BE
    | lexicon.BEFORE_CONTRACTED_IS
    | lexicon.word_set("and or i we you they these those lots")
)
NO_NAMES = GRAMMAR_WORDS | PEOPLE | lexicon.PLURALS
BEFORE_NO_NAME = lexicon.DETERMINERS | lexicon.word_set("in at on from")
ENDS_IN_MARK = re.compile(r"[,:;|.\-–—]$")
# A word, with the capitalised words that follow it if it is one too.
PHRASE = re.compile(r"(?<![\w'’-])(?:[A-Z][\w-]*(?: [A-Z][\w-]*)*|\w[\w-]*)")
NEXT_WORD = re.compile(r" ([\w-]+)")


class Style(Settings):
    """How captions differ from plain sentences. The default changes nothing."""

    label: str = ""  # the trigger word or heading that each begins with
    capital: bool = True  # whether the text after that begins with one
    proper_nouns: list[str] = []  # which keep theirs in any case
    full_stop: bool = True
    names: dict[str, str] = {}  # by the nouns that they stand for, as `--call` takes them

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Style":
        """The style that most of these captions have. Names need a look at the photos, and are left out."""
        labelled = cls(label=_label([text.split() for text in texts]))
        texts = list(map(labelled.without_label, texts))
        names = possible_names(texts)
        capitalised_names = tuple(name for name in names if name[0].isupper())
        firsts = [text[0] for text in texts if text[:1].isalpha() and not text.startswith(capitalised_names)]
        closed = sum(bool(CLOSED.search(text)) for text in texts)
        has_full_stop = 2 * closed >= len(texts)
        is_sentence = has_full_stop or not labelled.label  # which decides where all begin with a name
        has_capital = 2 * sum(map(str.isupper, firsts)) >= len(firsts) if firsts else is_sentence
        proper = [] if has_capital else list(capitalised_names)
        return cls(label=labelled.label, capital=has_capital, proper_nouns=proper, full_stop=has_full_stop)

    def without_label(self, text: str) -> str:
        """The caption on one line, from its first word after the label."""
        text = " ".join(text.split())
        if not self.label:
            return text
        label = re.escape(ENDS_IN_MARK.sub("", self.label).strip())
        return re.sub(rf"(?i)^{label}(?![\w-])[\s,:;|.\-–—]*(?=.*\w)", "", text)

    def plain(self, text: str) -> str:
        """The caption without its label, and with nouns for its names. A codec makes it a sentence."""
        text = self.without_label(text)
        for noun, name in self.names.items():
            text = with_noun(text, name, noun)
        return text

    def describe(self) -> list[str]:
        """What it does to a caption, in words."""
        return [
            *[f"begin with {self.label!r}"] * bool(self.label),
            *["have no capital at their start"] * (not self.capital),
            *["have no full stop"] * (not self.full_stop),
            *(f"call any {noun} {name!r}" for noun, name in self.names.items()),
        ]


def _label(captions: Sequence[Sequence[str]]) -> str:
    """The words before a mark with which nearly all captions begin, or a first word that is no English."""
    for length in range(1, LONGEST_LABEL + 1):
        openings = Counter(" ".join(words[:length]) for words in captions if len(words) > length)
        [(opening, count)] = openings.most_common(1) or [("", 0)]
        if count < max(FEWEST_USES, NEARLY_ALL * len(captions)) or opening.split()[0].lower() in ARTICLES:
            break
        if ENDS_IN_MARK.search(opening) and not _is_ordinary(opening):
            return opening
    [(first, count)] = Counter(words[0] for words in captions if len(words) > 1).most_common(1) or [("", 0)]
    if count < max(FEWEST_USES, NEARLY_ALL * len(captions)) or first.lower() in GRAMMAR_WORDS:
        return ""
    seconds = [words[1].lower() for words in captions if len(words) > 1 and words[0] == first]
    is_subject = 2 * sum(_is_verb(word) or word in lexicon.PREPOSITIONS for word in seconds) >= len(seconds)
    stands_apart = 2 * sum(word in lexicon.DETERMINERS for word in seconds) > len(seconds)
    return first if stands_apart or not (is_subject or _is_english(first)) else ""


def _is_ordinary(opening: str) -> bool:
    """Whether it is the first tag of a list, such as "dog,", which depends on the photo."""
    return opening.endswith(",") and any(has_phrase(opening, noun) for noun in NAMEABLE)


def possible_names(texts: Sequence[str]) -> list[str]:
    """The words that many captions use as a name is used. The commonest is first."""
    uses: Counter[str] = Counter()
    signs: Counter[str] = Counter()
    for text in texts:
        for phrase, is_sign in dict(_bare_phrases(text)).items():
            uses[phrase] += 1
            signs[phrase] += is_sign
    fewest = max(FEWEST_USES, SOME * len(texts))
    return [phrase for phrase, count in uses.most_common() if count >= fewest and 3 * signs[phrase] >= count]


def _bare_phrases(text: str) -> Iterator[tuple[str, bool]]:
    """Each phrase that may be a name where it stands, and whether something there shows that it is one."""
    for found in PHRASE.finditer(text):
        phrase, before = found[0], "".join(terms(text[: found.start()])[-1:])
        after = following[1].lower() if (following := NEXT_WORD.match(text, found.end())) else ""
        is_new_word = not _is_english(phrase)
        if is_new_word and len(phrase) <= LONGEST_TOKEN and after in NAMEABLE:  # as in "a sks dog"
            yield phrase, True
        elif phrase.split()[0].lower() in NO_NAMES or before in BEFORE_NO_NAME or after == "of":
            continue
        elif before and phrase[0].isupper():
            yield phrase, True
        elif is_new_word:
            yield phrase, not before or _is_verb(after)
        elif not (before or (lexicon.has_final_s(phrase.lower()) and _is_english(phrase[:-1]))):
            yield phrase, _is_verb(after)  # "Biscuit runs", but not "Waves crash"


def _whole_name(name: str, noun: str) -> re.Pattern[str]:
    """The pattern of a name with any words that say what it is: "my dog Rex", "Rex the dog", "sks dog"."""
    before = rf"(?:(?i:a|an|the|my|our) (?:[\w-]+ ){{0,2}}?{noun},? (?:named |called )?|(?i:a|the) )?"
    return re.compile(rf"(?<![\w-]){before}{re.escape(name)}(?![\w-])(?: (?:the )?{noun}\b)?")


def with_noun(text: str, name: str, noun: str) -> str:
    """The caption with "a dog" for the name, and "the dog" if that comes again."""
    bare = re.sub(rf"(?i)^.*\b{noun},? (?:named |called )?(?=.)|^(?:a|the) | (?:the )?{noun}$", "", name)
    articles = iter(["a"])
    plain = _whole_name(bare, noun).sub(lambda _: f"{next(articles, 'the')} {noun}", text)
    return capitalised(plain) if text[:1].isupper() else plain


def usual_form(texts: Sequence[str], name: str, noun: str) -> str:
    """The name as most captions have it, if it can stand for the noun. Otherwise nothing.

    It cannot if the captions also speak of other such things, which only training can tell from this one.
    """
    pattern = _whole_name(name, noun)
    forms = Counter(found[0] for text in texts if (found := pattern.search(text)))
    kinds = [noun, *PEOPLE] if noun in PEOPLE else [noun]
    others = sum(
        any(has_phrase(pattern.sub("", text), kind) for kind in (kinds if name not in text else [noun]))
        for text in texts
    )
    is_own = forms and others <= UNNAMED * forms.total() and not is_same_word(name.lower(), noun)
    return forms.most_common(1)[0][0] if is_own else ""


def _is_english(phrase: str) -> bool:
    return all(term.isdigit() or term in TITLES or lexicon.is_english_word(term) for term in terms(phrase))


def _is_verb(word: str) -> bool:
    if word.endswith("ing"):
        return word not in lexicon.ING_NOUNS
    return word in lexicon.FINITE_BE | lexicon.ALWAYS_VERBS or (
        lexicon.has_final_s(word) and lexicon.can_be_verb(word)
    )
