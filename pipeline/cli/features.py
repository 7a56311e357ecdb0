"""Commands that show and export regions."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from capsteer.common.console import aligned
from capsteer.extract.boxes import GivenBoxes, parse_box
from capsteer.pipeline import building
from capsteer.pipeline.cli.options import Data, Device, Overrides, RecipeOption, Work
from capsteer.pipeline.job import DEFAULT_WORK, make_job
from capsteer.pipeline.recipes.loader import DEFAULT_RECIPE, load_recipe
from capsteer.pipeline.stages.features import photo_paths


def export_features(
    out: Annotated[Path, Argument(metavar="OUT", help="A new file or folder.")],
    file_format: Annotated[str, Option("--format", help="tsv6, tsv10, folders or hdf5.")],
    recipe: RecipeOption = DEFAULT_RECIPE,
    data: Data = None,
    work: Work = DEFAULT_WORK,
    overrides: Overrides = None,
    device: Device = "auto",
) -> None:
    """Write the features in another project's format, extracting them first if need be."""
    from capsteer.extract.exchange import exporting
    from capsteer.extract.store.index import FeatureStore

    job = make_job(recipe, data, work, overrides, device)
    exporting.check_export(file_format, out)
    folders = {label: step.folder for label, step in building.build(job, ["features"]).items() if step.folder}
    exporting.export_features(FeatureStore(folders["features"]), photo_paths(job, folders), file_format, out)
    print(out)


def show_regions(
    image: Annotated[Path, Argument(metavar="IMAGE")],
    out: Annotated[Path, Option("--out", "-o", metavar="FILE", help="The drawing to write.")],
    box: Annotated[
        list[str] | None, Option(metavar="X1,Y1,X2,Y2", help="Label this box instead of finding regions.")
    ] = None,
    top: Annotated[int | None, Option(min=1, help="Show only this many of the surest regions.")] = None,
    recipe: RecipeOption = DEFAULT_RECIPE,
    overrides: Overrides = None,
    device: Device = "auto",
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
    table = [
        [
            ",".join(f"{value:.0f}" for value in regions.boxes[row]),
            f"{regions.objects.scores[row]:.2f}",
            labels[row],
        ]
        for row in rows
    ]
    print(aligned([["box", "score", "label"], *table]))
