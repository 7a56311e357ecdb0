"""English words as captions use them, for the rules of tenses, bad endings and noun phrases."""

from functools import lru_cache


def word_set(words: str) -> frozenset[str]:
    """The set of the words in a string, which is shorter to write than a literal."""
    return frozenset(words.split())


FINITE_BE = word_set("am is are was were 'm 're isnt arent thats theres theyre hes shes")
BEFORE_CONTRACTED_IS = word_set("it he she there here that what who where")
ALWAYS_VERBS = word_set("has have does")
SINGULAR_DETERMINERS = word_set("a an one another each every this")
NUMBERS = word_set("two three four five six seven eight nine ten several many")
DETERMINERS = SINGULAR_DETERMINERS | NUMBERS | word_set("the his her its their my your our some")
POSSESSIVES = word_set("'s s")  # the entities cleaning deletes the apostrophe
BEFORE_NOUNS_ONLY = (DETERMINERS | POSSESSIVES) - NUMBERS - {"one", "another"}
PREPOSITIONS = word_set(
    "about above across after against along alongside among around at atop behind below beneath beside "
    "between by down during for from in inside into near next of off on onto out outside over past through "
    "to toward towards under underneath up upon with"
)
PLURALS = word_set("people men women children they police sheep cattle geese")
GROUPS = word_set("few couple dozen hundred lot group crowd family pair herd flock team bunch row")
COLOURS = word_set("black white red blue green yellow orange pink purple brown gray grey")

ING_NOUNS = word_set(
    "building ceiling clothing evening morning icing frosting awning railing wedding lightning bedding "
    "scaffolding siding pudding dumpling duckling sibling earring seasoning shelving flooring lettering"
)
# Forms that taggers take for participles, although they are present after a plural subject.
UNCHANGING_VERBS = word_set("run come put cut hit set spread")
# Words that are a caption's verb far more often than its noun, with or without a final s.
USUALLY_VERBS = word_set(
    "run jump pose climb kneel sit stand walk hold look play ride leap wait watch wear smile swim sleep "
    "carry catch throw lean perform dance splash rest lay crouch"
)
# Words that end a noun phrase far more often than they are its verb, or its adjective.
USUALLY_NOUNS = word_set(
    "top front water park field side back shirt dress bed table board ball rock snow line sink bear handle "
    "match sign light track train tie mirror plant flower orange truck window clock toy phone suit "
    "individual adult teen skier official t-shirt animal"
)
# Nouns of two words, whose second looks like a verb or whose first looks like a participle.
COMPOUNDS = {
    "dining": word_set("table room area set chair"),
    "living": word_set("room area space"),
    "sitting": word_set("room area"),
    "parking": word_set("lot meter garage space spot area sign"),
    "cutting": word_set("board"),
    "swimming": word_set("pool trunk"),
    "shopping": word_set("cart bag mall center"),
    "bathing": word_set("suit"),
    "batting": word_set("cage"),
    "boxing": word_set("ring glove match"),
    "fishing": word_set("pole rod boat net"),
    "stuffed": word_set("animal bear teddy toy"),
    "french": word_set("fry"),
    "ski": word_set("lift jump run slope"),
    "bus": word_set("stop"),
    "bike": word_set("rack ramp trail"),
    "side": word_set("walk"),
    "cross": word_set("walk"),
    "water": word_set("slide"),
    **dict.fromkeys(("night", "fruit", "tv", "television", "produce", "food"), word_set("stand")),
    **dict.fromkeys(("amusement", "carnival", "fair", "roller"), word_set("ride coaster")),
}


def has_final_s(word: str) -> bool:
    """Whether the word ends in an s that may mark a plural or a third person."""
    return word.endswith("s") and not word.endswith(("ss", "us")) and word not in ("gas", "tennis")


@lru_cache(maxsize=1 << 16)
def stems(word: str) -> frozenset[str]:
    """What the word may be without a final s."""
    if not has_final_s(word):
        return frozenset([word])
    return frozenset([word[:-1], word.removesuffix("es"), word.removesuffix("ies") + "y"])


@lru_cache(maxsize=1 << 16)
def can_be_verb(word: str) -> bool:
    """Whether the word, less a final s, has an -ing form: "rides" has "riding"."""
    forms = (form for stem in stems(word) for form in (stem, stem.removesuffix("e"), stem + stem[-1:]))
    return any(len(form) > 1 and is_english_word(form + "ing") for form in forms)


def is_english_word(word: str) -> bool:
    """Whether the tagger's dictionary has the word."""
    from textblob.en import lexicon

    return bool(lexicon.get(word))
