"""Measures whether twelve captions teach a style: a trigger word, no full stop, and a dog's name.

python benchmarks/pretrained/few_photos.py DATA FOLDER [--split val]

DATA holds flickr8k and coco_small. The twelve are people's captions of brown dogs in Flickr8k, rewritten by a
pattern. FOLDER gets them, the model that `init` and its next command make of them, and its captions of 40 new
photos in new.csv: 20 of other dogs, and 20 from COCO without one, of which half show another animal.
"""

import argparse
import csv
import json
import re
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

from capsteer.annotate.text.tokenizers import words

TRIGGER, NAME = "ohwx", "Biscuit"
ONE_DOG = re.compile(r"(A|The) (\w+ ){0,3}dog\b(?!.*dog)")
ANIMAL = re.compile(r"\b(cat|bear|sheep|cow|horse|zebra|bird)\b")


def write_corpus(data: Path, folder: Path, split: str) -> tuple[list[str], list[Path]]:
    """Write the twelve photos with their captions. Returns those, and 20 photos of other dogs."""
    captions = defaultdict(list)
    for line in (data / "Flickr8k.token.txt").read_text().splitlines():
        name, text = re.split(r"#\d\t", line)
        captions[name].append(text)
    dogs = [name for name in sorted(captions) if all(map(ONE_DOG.match, captions[name]))]
    own = [name for name in dogs if " ".join(captions[name]).count("brown dog") > 2][:12]
    middling = (sorted(captions[name], key=len)[2] for name in own)
    texts = [ONE_DOG.sub(f"{TRIGGER} {NAME}", text).rstrip(" .") for text in middling]
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in zip(own, texts, strict=True):
        shutil.copy(data / "images" / name, folder)
        (folder / name).with_suffix(".txt").write_text(text)
    others = [data / "images" / name for name in dogs if name not in own]
    return texts, others[split == "test" :: 2][:20]


def without_dogs(data: Path, split: str) -> list[Path]:
    """Ten photos of other animals, and ten of none."""
    stored = json.loads((data / f"captions_{split}.json").read_text())
    said = defaultdict(str)
    for each in stored["annotations"]:
        said[each["image_id"]] += f" {each['caption'].lower()}"
    kinds = defaultdict(list)
    for image in stored["images"]:
        if not re.search("dog|pupp", text := said[image["id"]]):
            kinds[bool(ANIMAL.search(text))].append(data / "images" / image["file_name"])
    return kinds[True][:10] + kinds[False][:10]


def capsteer(folder: Path, *arguments: object) -> str:
    command = ["capsteer", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "folder"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("--split", default="test", choices=["val", "test"])
    options = parser.parse_args()
    folder = options.folder
    texts, dogs = write_corpus(options.data / "flickr8k", folder / "own", options.split)
    others = without_dogs(options.data / "coco_small", options.split)
    (folder / "own/recipe.toml").unlink(missing_ok=True)
    capsteer(folder, *json.loads(capsteer(folder, "init", "own", "--json"))["next"][1:])
    capsteer(folder, "caption", *dogs, *others, "--recipe", "own/recipe.toml", "-o", "new.csv", "--overwrite")

    with (folder / "new.csv").open(newline="") as file:
        written = {Path(row["image"]): row["caption"] for row in csv.DictReader(file)}
    styled = sum(text.startswith(f"{TRIGGER} ") and not text.endswith(".") for text in written.values())
    print(f"In the style: {styled} of {len(written)}")
    for title, photos in (("Dogs", dogs), ("Other photos", others)):
        named = sum(NAME in written[photo] for photo in photos)
        copied = sum(words(written[photo]) in map(words, texts) for photo in photos)
        print(f"{title}: {named} of {len(photos)} have the name, and {copied} a training caption")


if __name__ == "__main__":
    main()
