"""The stage with which the demo ends: the starter's captions of real photos."""

from importlib.resources import files
from pathlib import Path

from capsteer.common.files import read_document, write_document
from capsteer.common.settings import Outcome
from capsteer.pipeline.cache.stage import Build, Graph, Stage
from capsteer.pipeline.job import Job
from capsteer.train.folders import STARTER, model_folder
from capsteer.train.inference.request import CaptionRequest

SHOWCASE = "showcase"
SHOWN = "showcase.json"
# The photos that come with scikit-image, and their credits.
PHOTOS = {
    "chelsea.png": "Stefan van der Walt, CC0",
    "astronaut.png": "NASA, public domain",
    "coffee.png": "Rachel Michetti, CC0",
}
LEVELS = [
    {"length": "1-8", "tense": "none"},
    {"length": "1-8", "tense": "verb"},
    {"length": "10", "tense": "be"},
    {"length": "12+", "tense": "ing"},
]


def bundled_photo(name: str) -> Path:
    """The file of one of the PHOTOS."""
    return Path(str(files("skimage.data") / name))


def nodes(job: Job, _: Graph) -> Graph:
    """The showcase, if the recipe's own photos are generated and so show no real caption."""
    if not job.recipe.scenes:
        return {}
    starter = model_folder(STARTER)

    def run(build: Build) -> Outcome:
        from capsteer.train.inference.captioner import PhotoCaptioner

        captioner = PhotoCaptioner(starter, job.device)
        request = CaptionRequest(candidates=0)  # which spares the demo the checker's download
        shown = []
        for name, credit in PHOTOS.items():
            captions = [
                {
                    **each.asked,
                    "caption": each.caption,
                    "note": " ".join(miss.problem for miss in each.misses),
                }
                for each in captioner.attempt_variations(bundled_photo(name), LEVELS, request)
            ]
            shown.append({"image": name, "credit": credit, "captions": captions})
        write_document(build.out / SHOWN, {"photos": shown})
        return Outcome({"photos": len(shown)})

    stage = Stage(SHOWCASE, 3, run, outside=lambda _: job.model_digests(starter, "the starter's "))
    return {SHOWCASE: stage}


def read_showcase(folder: Path) -> list[dict]:
    """Each photo's name, credit and captions."""
    return read_document(folder / SHOWN)["photos"]
