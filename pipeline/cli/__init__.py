"""The `capsteer` command."""

import errno
import io
import signal
import sys

import typer

from capsteer.common.console import say
from capsteer.common.errors import UserError
from capsteer.common.interrupts import raise_interrupt, signal_handler
from capsteer.pipeline.cli.annotations import chunks, diff, levels
from capsteer.pipeline.cli.captions import caption
from capsteer.pipeline.cli.data import download
from capsteer.pipeline.cli.features import export_features, show_regions
from capsteer.pipeline.cli.init_recipe import init
from capsteer.pipeline.cli.installation import doctor
from capsteer.pipeline.cli.scores import recipes, score
from capsteer.pipeline.cli.stages import STAGE_HELP, path, stage_command, status
from capsteer.pipeline.cli.upkeep import gc, verify

app = typer.Typer(
    help="From photos and captions to captioners that can be steered. A stage builds whatever it lacks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name, summary in STAGE_HELP.items():
    app.command(name, help=summary)(stage_command(name))
for command in (
    init,
    path,
    status,
    verify,
    gc,
    download,
    caption,
    score,
    levels,
    chunks,
    diff,
    show_regions,
    export_features,
    recipes,
    doctor,
):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a narrow locale must not lose the result
    try:
        with signal_handler([signal.SIGTERM], raise_interrupt):
            app(arguments, prog_name="capsteer")
    except UserError as error:
        say(f"error: {error}")
        sys.exit(2)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        remedy = "Check the path and its permissions."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            remedy = "Free some space (`capsteer gc` lists old results); the same command then continues."
        say(f"error: {place}{error.strerror or error}. {remedy}")
        sys.exit(2)
