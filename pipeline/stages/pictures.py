"""The stages that draw pictures which are no photos, and extract their features, for a training stage."""

from functools import partial
from pathlib import Path
from typing import Any

from capsteer.annotate.annotations import ANNOTATIONS, of_split
from capsteer.annotate.records import CAPTIONS
from capsteer.annotate.text.tokenizers import join_words
from capsteer.common.errors import UserError
from capsteer.common.parquet import read_table, write_table
from capsteer.common.settings import Outcome
from capsteer.extract.store.files import EXTRACTOR, INDEX
from capsteer.pipeline.cache.stage import Build, Folders, Graph, Stage
from capsteer.pipeline.job import Job
from capsteer.pipeline.stages import photos
from capsteer.pipeline.stages.features import photos_stage

PICTURES = "pictures"
FINITE_TAGS = {"VBZ", "VBP", "VBD"}  # a caption with such a verb cannot follow "a drawing of"


def picture_labels(count: int) -> tuple[str, str]:
    """The labels of the stage that draws so many pictures, and of their features."""
    return f"{count} {PICTURES}", f"features of {count} {PICTURES}"


def picture_nodes(job: Job, _: Graph) -> Graph:
    """Both stages, for each number of pictures that a training stage asks for."""
    graph = {}
    for count in {job.recipe.train_xe.drawn_pictures, job.recipe.train_pointer.drawn_pictures} - {0}:
        drawn, features = picture_labels(count)
        reads = {**job.data_source(), "corpus": [], "annotate": [ANNOTATIONS], "features": [EXTRACTOR]}
        outside = partial(_checked_count, job, count)
        graph[features] = photos_stage(job, job.recipe.features, partial(_files, drawn), {drawn: []})
        graph[drawn] = Stage(PICTURES, 1, partial(_draw, job, count), reads=reads, outside=outside)
    return graph


def _checked_count(job: Job, count: int, _: Folders) -> dict[str, str]:
    if not (job.recipe.features.detector_entry.gives_vision_tokens and job.recipe.annotate.is_english):
        raise UserError("drawn_pictures is for a pretrained captioner that writes English. Set it to 0.")
    return {"the number of pictures": str(count)}


def _files(label: str, inputs: Folders) -> dict[str, Path]:
    return {path.stem: path for path in sorted(inputs[label].glob("*.png"))}


def _draw(job: Job, count: int, build: Build) -> Outcome:
    from capsteer.extract.decode import open_photo
    from capsteer.train.data.pictures import draw_pictures

    paths = photos.photo_paths(job, build.inputs)
    usable = set(read_table(build.inputs["features"] / INDEX)["image_id"].to_pylist())
    rows = of_split(read_table(build.inputs["annotate"] / ANNOTATIONS), "train").to_pylist()
    rows = [row for row in rows if row["image_id"] in usable]

    def opened(row: dict[str, Any]) -> tuple[Any, str]:
        return open_photo(paths[row["image_id"]]), join_words(row["tokens"])

    phrases = [row for row in rows if FINITE_TAGS.isdisjoint(row["pos"])] or rows
    captions = []
    for number, (picture, texts) in enumerate(
        draw_pictures(count, [partial(opened, row) for row in phrases])
    ):
        name = f"drawn picture {number:05}"
        picture.save(build.out / f"{name}.png")
        captions += [(name, text) for text in texts]
    write_table(
        build.out / CAPTIONS, dict(zip(("image_id", "text"), zip(*captions, strict=True), strict=True))
    )
    return Outcome({PICTURES: count})
