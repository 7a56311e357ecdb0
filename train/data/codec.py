"""Codecs, which turn captions into a model's token ids and back.

A model trained from scratch has one id for each word, and a pretrained one writes pieces of words. Lengths,
tags and rewards count words in both, so a codec also says how many words each id begins.

Shapes: V token ids.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, Protocol

import torch
from torch import Tensor

from capsteer.annotate.annotations import AnnotatedPhoto
from capsteer.annotate.languages import ENGLISH, join_segments, segment
from capsteer.annotate.text.fluency import UNFINISHED
from capsteer.annotate.text.tokenizers import CLOSED, capitalised, join_words, plain_letters, words
from capsteer.annotate.text.vocabulary import END, NEXT, SPECIAL_WORDS, Chunked, Sentence, Vocabulary

# Data sets such as Flickr8k are stored with spaces around their punctuation.
SPACE_BEFORE = re.compile(r" (?=[.,;:!?)\]]+(?: |$)|n't\b|'(?:[smd]|re|ve|ll)\b)")
SPACE_AFTER = re.compile(r"(?<=[(\[]) ")
SPACED_QUOTATION = re.compile(r'(?<!\S)" ([^"]+) "(?!\w)')

FIRST_PIECE = len(SPECIAL_WORDS)  # the id of a tokeniser's piece 0
CLITIC = re.compile(r"n't|['’](?:[stmd]|re|ve|ll)")
# A piece whose space begins a word, although the word's letters or digits are in later pieces.
OPENER = re.compile(r" [\"'“‘(\[$#\ufffd]*")
GOES_ON = re.compile(r"[\w\ufffd]")  # a piece that continues its word, perhaps with a part of a character
NEEDS_MORE = re.compile(r".*[,;:(\[/&\-–—]|\s+")


class Codec(Protocol):
    """The interface of a codec. Ids close with END, and the first ones are those of the special tokens."""

    @property
    def word_counts(self) -> Tensor | None:
        """How many words each id (V,) begins, or None if every id is one word."""

    @property
    def unwritten(self) -> Tensor | None:
        """True on the ids (V,) that are no part of any caption, if there are any beside the special ones."""

    @property
    def unfinished(self) -> Tensor:
        """True on the ids (V,) that cannot end a caption."""

    @property
    def clitics(self) -> Tensor:
        """True on the ids (V,), such as that of 's, which count as words although no space precedes them."""

    def encode(self, photo: AnnotatedPhoto, caption: int) -> list[int]:
        """The ids that a model should write for one of the photo's captions."""

    def ids_of(self, text: str) -> list[int]:
        """The ids of any text. A word that the model cannot write is UNKNOWN."""

    def decode(self, ids: Sequence[int]) -> Chunked:
        """The caption that the ids spell."""

    def last_ids(self, word: str, is_begun: bool) -> list[int]:
        """The ids that are a word in any case, or with which it may end if a part of it is written."""


class WordCodec:
    """The codec that has an id for each word of a vocabulary."""

    word_counts = None
    unwritten = None

    def __init__(self, vocabulary: Vocabulary, language: str = ENGLISH) -> None:
        self.vocabulary = vocabulary
        self.language = language

    @cached_property
    def unfinished(self) -> Tensor:
        return torch.tensor(
            [self.language == ENGLISH and word in UNFINISHED for word in self.vocabulary.words]
        )

    @cached_property
    def clitics(self) -> Tensor:
        return torch.tensor([bool(CLITIC.fullmatch(word)) for word in self.vocabulary.words])

    def encode(self, photo: AnnotatedPhoto, caption: int) -> list[int]:
        return self.vocabulary.encode(
            photo.tokens[caption], photo.chunk_ends[caption] if photo.regions else ()
        )

    def ids_of(self, text: str) -> list[int]:
        return self.vocabulary.encode(
            words(text) if self.language == ENGLISH else segment(self.language, text)
        )[:-1]

    def decode(self, ids: Sequence[int]) -> Chunked:
        caption = self.vocabulary.decode_chunks(ids)
        if self.language == ENGLISH:
            return caption
        sentence = Sentence(*caption)
        sentence.text = join_segments(caption.words)
        return sentence

    def last_ids(self, word: str, is_begun: bool) -> list[int]:
        return self.vocabulary.encode([word])[:1]


class PieceCodec:
    """The codec of a pretrained tokeniser. It writes sentences, and END is their last full stop.

    The word counts guide a search, and are right for all but odd spellings such as "cat,dog". Whatever is
    scored or checked counts the words of the decoded text.
    """

    def __init__(self, tokenizer: Any, size: int) -> None:
        """`tokenizer` is a `tokenizers.Tokenizer`, and `size` the number of pieces that the model has."""
        self.tokenizer = tokenizer
        tokenizer.encode_special_tokens = True  # in a user's caption, "<image>" is text
        # The tokeniser's own special tokens decode to nothing.
        self._texts = [""] * FIRST_PIECE + tokenizer.decode_batch([[piece] for piece in range(size)])

    @cached_property
    def word_counts(self) -> Tensor:
        return torch.tensor(list(map(_words_begun, self._texts)))

    @cached_property
    def unwritten(self) -> Tensor:
        unwritten = torch.tensor([not text or not text.isprintable() or "  " in text for text in self._texts])
        unwritten[[END, NEXT]] = False
        return unwritten

    @cached_property
    def unfinished(self) -> Tensor:
        return torch.tensor(list(map(_cannot_end, self._texts)))

    @cached_property
    def clitics(self) -> Tensor:
        return torch.tensor([bool(CLITIC.fullmatch(text)) for text in self._texts])

    @cached_property
    def folded(self) -> Tensor:
        """For each id (V,), the first one that has the same text in any case."""
        firsts: dict[str, int] = {}
        return torch.tensor(
            [firsts.setdefault(text.lower(), index) for index, text in enumerate(self._texts)]
        )

    def encode(self, photo: AnnotatedPhoto, caption: int) -> list[int]:
        text = photo.texts[caption] if photo.texts else join_words(photo.tokens[caption])
        ids = self.ids_of(" " + _as_sentence(text).removesuffix("."))  # the first word has a space too
        ends = photo.chunk_ends[caption] if photo.regions else []
        for place in reversed([self._place_after(photo.tokens[caption][:end], ids) for end in ends]):
            ids.insert(place, NEXT)
        return [*ids, END]

    def ids_of(self, text: str) -> list[int]:
        return [FIRST_PIECE + piece for piece in self.tokenizer.encode(text, add_special_tokens=False).ids]

    def decode(self, ids: Sequence[int]) -> Chunked:
        text = _with_full_stop(self._spelt(ids).strip())
        ends = [len(words(self._spelt(ids[:place]))) for place, index in enumerate(ids) if index == NEXT]
        sentence = Sentence(words(text), ends)
        sentence.text = text
        return sentence

    def last_ids(self, word: str, is_begun: bool) -> list[int]:
        ends = {_bare(word[start:]) for start in range(len(word) if is_begun else 1)}
        if not word.isascii():
            ends.add("\ufffd")  # a part of a character
        return [index for end in ends for index in self._ids_by_bare_text.get(end, ())]

    @cached_property
    def _ids_by_bare_text(self) -> dict[str, list[int]]:
        ids: dict[str, list[int]] = {}
        for index, text in enumerate(self._texts):
            ids.setdefault(_bare(text), []).append(index)
        return ids

    def _spelt(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode([index - FIRST_PIECE for index in ids if index >= FIRST_PIECE])

    def _place_after(self, tokens: Sequence[str], ids: Sequence[int]) -> int:
        """How many of a caption's pieces spell its first tokens."""
        letters = list(accumulate((plain_letters(self._texts[index]) for index in ids), initial=0))
        place = min(bisect_left(letters, plain_letters(*tokens)), len(ids))
        while 0 < place < len(ids) and GOES_ON.match(self._texts[ids[place]]):
            place += 1
        return place


def _as_sentence(text: str) -> str:
    """The caption on one line, with a capital, punctuation beside its words, and a full stop."""
    text = SPACED_QUOTATION.sub(r'"\1"', " ".join(text.split()))
    return _with_full_stop(SPACE_AFTER.sub("", SPACE_BEFORE.sub("", text)))


def _with_full_stop(text: str) -> str:
    """The text with a capital first letter, and a full stop unless it closes with another mark."""
    text = capitalised(text)
    return text if not text or CLOSED.search(text) else f"{text}."


def _bare(text: str) -> str:
    """The letters and digits in lower case, or the symbols if it has none."""
    return "".join(filter(str.isalnum, text.lower())) or text.strip()


def _words_begun(piece: str) -> int:
    if CLITIC.fullmatch(piece) or OPENER.fullmatch(piece):
        return 1
    if not piece.startswith(" "):
        return 0
    return int(any(map(str.isalnum, piece)) or piece == " &") + (piece.lower() == " cannot")


def _cannot_end(piece: str) -> bool:
    is_word = piece.startswith(" ") and piece[1:].lower() in UNFINISHED
    return is_word or bool(OPENER.fullmatch(piece) or NEEDS_MORE.fullmatch(piece))
