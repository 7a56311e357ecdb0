"""Every stage's declaration, and the graph that they make for a job."""

from capsteer.pipeline.cache.stage import Stage
from capsteer.pipeline.job import Job
from capsteer.pipeline.stages.features import BOX_FEATURES, box_features_stage, features_stage
from capsteer.pipeline.stages.models import MODEL_STAGES, PER_MODEL_STAGES, ModelStages
from capsteer.pipeline.stages.report import ablation_rows, report_rows, report_stages
from capsteer.pipeline.stages.text import annotate_stage, corpus_stage, count_stage, scenes_stage, tag_stage

STAGE_NAMES = (
    *("scenes", "corpus", "features", "tag", "count", "annotate"),
    *(*MODEL_STAGES, *PER_MODEL_STAGES, "report", "ablation"),
)


def stage_graph(job: Job) -> dict[str, Stage]:
    """The job's stages, by label."""
    shared = [scenes_stage(job)] if job.recipe.scenes else []
    shared += [make(job) for make in (corpus_stage, tag_stage, count_stage, annotate_stage, features_stage)]
    graph = {stage.name: stage for stage in shared} | {BOX_FEATURES: box_features_stage(job)}
    for model in MODEL_STAGES:
        graph |= ModelStages(job, job.recipe).of(model)
    for name, rows in (("report", report_rows), ("ablation", ablation_rows)):
        graph |= report_stages(job, name, rows(job.recipe), graph)
    return graph
