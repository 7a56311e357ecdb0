import re
import tomllib
from pathlib import Path

import pytest
import typer

from capsteer.pipeline.cli import app

COMMANDS = typer.main.get_command(app).commands
SHARED = {"--recipe", "--data", "--work", "--set", "--force", "--dry-run", "--name", "--json", "--help"}


def test_version(cli):
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    assert cli("--version").out == f"capsteer {project['version']}\n"


def test_commands_are_listed_in_groups_with_whole_sentences(cli):
    text = cli("--help").out
    assert re.search(r"\nTrain:\n  train-xe .*\n  train-pointer .*\n\nEvaluate:\n  predict ", text, re.S)
    for name, command in COMMANDS.items():
        sentence = command.help.partition("\n")[0]
        assert sentence.endswith(".")
        assert f"{name}{sentence}".replace(" ", "") in "".join(text.split())


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_json_and_explains_each_parameter(name):
    assert any("--json" in parameter.opts for parameter in COMMANDS[name].params)
    for parameter in COMMANDS[name].params:
        assert re.fullmatch(r"[A-Z].*\.", parameter.help or ""), parameter.name


@pytest.mark.parametrize(
    ("name", "offered"),
    [
        ("corpus", SHARED),
        ("annotate", SHARED | {"--workers", "--scheduler"}),
        ("features", SHARED | {"--workers", "--scheduler", "--device"}),
        ("train-sat", SHARED | {"--workers", "--scheduler", "--device", "--devices"}),
        (
            "evaluate",
            SHARED
            | {"--workers", "--scheduler", "--device", "--devices", "--strict", "--any-order", "--model"},
        ),
        ("verify", {"--work", "--json", "--help"}),
    ],
)
def test_a_command_offers_only_the_options_that_apply(cli, name, offered):
    assert set(re.findall(r"^  (--[\w-]+)", cli(name, "--help").out, re.M)) == offered


def test_an_option_that_does_not_apply_is_accepted_with_a_note(cli, project):
    plain = cli("corpus", *project.options)
    with_devices = cli("corpus", *project.options, "--devices", 2)
    assert with_devices.out == plain.out
    assert "--devices does not apply" in with_devices.err
    assert "does not apply" not in plain.err
