"""Finding the style of a model's training captions, and taking it off them. See `style` for the reason."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from capsteer.annotate.annotations import AnnotatedPhoto
from capsteer.annotate.signals.length import Length
from capsteer.annotate.text.taggers import load_tagger
from capsteer.annotate.text.tokenizers import character_span, join_words, words
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.batches import SplitPhotos
from capsteer.train.likelihood import reference_scores
from capsteer.train.models.context import OPEN
from capsteer.train.style import NAMEABLE, Style, possible_names, usual_form, with_noun

CAPTIONS_READ = 2_000  # from which the style is found
MOST_NAMES = 6  # that are looked into
PHOTOS_A_NAME = 5  # that are looked at
SEEN = 0.6  # the share of those in which the noun must be seen


@torch.no_grad()
def find_style(checkpoint: Checkpoint, photos: SplitPhotos) -> Style:
    """The style of the photos' captions. The model, as yet untrained on them, says what each name means."""
    captions = [(photo.image_id, text) for photo in photos.annotated for text in photo.texts]
    captions = captions[:: max(1, len(captions) // CAPTIONS_READ)]
    style = Style.of([text for _, text in captions])
    captions = [(image_id, style.without_label(text)) for image_id, text in captions]
    texts = [text for _, text in captions]
    found: dict[str, list[str]] = {}
    for name in possible_names(texts)[:MOST_NAMES]:
        if not any(usual_form(texts, name, noun) for noun in NAMEABLE):
            continue
        named = list({image_id: text for image_id, text in captions if name in text}.items())
        named = named[:: max(1, len(named) // PHOTOS_A_NAME)][:PHOTOS_A_NAME]
        noun = _likeliest_noun(checkpoint, photos, name, named)
        seen = (checkpoint.model.sees(photos.features[image_id], noun) for image_id, _ in named)
        if noun and sum(seen) >= SEEN * len(named):
            found.setdefault(noun, []).append(usual_form(texts, name, noun))
    # Only training can tell two dogs apart.
    names = {noun: forms[0] for noun, forms in found.items() if len(forms) == 1 and forms[0]}
    return style.model_copy(update={"names": names})


def _likeliest_noun(
    checkpoint: Checkpoint, photos: SplitPhotos, name: str, captions: Sequence[tuple[str, str]]
) -> str:
    """The noun that, in the name's place, makes the captions of these photos likeliest.

    There is none if they are likelier as they are: the model knows that word, so it is nobody's name.
    """
    totals = torch.zeros(1 + len(NAMEABLE))
    for image_id, text in captions:
        variants = [text, *(with_noun(text, name, noun) for noun in NAMEABLE)]
        levels = [(OPEN,) * len(checkpoint.controls.signals)] * len(variants)
        photo = AnnotatedPhoto(image_id, tokens=list(map(words, variants)), levels=levels, texts=variants)
        log_p, _ = reference_scores(checkpoint, [photo], photos.features)
        totals += log_p.sum(1)
    return ("", *NAMEABLE)[int(totals.argmax())]


def in_plain_style(checkpoint: Checkpoint, photos: SplitPhotos) -> SplitPhotos:
    """The photos with their captions as the model drafts them."""
    style = checkpoint.config.style
    if not (style.label or style.names):
        return photos
    return replace(photos, annotated=[_plain(checkpoint, photo) for photo in photos.annotated])


def _plain(checkpoint: Checkpoint, photo: AnnotatedPhoto) -> AnnotatedPhoto:
    style, signals = checkpoint.config.style, checkpoint.controls.signals
    written = photo.texts or list(map(join_words, photo.tokens))
    texts = list(map(style.plain, written))
    tokens = list(map(words, texts))
    levels = [
        tuple(
            signal.level_of_count(len(own)) if isinstance(signal, Length) else level
            for signal, level in zip(signals, labelled, strict=True)
        )
        for own, labelled in zip(tokens, photo.levels, strict=True)
    ]
    chunk_ends = [
        [len(words(style.plain(text[: character_span(text, old, 0, end)[1]]))) for end in ends]
        for text, old, ends in zip(written, photo.tokens, photo.chunk_ends, strict=False)
    ]
    tags = load_tagger(checkpoint.config.annotate.tagger)(tokens) if photo.tags else []
    return replace(photo, texts=texts, tokens=tokens, levels=levels, chunk_ends=chunk_ends, tags=tags)
