"""Scores models beside people and beside the prompted base model, with one caption for each test photo.

python benchmarks/pretrained/baselines.py ANNOTATIONS FEATURES [PREDICTIONS ...]

The arguments are folders that `capsteer path` prints. A photo's first reference stands for people, and gives
the levels. Every caption is scored against the other four. The base model is asked for that reference's
number of words, searches greedily, and is stopped after its first sentence.
"""

import sys
from pathlib import Path

import numpy as np
import torch

from capsteer.annotate.annotations import AnnotatedPhoto, read_scheme, read_split
from capsteer.annotate.signals.controls import Controls
from capsteer.annotate.text.fluency import repeats_trigram
from capsteer.annotate.text.tokenizers import words
from capsteer.common.parquet import read_columns
from capsteer.evaluate.artifacts import PREDICTIONS
from capsteer.evaluate.caveats import mean_interval
from capsteer.evaluate.metrics.overlap import corpus_cider_d
from capsteer.extract.detectors.registry import DETECTORS
from capsteer.extract.detectors.smolvlm import load_smolvlm
from capsteer.extract.store.index import FeatureStore
from capsteer.train.models.vision_language import AFTER_PHOTO, BEFORE_PHOTO, load_tokenizer

BASE = DETECTORS["smolvlm"].default_weights
PHOTOS_PER_BATCH = 32
MOST_TOKENS = 30


@torch.no_grad()
def prompted(photos: list[AnnotatedPhoto], store: FeatureStore) -> list[list[str]]:
    network = load_smolvlm("model.base", BASE)
    tokenizer = load_tokenizer(BASE)
    ends = [tokenizer.token_to_id(token) for token in (".", "<end_of_utterance>")]

    def embed(text: str) -> torch.Tensor:
        return network.get_input_embeddings()(torch.tensor(tokenizer.encode(text).ids))

    written = {}
    for count in sorted({len(photo.tokens[0]) for photo in photos}):  # one prompt a batch needs no padding
        ask = f"Describe this image in one sentence of {count} words."
        before, after = embed(BEFORE_PHOTO), embed(AFTER_PHOTO.replace("Caption this image.", ask))
        names = [photo.image_id for photo in photos if len(photo.tokens[0]) == count]
        for start in range(0, len(names), PHOTOS_PER_BATCH):
            batch = names[start : start + PHOTOS_PER_BATCH]
            prompts = torch.stack([torch.cat([before, torch.tensor(store[n]).float(), after]) for n in batch])
            found = network.generate(inputs_embeds=prompts, max_new_tokens=MOST_TOKENS, eos_token_id=ends)
            written |= dict(zip(batch, tokenizer.decode_batch(found.tolist()), strict=True))
    print("The base model writes, for example:", *(written[photo.image_id] for photo in photos[:3]))
    return [words(written[photo.image_id]) for photo in photos]


def main(annotations: Path, features: Path, *predictions: Path) -> None:
    controls = Controls.from_settings(read_scheme(annotations))
    photos = read_split(annotations, "test", controls)

    def show(name: str, captions: list[list[str]]) -> None:
        scores = 100 * corpus_cider_d(captions, [photo.tokens[1:] for photo in photos])
        low, high = mean_interval(scores, [photo.image_id for photo in photos])
        found = controls.inspect(captions)
        length, tense = 100 * (found.levels == [photo.levels[0] for photo in photos]).mean(0)
        print(
            f"{name}: CIDEr-D {scores.mean():.1f} ({low:.1f} to {high:.1f}), length met {length:.1f} %, "
            f"tense met {tense:.1f} %, bad endings {100 * found.bad_endings.mean():.1f} %, "
            f"repeated trigrams {100 * np.mean(list(map(repeats_trigram, captions))):.1f} %",
            flush=True,
        )

    show("people", [photo.tokens[0] for photo in photos])
    for folder in predictions:
        written = dict(zip(*read_columns(folder / PREDICTIONS, "caption_id", "tokens"), strict=True))
        show(str(folder), [written[photo.caption_ids[0]] for photo in photos])
    show("the base model, prompted", prompted(photos, FeatureStore(features)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
