"""Comparing other programs' files of results, with each other or with trained models."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from capsteer.annotate.corpus.photo_lookup import photo_files
from capsteer.annotate.records import CAPTIONS, Caption
from capsteer.common.errors import UserError
from capsteer.common.parquet import read_columns
from capsteer.evaluate.artifacts import RESULTS, is_pointing, read_request
from capsteer.evaluate.results import ScoredSystem, ScoreOptions, score_together
from capsteer.evaluate.settings import EvaluateSettings
from capsteer.pipeline import build
from capsteer.pipeline.job import JobOptions
from capsteer.pipeline.runs.jobs import job_for
from capsteer.pipeline.sight import sight_of_folder
from capsteer.pipeline.stages.models import per_model

STEERED = (
    "It was steered to each photo's first reference, which favours it. With --set predict.open_levels=true, "
    "a pretrained captioner is told nothing."
)


def compare_files(
    options: JobOptions,
    names: Sequence[str],
    references: Path | None,
    settings: EvaluateSettings,
    photos: Path | None,
) -> dict[str, ScoredSystem]:
    """The scores of the named files and models, on the photos that all have.

    Without a file of references, they are the corpus of the first model, or else of the recipe.
    """
    files, steered, corpus = {}, set(), None
    for name in names:
        files[name] = Path(name)
        if not files[name].is_file():
            predict = per_model("predict", name)
            steps = build.build(job_for(options, name), [predict])
            predicted, corpus = steps[predict].folder, corpus or steps["corpus"].folder
            assert predicted
            files[name], request = predicted / RESULTS, read_request(predicted)
            if request["controls"] or is_pointing(request):
                steered.add(name)
    known: list[Caption] = []
    if not references:
        if not (corpus or options.names_recipe or options.data):
            raise UserError("Name the references with --references FILE, or their corpus with --recipe.")
        corpus = corpus or build.build(options.job, ["corpus"])["corpus"].folder
        assert corpus
        references, file_of = corpus / CAPTIONS, photo_files(corpus)
        rows = zip(*read_columns(references, "image_id", "text", "caption_id"), strict=True)
        known = [Caption(image_id, file_of[image_id], text, place) for image_id, text, place in rows]
    reading = ScoreOptions(sight=partial(sight_of_folder, settings, photos, "auto", options.device))
    systems = score_together(files, references, settings, reading, known)
    return {
        name: replace(each, caveats=each.caveats + [STEERED] * (name in steered))
        for name, each in systems.items()
    }
