"""The commands that show and export regions."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from capsteer.common.console import aligned
from capsteer.extract.boxes import GivenBoxes, parse_box
from capsteer.pipeline import building
from capsteer.pipeline.cache.runner import folders_of
from capsteer.pipeline.cli.options import AsJson, Data, Device, Overrides, RecipeOption, Work
from capsteer.pipeline.cli.output import print_json
from capsteer.pipeline.job import DEFAULT_WORK, make_job
from capsteer.pipeline.recipes.loader import DEFAULT_RECIPE, load_recipe
from capsteer.pipeline.stages.photos import peer_imgids, photo_paths


def export_features(
    out: Annotated[Path, Argument(metavar="OUT", help="Name a new file or folder.")],
    file_format: Annotated[
        str, Option("--format", metavar="FORMAT", help="Write tsv6, tsv10, folders or hdf5.")
    ],
    recipe: RecipeOption = DEFAULT_RECIPE,
    data: Data = None,
    work: Work = DEFAULT_WORK,
    overrides: Overrides = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Write the features in another project's format, extracting them first if need be."""
    from capsteer.extract.exchange import exporting
    from capsteer.extract.store.index import FeatureStore

    job = make_job(recipe, data, work, overrides, device)
    exporting.check_export(file_format, out)
    folders = folders_of(building.build(job, ["features"]))
    store = FeatureStore(folders["features"])
    exporting.export_features(store, photo_paths(job, folders), file_format, out, peer_imgids(job, folders))
    if as_json:
        print_json({"path": str(out), "format": file_format})
    else:
        print(out)


def show_regions(
    image: Annotated[Path, Argument(metavar="IMAGE", help="Name a photo.")],
    out: Annotated[Path, Option("--out", "-o", metavar="FILE", help="Write the drawing to this file.")],
    box: Annotated[
        list[str] | None, Option(metavar="X1,Y1,X2,Y2", help="Label this box instead of finding regions.")
    ] = None,
    top: Annotated[int | None, Option(metavar="N", min=1, help="Show only the N surest regions.")] = None,
    recipe: RecipeOption = DEFAULT_RECIPE,
    overrides: Overrides = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Draw the regions that a recipe's detector finds in a photo, and list them."""
    from capsteer.extract import draw
    from capsteer.extract.detectors import registry
    from capsteer.extract.photos import open_photo

    settings = load_recipe(recipe, overrides or ()).features
    draw.check_drawing_path(out, image)
    photo = open_photo(image)
    given = GivenBoxes([parse_box(text.split(","), f"--box {text}") for text in box or ()])
    boxes = given.on_photo(photo.size, image) if box else None

    detector = registry.load_detector(settings, device)
    regions = registry.detect_one(detector, photo, boxes)
    labels = draw.region_labels(regions, detector.names)
    rows = (-regions.objects.scores).argsort(kind="stable")[:top]
    draw.save_drawing(draw.draw_boxes(photo, regions.boxes[rows], [labels[row] for row in rows]), out)
    found = [(labels[row], regions.boxes[row].tolist(), float(regions.objects.scores[row])) for row in rows]
    if as_json:
        print_json([{"text": label, "boxes": [corners], "score": score} for label, corners, score in found])
        return
    table = [["box", "score", "label"]]
    for label, corners, score in found:
        table.append([",".join(f"{value:.0f}" for value in corners), f"{score:.2f}", label])
    print(aligned(table))
