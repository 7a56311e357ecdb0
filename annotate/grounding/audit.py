"""The audit of a corpus: captions that do not match their photo, blank photos, and copies.

It reads only the photos' stored embeddings, and changes nothing. Shapes: N captions, D the embeddings' width.
"""

import csv
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy.special import expit

from capsteer.annotate.corpus.photo_lookup import photo_files
from capsteer.annotate.corrections.captions import NAMING, caption_keys, read_edits
from capsteer.annotate.corrections.table import DROP, NEW_CAPTION, OCCURRENCE
from capsteer.annotate.grounding.checker import Check
from capsteer.annotate.grounding.findings import AUDIT_FILE, SUSPECT_BELOW, SUSPECTS, Audit, leaks
from capsteer.annotate.records import CAPTIONS, IMAGES
from capsteer.common.console import progress
from capsteer.common.delimited import escaped
from capsteer.common.files import bytes_digest, write_document
from capsteer.common.parquet import read_columns, write_table
from capsteer.common.settings import SPLITS, Outcome
from capsteer.extract.copies import find_blank, find_copies
from capsteer.extract.embeddings import Embeddings
from capsteer.extract.store.index import FeatureStore

# The logistic function from a logit to `match`, fitted on COCO's validation captions and moved ones,
# with the same weight for both kinds.
SLOPE, MIDDLE = 1.5, 7.4
WORST_KEPT = 24
CAPTIONS_AT_ONCE = 64


def audit_corpus(
    load_checker: Callable[[], Check], corpus: Path, embeddings: Path, out: Path, earlier: Iterable[Path] = ()
) -> Outcome:
    """Write the audit to `out`. What an `earlier` one has scored is not scored again."""
    store = FeatureStore(embeddings)
    image_ids = list(store)
    photos = Embeddings.of(store[each] for each in image_ids)
    vectors = dict(zip(image_ids, photos.vectors, strict=True))
    captions = [
        row for row in zip(*read_columns(corpus / CAPTIONS, *NAMING), strict=True) if row[1] in vectors
    ]
    pairs = [(vectors[image_id], text) for _, image_id, text in captions]
    digests = [bytes_digest(vector.tobytes() + text.encode())[:24] for vector, text in pairs]
    logits = _logits(load_checker, dict(zip(digests, pairs, strict=True)), earlier)
    table = pa.table(dict(zip(NAMING, zip(*captions, strict=True), strict=True)))
    scores = np.array([logits[digest] for digest in digests])
    table = table.append_column("match", [expit(SLOPE * (scores - MIDDLE))])
    write_table(out / CAPTIONS, table.append_column("logit", [scores]).append_column("digest", [digests]))

    splits = dict(zip(*read_columns(corpus / IMAGES, "image_id", "split"), strict=True))
    ranked = table.sort_by("match")
    audit = Audit(
        captions=len(table),
        suspects=int((table["match"].to_numpy() < SUSPECT_BELOW).sum()),
        worst=ranked.slice(0, WORST_KEPT).to_pylist(),
        blank=[image_ids[row] for row in np.flatnonzero(find_blank(photos))],
        copies=[{image_ids[row]: splits[image_ids[row]] for row in rows} for rows in find_copies(photos)],
    )
    write_document(out / AUDIT_FILE, dict(audit))
    _write_suspects(audit, ranked, captions, corpus, out / SUSPECTS)
    counts = {"captions": len(table), "suspects": audit["suspects"], "blank photos": len(audit["blank"])}
    return Outcome(counts | {"groups of copies": len(audit["copies"])})


def _logits(
    load_checker: Callable[[], Check], pairs: Mapping[str, tuple[np.ndarray, str]], earlier: Iterable[Path]
) -> dict[str, float]:
    """The logit of each photo's embedding and text, by their digest."""
    found: dict[str, float] = {}
    for folder in earlier:
        known = zip(*read_columns(folder / CAPTIONS, "digest", "logit"), strict=True)
        found |= {digest: logit for digest, logit in known if digest in pairs}
    new, checker = [digest for digest in pairs if digest not in found], cache(load_checker)
    with progress("checking captions", len(new)) as advance:
        for part in (new[start : start + CAPTIONS_AT_ONCE] for start in range(0, len(new), CAPTIONS_AT_ONCE)):
            vectors, texts = zip(*map(pairs.__getitem__, part), strict=True)
            found |= dict(zip(part, checker()(np.array(vectors), texts).tolist(), strict=True))
            advance(len(part))
    return found


def _write_suspects(
    audit: Audit, ranked: pa.Table, captions: Sequence[Sequence[str]], corpus: Path, path: Path
) -> None:
    """Write a table of corrections that changes nothing yet, with the worst caption first.

    Of copies in several splits, it lists all but the one in the latest split.
    """
    faults = dict.fromkeys(audit["blank"], "the photo is blank")
    for group in leaks(audit):
        kept = max(group, key=lambda image_id: SPLITS.index(group[image_id]))
        note = f"the photo is a copy of {kept} ({group[kept]})"
        faults |= {image_id: note for image_id, split in group.items() if split != group[kept]}
    keys, files = caption_keys(captions, read_edits(corpus)), photo_files(corpus)
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "caption", OCCURRENCE, NEW_CAPTION, DROP, "note"])
        columns = (ranked[name].to_pylist() for name in ("caption_id", "match"))
        for caption_id, match in zip(*columns, strict=True):
            image_id, written, occurrence = keys[caption_id]
            if match < SUSPECT_BELOW or image_id in faults:
                note = "; ".join(filter(None, [f"match {match:.3f}", faults.get(image_id)]))
                writer.writerow([escaped(files[image_id]), escaped(written), occurrence, "", "", note])
