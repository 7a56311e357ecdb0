"""Measures whether captions say what was asked: regions, words, tenses and sizes, and CIDEr-D without any.

python benchmarks/pretrained/content.py MODEL DATA FEATURES OUT.jsonl [--split val] [--tasks plain boxes]

DATA holds coco_small and answers, and FEATURES is what `capsteer path features --recipe coco-pretrained`
prints. Photos are captioned as `capsteer caption` does it, but from those features. Every caption is added to
OUT.jsonl, to be read. What that file has is not written again, so processes may share the work by --photos.
Whether a caption meets its request is checked here by patterns, and not by the product's own matching.
"""

import argparse
import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from textblob.en import lexicon
from textblob.en.inflect import pluralize, singularize

from capsteer.annotate.signals.tense import TENSES
from capsteer.annotate.text.tokenizers import ptb_tokens, words
from capsteer.evaluate.metrics.overlap import corpus_cider_d
from capsteer.extract.opened import OpenedPhoto
from capsteer.extract.regions import Labels, Regions
from capsteer.extract.settings import FeatureSettings
from capsteer.extract.store.index import FeatureStore
from capsteer.pipeline.api import load_captioner
from capsteer.train.inference.request import CaptionRequest, PhotoCaption

REGION_TASKS = ("named", "named-reversed", "boxes", "boxes-reversed")
WORD_TASKS = ("include", "avoid", "prefix", "call", "all")
TASKS = ("plain", *REGION_TASKS[:3], *WORD_TASKS, *TENSES, "words")
SMALLEST, SMALL = 0.01, 0.05  # shares of a photo
PLACES = ("Lisbon", "Reykjavik", "Central Park", "Kyoto", "São Paulo", "Nairobi", "Saskatchewan")
PREFIXES = ("A photo of", "Alt text:", "ohwx", "This picture shows", "A close-up of", "Holiday 2019:")
NAMES = {"person": "Alex", "dog": "Rex", "cat": "Mr Whiskers", "horse": "Thunder"}
OTHER_NAME = "Old Betsy"
PHOTOS_PER_BATCH = 8
SIZES = (6, 10, 15)


@dataclass
class Example:
    """A photo with its references, and the class, box and share of each of its regions."""

    number: int
    path: Path
    image_id: str
    references: list[str]
    regions: list[tuple[str, tuple[float, ...], float]]


def with_features(path: Path, settings: FeatureSettings, features: np.ndarray) -> OpenedPhoto:
    """A photo whose vision tokens are at hand."""
    none, size = Labels.none(len(features)), OpenedPhoto(path).size
    return OpenedPhoto(
        path, found=[(settings, Regions(size, np.zeros((len(features), 4)), features, none, none))]
    )


def read_examples(folder: Path, split: str) -> list[Example]:
    """A photo's regions are the largest box of each of up to two classes, the larger first."""
    instances = json.loads((folder / f"instances_{split}.json").read_text())
    classes = {each["id"]: each["name"] for each in instances["categories"]}
    references, boxes = defaultdict(list), defaultdict(list)
    for each in json.loads((folder / f"captions_{split}.json").read_text())["annotations"]:
        references[each["image_id"]].append(each["caption"])
    for each in sorted(instances["annotations"], key=lambda each: -each["area"]):
        boxes[each["image_id"]].append(each)
    examples = []
    for number, image in enumerate(instances["images"]):
        largest = {}
        for each in boxes[image["id"]]:
            (x, y, width, height), name = each["bbox"], classes[each["category_id"]]
            if (share := each["area"] / image["width"] / image["height"]) >= SMALLEST:
                largest.setdefault(name, (name, (x, y, x + width, y + height), share))
        path = folder / "images" / image["file_name"]
        examples.append(
            Example(number, path, str(image["id"]), references[image["id"]], [*largest.values()][:2])
        )
    return examples


def says(text: str, phrase: str) -> bool:
    forms = {
        phrase,
        pluralize(phrase, classical=False),
        singularize(phrase),
        f"{phrase}s",
        phrase.removesuffix("s"),
    }
    return bool(re.search(rf"\b({'|'.join(map(re.escape, forms))})\b", text, re.IGNORECASE))


def request_for(task: str, example: Example, plain: str, counts: Counter) -> CaptionRequest:
    """What a person might ask. `plain` is the caption without options, and `counts` the training words'."""
    if task == "plain":
        return CaptionRequest()
    if task in TENSES:
        return CaptionRequest({"tense": task})
    if task == "words":
        return CaptionRequest(words=SIZES[example.number // PHOTOS_PER_BATCH % len(SIZES)])
    if task in REGION_TASKS:
        regions = [([box], name) if task.startswith("named") else [box] for name, box, _ in example.regions]
        return CaptionRequest(regions=regions[:: -1 if task.endswith("reversed") else 1])

    def of_kind(texts: list[str], *tags: str) -> list[str]:
        return [word for text in texts for word in words(text) if lexicon.get(word, "").startswith(tags)]

    # The name is for the largest person or pet, or else for the largest thing.
    nouns = sorted((name for name, _, _ in example.regions), key=lambda name: name not in NAMES)[:1]
    call = {noun: NAMES.get(noun, OTHER_NAME) for noun in nouns}
    prefix = PREFIXES[example.number % len(PREFIXES)]
    # The rarest noun or adjective that two references use. A third of the photos get a place too, and a third
    # the rarest of any one reference instead, which may be a slip of its writer.
    used = Counter(word for text in example.references for word in dict.fromkeys(of_kind([text], "NN", "JJ")))
    known = [word for word in used if not says(" ".join(nouns), word)]
    agreed = [word for word in known if used[word] > 1 and example.number % 3 != 1] or known
    include = [min(agreed, key=counts.__getitem__)]
    include += [PLACES[example.number % len(PLACES)]] * (example.number % 3 == 0)
    # The first two nouns that the model would write.
    asked = " ".join([*include, prefix, *nouns, *call.values()]) if task == "all" else ""
    avoid = [word for word in dict.fromkeys(of_kind([plain], "NN")) if not says(asked, word)][:2]
    options = {"include": include, "avoid": avoid, "prefix": prefix, "call": call}
    if task == "all":
        return CaptionRequest(max_chars=125, **options)
    return CaptionRequest(**{task: options[task]})


def write_captions(options: argparse.Namespace, examples: list[Example], counts: Counter) -> None:
    captioner, store = load_captioner(options.model), FeatureStore(options.features)
    examples = [each for each in examples if each.image_id in store]
    done = {(row["task"], row["number"]): row for row in read_rows(options.out)}
    for start in range(
        0, len(examples), PHOTOS_PER_BATCH
    ):  # all tasks in turn, which share the photos' prefix
        batch = examples[start : start + PHOTOS_PER_BATCH]
        photos = [with_features(each.path, captioner.features, store[each.image_id]) for each in batch]
        for task in options.tasks:
            if all((task, each.number) in done for each in batch):
                continue
            plain = [done.get(("plain", each.number), {}).get("caption", "") for each in batch]
            requests = [request_for(task, *pair, counts) for pair in zip(batch, plain, strict=True)]
            requests = [replace(each, candidates=options.candidates) for each in requests]
            results = captioner.caption_all(photos, requests)
            for example, request, result in zip(batch, requests, results, strict=True):
                row = result.record() if isinstance(result, PhotoCaption) else result._asdict()
                row |= {"task": task, "number": example.number, "request": vars(request)}
                done[task, example.number] = row
                with options.out.open("a") as file:
                    file.write(json.dumps(row) + "\n")


def read_rows(path: Path) -> list[dict]:
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def is_met(row: dict) -> bool:
    text, request = row["caption"], row["request"]
    return (
        all(says(text, phrase) for phrase in request["include"])
        and not any(says(text, phrase) for phrase in request["avoid"])
        and text.startswith(request["prefix"])
        and all(name in text and not says(text, noun) for noun, name in request["call"].items())
        and len(text) <= (request["max_chars"] or len(text))
        and len(text.split()) == (request["words"] or len(text.split()))
        and all(row["produced"][signal] == level for signal, level in request["levels"].items())
    )


def report(task: str, rows: list[dict], examples: list[Example], synonyms: dict[str, list[str]]) -> str:
    written = [row for row in rows if "caption" in row]
    candidates = [ptb_tokens(row["caption"]) for row in written]
    references = [list(map(ptb_tokens, examples[row["number"]].references)) for row in written]
    scores = 100 * corpus_cider_d(candidates, references)
    margin = 1.96 * scores.std() / len(scores) ** 0.5
    line = f"{task}: {len(rows)} photos, {len(rows) - len(written)} failed"
    line += f", CIDEr-D {scores.mean():.1f} ± {margin:.1f}, {np.mean(list(map(len, candidates))):.1f} words"
    if task in REGION_TASKS:
        hits = []
        for row in rows:
            regions = examples[row["number"]].regions[:: -1 if task.endswith("reversed") else 1]
            chunks = [chunk["text"] for chunk in row.get("chunks", ())] + [""] * len(regions)
            for (name, _, share), chunk in zip(regions, chunks, strict=False):
                hits.append((any(says(chunk, each) for each in synonyms[name]), share < SMALL))
        named, small = np.array(hits).T
        line += f"; named {named.mean():.1%} of {len(named)}"
        return f"{line}, and {named[small].mean():.1%} of {small.sum()} small"
    unseen = sum(bool(row["unseen"]) for row in written)
    silent = sum(not (is_met(row) or row["unseen"]) for row in written)
    return f"{line}; met {sum(map(is_met, written))}, noun not seen {unseen}, missed unreported {silent}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    for name in ("data", "features", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--tasks", nargs="+", default=TASKS, choices=[*TASKS, *REGION_TASKS])
    parser.add_argument("--photos", nargs=2, type=int, default=[0, None], metavar=("FIRST", "END"))
    parser.add_argument("--candidates", type=int)
    options = parser.parse_args()
    folder = options.data / "coco_small"
    examples = read_examples(folder, options.split)
    training = read_examples(folder, "train")
    counts = Counter(word for each in training for text in each.references for word in words(text))
    write_captions(options, examples[slice(*options.photos)], counts)

    lines = (options.data / "answers/chair_synonyms.txt").read_text().splitlines()
    families = [[name.strip() for name in line.split(",") if name.strip()] for line in lines]
    by_task = defaultdict(dict)
    for row in read_rows(options.out):
        by_task[row["task"]][row["number"]] = row
    for task, rows in by_task.items():
        print(report(task, list(rows.values()), examples, {family[0]: family for family in families}))


if __name__ == "__main__":
    main()
