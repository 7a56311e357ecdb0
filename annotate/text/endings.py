"""Whether a caption stops in mid-phrase, as in "a dog with a" or "a man in a red"."""

from capsteer.annotate.signals import lexicon as known
from capsteer.annotate.text.taggers import Tokens

ARTICLES = known.word_set("a an the its their his")
# Prepositions that also serve as adverbs ("a boy looks on", "two dogs play outside") are left out.
UNFINISHED = ARTICLES | known.word_set(
    "and or but while as that who whose which very is are am was were has have at atop beside between during "
    "for from in into next of onto to toward towards upon with against among amongst wearing"
)


def ends_badly(tokens: Tokens, tags: Tokens) -> bool:
    """True after a word that needs another, and after an article that is followed by adjectives alone."""
    if not tokens or tokens[-1] in UNFINISHED:
        return True
    for word, tag in zip(reversed(tokens), reversed(tags), strict=True):
        if word in ARTICLES:
            return True
        describes = word in known.COLOURS or word == "and" or tag.startswith("JJ")
        if not describes or word in known.USUALLY_NOUNS or word == "other":
            break
    return False
