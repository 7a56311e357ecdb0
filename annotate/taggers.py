"""Part-of-speech taggers. Both take lower-case tokens and return Penn Treebank tags."""

from collections.abc import Callable, Sequence
from functools import cache

from capsteer.annotate.settings import TaggerName
from capsteer.common.errors import UserError

Tokens = Sequence[str]
Tagger = Callable[[Sequence[Tokens]], list[list[str]]]


@cache
def load_tagger(name: TaggerName) -> Tagger:
    return _spacy_tagger() if name == "spacy" else _textblob_tagger()


def _textblob_tagger() -> Tagger:
    # The tagger behind textblob's PatternTagger, entered where it takes ready-made tokens.
    from textblob.en import parser

    return lambda captions: [[tag for _, tag in parser.find_tags(list(tokens))] for tokens in captions]


def _spacy_tagger() -> Tagger:
    try:
        import spacy
        from spacy.tokens import Doc

        nlp = spacy.load(
            "en_core_web_sm", exclude=["parser", "senter", "attribute_ruler", "lemmatizer", "ner"]
        )
    except (ImportError, OSError):
        raise UserError(
            "The spacy tagger is not installed. Run `pip install spacy && python -m spacy download "
            "en_core_web_sm`, or choose the textblob tagger (--set annotate.tagger=textblob)."
        ) from None

    def tag(captions: Sequence[Tokens]) -> list[list[str]]:
        documents = (Doc(nlp.vocab, words=list(tokens)) for tokens in captions)
        return [[token.tag_ for token in document] for document in nlp.pipe(documents, batch_size=256)]

    return tag
