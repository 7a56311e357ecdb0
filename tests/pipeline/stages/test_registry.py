import subprocess
from pathlib import Path

from capsteer.pipeline.job import JobOptions
from capsteer.pipeline.stages.registry import DECLARATIONS, stage_graph


def test_each_declaration_makes_stages_of_its_own_name(tmp_path):
    """`gc` and `verify` look in the folders of the declared names alone."""
    job = JobOptions("sample", None, tmp_path, ["train-xe.drawn_pictures=1"]).job
    graph = stage_graph(job)
    for declaration in DECLARATIONS:
        *_, own = declaration.nodes(job, graph).values()
        assert own.name == declaration.name
    assert {stage.name for stage in graph.values()} == {declaration.name for declaration in DECLARATIONS}


def test_each_stage_with_a_command_is_a_make_target():
    listed = subprocess.check_output(["make", "-s", "help"], cwd=Path(__file__).parents[3], text=True)
    assert {each.name for each in DECLARATIONS if each.summary} <= set(listed.split())
