"""From a model's draft to a photo's caption, with its chunks and what it has met and missed."""

from collections.abc import Sequence

from capsteer.annotate.text.tokenizers import join_words
from capsteer.annotate.text.vocabulary import Chunked
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.decode.wording import Wording
from capsteer.train.inference.request import Chunk, NamedBoxes, PhotoCaption
from capsteer.train.inference.resolve import ResolvedRequest


def result_of(
    draft: Chunked,
    image: str,
    regions: Sequence[NamedBoxes],
    wording: Wording,
    resolved: ResolvedRequest,
    checkpoint: Checkpoint,
) -> PhotoCaption:
    """A draft's caption for the photo `image`. It is not checked against the photo here."""
    asked = resolved.for_model(len(regions), wording)
    written = wording.edit(draft)
    request, controls = resolved.request, checkpoint.controls
    aimed_at = controls.describe(asked.levels)
    produced = controls.describe(controls.label([written.words])[0].tolist())
    # Nothing can label a column's level, so it counts as met if the model has learned it.
    untrained = checkpoint.config.untrained_levels
    learned = {name: level for name, level in aimed_at.items() if f"{name}={level}" not in untrained}
    missed = [name for name in request.levels if (learned | produced).get(name) != aimed_at[name]]
    chunks = _chunks(written, regions) if regions else []
    phrases = wording.missed(draft)
    if not request.call:  # a name of the model's style is no demand
        phrases.pop("call", None)
    if "regions" not in phrases and request.regions and not all(chunk.text for chunk in chunks):
        missed.append("regions")
    missed += phrases
    unseen = [call.noun for call in wording.calls if not (call.is_required or wording.mentions(call, draft))]
    return PhotoCaption(image, written.text, aimed_at, produced, chunks, missed, request, phrases, unseen)


def _chunks(written: Chunked, regions: Sequence[NamedBoxes]) -> list[Chunk]:
    """A chunk for each region, and one for any words after the last."""
    # A caption that ran out of steps may lack NEXTs.
    ends = [*written.chunk_ends, *[len(written.words)] * len(regions)][: len(regions)]
    pairs = zip(Chunked(written.words, ends).chunks(), [*regions, NamedBoxes([], "")], strict=True)
    return [Chunk(join_words(words), list(boxes), name) for words, (boxes, name) in pairs if words or boxes]
