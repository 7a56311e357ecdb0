"""The scenes stage: a data folder with Flickr30k Entities markup, and a Flickr8k token file beside it."""

from pathlib import Path
from random import Random
from xml.etree.ElementTree import Element, ElementTree, SubElement

from capsteer.annotate.sample.captions import Scene, describe
from capsteer.annotate.sample.scenes import HEIGHT, WIDTH, compose
from capsteer.annotate.settings import SceneSettings
from capsteer.common.console import progress
from capsteer.common.settings import Outcome

SPLIT_CYCLE = ["test", "val", *["train"] * 8]


def write_sample(settings: SceneSettings, out: Path) -> Outcome:
    """Write the photos, captions, boxes and split lists of the generated corpus into `out`."""
    for folder in ("images", "Sentences", "Annotations"):
        (out / folder).mkdir(parents=True, exist_ok=True)
    lines: dict[str, list[str]] = {name: [] for name in ("captions.token", *SPLIT_CYCLE)}
    with progress("composing scenes", settings.count) as advance:
        for number in range(settings.count):
            random = Random(f"{settings.seed}/{number}")
            picture, scene = compose(random)
            captions = describe(scene, random)
            stem = str(10_001 + number)
            picture.save(out / "images" / f"{stem}.jpg", quality=90)
            (out / "Sentences" / f"{stem}.txt").write_text("".join(f"{c.markup} .\n" for c in captions))
            _boxes(scene, f"{stem}.jpg").write(out / "Annotations" / f"{stem}.xml")
            lines["captions.token"] += [f"{stem}.jpg#{i}\t{c.text} ." for i, c in enumerate(captions)]
            lines[SPLIT_CYCLE[number % len(SPLIT_CYCLE)]].append(f"{stem}.jpg")
            advance(1)
    for name, content in lines.items():
        (out / f"{name}.txt").write_text("\n".join(content) + "\n")
    return Outcome({"generated scenes": settings.count})


def _boxes(scene: Scene, file: str) -> ElementTree:
    """A scene's boxes, as an XML file of Flickr30k Entities."""
    root = Element("annotation")
    _add(root, filename=file)
    _add(SubElement(root, "size"), width=WIDTH, height=HEIGHT, depth=3)
    for chain, entity in enumerate(scene.entities, 1):
        element = SubElement(root, "object")
        _add(element, name=chain)
        x1, y1, x2, y2 = (value + 1 for value in entity.box)  # the format counts from 1
        _add(SubElement(element, "bndbox"), xmin=x1, ymin=y1, xmax=x2, ymax=y2)
    return ElementTree(root)


def _add(parent: Element, **children: object) -> None:
    """Give an XML element one child for each keyword, with the value as its text."""
    for tag, value in children.items():
        SubElement(parent, tag).text = str(value)
