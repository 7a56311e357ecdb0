"""From an English caption to its tokens, and back: by the Penn Treebank's rules, or by Lindh et al.'s.

The Treebank's rules follow what pycocoevalcap gets from CoreNLP 3.4.1: lower case, clitics split off, and
punctuation removed.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from unicodedata import normalize

_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_TWO_WORDS = {
    "cannot": ("can", "not"),
    "gimme": ("gim", "me"),
    "gonna": ("gon", "na"),
    "gotta": ("got", "ta"),
    "lemme": ("lem", "me"),
    "wanna": ("wan", "na"),
}
_PLAIN_FORMS = str.maketrans(
    {"’": "'", "‘": "`", "“": '"', "”": '"', "«": '"', "»": '"', "–": " ", "—": " ", "…": " ", "\u200b": " "}
    | {"\xad": "", "£": "#", "€": "$", "½": " 1/2 ", "¼": " 1/4 ", "¾": " 3/4 "}
)
_ABBREVIATIONS = (
    "mrs?|ms|drs?|profs?|sens?|reps?|lt|col|gen|gov|adm|rev|maj|sgt|cpl|pvt|capt|ste?|ave|pres|mt|ft|jr|sr|bros"
    "|blvd|rd|ct|bldg|dept|univ|assn|inc|cos?|corp|ltd|plc|etc|al|vs|ph|tel|est|ext|sq"
    "|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec|mon|tues?|wed|thu|thurs|fri"
    "|ala|ariz|calif|colo|conn|fla|ga|ind|kans?|ky|md|mich|minn|mo|mont|neb|nev|okla|penn|tenn|va|vt|wisc?|wyo"
)
# Accents and vowel signs belong to their word, but \w leaves them out.
_MARK = "[\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0981-\u0ecd]"
_LETTER = r"[^\W\d_]"
_ALNUM = rf"(?:[^\W_]|(?!\w){_MARK})"
_PART = rf"(?:[dol]'(?={_ALNUM}{{2}}))?{_ALNUM}+"
_CLITIC = rf"'(?:[smd]|re|ve|ll)(?!{_LETTER})"

# The longest match wins, and the earlier rule among equals. A group marks the token; the rest is context.
_RULES = [
    re.compile(rule, re.IGNORECASE)
    for rule in (
        rf"({_LETTER}*[a-mo-z])n't",
        r"n't",
        _CLITIC,
        rf"({_LETTER}{_ALNUM}*(?:[.!?]{_LETTER}{_ALNUM}*)*){_CLITIC}",
        rf"{_LETTER}{_ALNUM}*(?:[.!?]{_LETTER}{_ALNUM}*)*",
        rf"{_PART}(?:[-_]{_PART})*",
        rf"{_ALNUM}[a-z0-9.,]*(?:-[a-z0-9]+)+",
        r"[a-z0-9]+(?:-[a-z]+){0,2}(?:/[a-z0-9]+(?:-[a-z]+){0,2}){1,2}",
        r"[-+]?(?:\d*(?:[.:,]\d+)+|\d+)",
        rf"(?:{_ABBREVIATIONS})\.",
        r"(?-i:Ark|Del|Ill|La|Mass|Miss|Ore|Pa|Tex|Wash)\.",
        r"[a-z](?:\.[a-z])*\.",
        rf"({_PART}(?:-{_PART})*\.)[,;:]",
        r"(?-i:[A-Z]+(?:[+&][A-Z]+)+)",
        rf"'n'|'n(?!{_LETTER})|'em|'till?|'cause|'[2-9]0s|ol'|dunkin'|somethin'|c\+\+|[ldj]'",
        rf"(?-i:{_LETTER}+[aeiouy]'[aeiouA-Z]{_LETTER}*|[A-HJ-XZn]'{_LETTER}{{2,}})",
        r"https?://[^\s\"<>|()]*[^\s\"<>|.!?(){},-]",
        rf"[\w.]+@\w+(?:\.\w+)*|[@#]{_LETTER}\w*",
        r"[?!]+|\*+|_+|#+|-+|\.\.\.+|<<|>>|.",
    )
]
_HTML_TAG = re.compile(r"(</?[A-Za-z][A-Za-z0-9_:.-]*/?>)")
_PUNCTUATION = re.compile(r"""['`"?!,:;]|\.+|-+""")
_NUMBERED = re.compile(r"(?:nos?|figs?|art|pp)\.", re.IGNORECASE)
_INITIAL = re.compile(r"[A-Za-z]\.")
_READS_CONTEXT = re.compile(r"\.\s+\S")  # both of the above end in a full stop, and look at the next piece
_SENTENCE_OPENERS = {"", "A", "An", "The", "There", "This", "It", "He", "She", "They"}
_JOINS_LEFT = re.compile(rf" (?=n't\b|{_CLITIC})")

_DELETED = re.compile(r"[^a-z0-9\s-]")
_TEXTBLOB_TWO_WORDS = re.compile(r"\b(?:(can)(not)|(gim|lem)(me)|(gon)(na)|(got)(ta)|(wan)(na)(?!-))\b")

CLOSED = re.compile(r"[.!?。][\"”')\]]*$")  # the end of a sentence
_PLAIN_LETTER = re.compile(r"[A-Za-z0-9]")


def ptb_tokens(text: str) -> list[str]:
    """The tokens that captions are scored on. An HTML tag such as <br> is one token."""
    tokens: list[str] = []
    for index, part in enumerate(_HTML_TAG.split(text)):  # tags alternate with the text between them
        tokens += [part.lower()] if index % 2 else _plain_tokens(part)
    return tokens


def _plain_tokens(text: str) -> list[str]:
    pieces = normalize("NFC", text).translate(_PLAIN_FORMS).replace("&amp;", "&").split()
    tokens: list[str] = []
    for piece, following in zip(pieces, [*pieces[1:], ""], strict=False):
        if following[:1].isdigit() and _NUMBERED.fullmatch(piece):
            tokens.append(piece.lower())
        elif following in _SENTENCE_OPENERS and _INITIAL.fullmatch(piece):
            tokens.append(piece[0].lower())
        else:
            tokens += _split_piece(piece)
    return tokens


def words(text: str) -> list[str]:
    """The tokens that models read and write, and that lengths count: no brackets or stray symbols."""
    if text.isascii() and not _READS_CONTEXT.search(text):  # nearly always, and twice as fast
        return list(chain.from_iterable(map(_piece_words, text.split())))
    return list(filter(_is_word, _plain_tokens(text)))


@lru_cache(maxsize=1 << 17)
def _piece_words(piece: str) -> tuple[str, ...]:
    """The words in one run of characters without a space."""
    return tuple(filter(_is_word, _plain_tokens(piece)))


def _is_word(token: str) -> bool:
    return token == "&" or (token not in _BRACKETS.values() and any(map(str.isalnum, token)))


@lru_cache(maxsize=1 << 17)
def _split_piece(piece: str) -> tuple[str, ...]:
    """The tokens in one run of characters without a space, by the longest match among the rules."""
    tokens: list[str] = []
    position = 0
    while position < len(piece):
        matches = (match for rule in _RULES if (match := rule.match(piece, position)))
        longest = max(matches, key=lambda match: match.end())
        token = longest.group(longest.lastindex or 0)
        position += len(token)
        if token.isprintable() and not _PUNCTUATION.fullmatch(token):
            token = _BRACKETS.get(token, token.lower())
            tokens += _TWO_WORDS.get(token, (token,))
    return tuple(tokens)


def entities_words(text: str) -> list[str]:
    """A caption's words as the region-pointer paper cleans and splits them."""
    text = _DELETED.sub("", text.lower()).replace("--", " ")
    text = _TEXTBLOB_TWO_WORDS.sub(lambda match: f" {' '.join(filter(None, match.groups()))} ", text)
    return [word for piece in text.split() if (word := piece.strip("-"))]


def join_words(tokens: Sequence[str]) -> str:
    """Tokens as a caption to read: "a man 's hat" becomes "a man's hat"."""
    return _JOINS_LEFT.sub("", " ".join(tokens))


def capitalised(text: str) -> str:
    """The text with a capital first letter. Unlike `str.capitalize`, it leaves the others as they are."""
    return text[:1].upper() + text[1:]


def plain_letters(*parts: str) -> int:
    """The number of plain letters and digits in the parts."""
    return len(_PLAIN_LETTER.findall("".join(parts)))


def character_span(text: str, tokens: Sequence[str], first: int, end: int) -> tuple[int, int]:
    """The start and the end in the text of `tokens[first:end]`.

    Tokenisers split and drop punctuation in their own ways, but all keep plain letters and digits. So a place
    among the tokens is found by counting those.
    """
    places = [letter.start() for letter in _PLAIN_LETTER.finditer(text)]
    before = plain_letters(*tokens[:first])
    inside = places[before : before + plain_letters(*tokens[first:end])]
    if not inside:
        return 0, 0
    start, stop = inside[0], inside[-1] + 1
    while start and _is_accented(text[start - 1]):
        start -= 1
    while _is_accented(text[stop : stop + 1]):
        stop += 1
    return start, stop


def _is_accented(character: str) -> bool:
    return character.isalpha() and not character.isascii()
