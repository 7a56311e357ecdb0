"""The `capsteer` command."""

import atexit
import errno
import io
import sys
from collections.abc import Callable
from gc import freeze
from importlib import metadata
from typing import Annotated, Any

import typer

from capsteer.common.console import say
from capsteer.common.errors import UserError, plain_failures
from capsteer.common.interrupts import interruptible
from capsteer.pipeline.cli.annotations import chunks, diff, export_annotations, levels
from capsteer.pipeline.cli.captions import caption, serve
from capsteer.pipeline.cli.features import export_features, show_regions
from capsteer.pipeline.cli.installation import doctor
from capsteer.pipeline.cli.options import GroupedCommands, command_without
from capsteer.pipeline.cli.runs import compare, export_model, runs, sweep, trust
from capsteer.pipeline.cli.scores import score
from capsteer.pipeline.cli.stages import DEMO, gc, path, stage_command, status, verify
from capsteer.pipeline.cli.start import download, init, recipes
from capsteer.pipeline.stages.registry import AUDITING, DATA, DECLARATIONS, EVALUATE, PREDICTING, TRAIN

# The headings of `capsteer --help` in order, each with its commands that are not stages.
GROUPS: dict[str, list[Any]] = {
    DEMO.group: [init, recipes, download, doctor],
    DATA: [],
    TRAIN: [],
    EVALUATE: [runs, compare, sweep, score],
    "Use a model or its features": [caption, serve, show_regions],
    "Hand results on": [export_annotations, export_features, export_model, trust],
    "Inspect labels": [levels, chunks, diff],
    "Look after the work folder": [status, path, verify, gc],
}
UNUSED_OPTIONS: dict[Callable[..., None], list[str]] = {
    download: ["work"],
    path: ["device"],
    runs: ["recipe", "data", "overrides"],
    verify: ["recipe", "data", "overrides"],
}

app = typer.Typer(
    cls=GroupedCommands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"capsteer {metadata.version('capsteer')}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Turn photos and captions into captioners that can be steered by length, tense and regions.

    A stage's command first builds whatever the stage needs, and reuses every result that is cached.
    """


def _add_commands() -> None:
    for group, functions in GROUPS.items():
        for stage in (DEMO, *DECLARATIONS):
            if stage.group == group:
                cls = command_without({*PREDICTING, *AUDITING} - set(stage.uses))
                add = app.command(stage.name, cls=cls, help=stage.summary, rich_help_panel=group)
                add(stage_command(stage.name))
        for function in functions:
            cls = command_without(UNUSED_OPTIONS.get(function, ()))
            app.command(cls=cls, rich_help_panel=group)(function)


_add_commands()


def main(arguments: list[str] | None = None) -> None:
    """Run the command line. A user's mistake or a failing disk ends it with one message and status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a narrow locale must not lose the result
    atexit.register(freeze)  # a last collection among PyTorch's objects would take over a second
    try:
        with interruptible(), plain_failures():
            app(arguments, prog_name="capsteer")
    except UserError as error:
        say(f"error: {error}")
        sys.exit(2)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        remedy = "Check the path and its permissions."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            remedy = "Free some space (`capsteer gc` lists old results); the same command then continues."
        if error.errno == errno.ELOOP:
            remedy = "A link there leads in a circle. Delete or mend it."
        if error.errno == errno.ENOMEM:
            remedy = "Close other programs; finished work is kept."
        say(f"error: {place}{error.strerror or error}. {remedy}")
        sys.exit(2)
