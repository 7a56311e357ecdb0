"""The command-line options that several commands share, each under its heading in `--help`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from capsteer.common.errors import UserError
from capsteer.common.io.files import expand_home

RECIPE, HARDWARE = "Recipe and folders", "Hardware"


def _grouped(heading: str, flag: str, metavar: str, sentence: str, **limits: Any) -> Any:
    return Option(flag, metavar=metavar, help=sentence, rich_help_panel=heading, **limits)


RecipeOption = Annotated[
    str, _grouped(RECIPE, "--recipe", "NAME|FILE", "Use this built-in recipe, TOML file or run's recipe.")
]
Data = Annotated[Path | None, _grouped(RECIPE, "--data", "DIR", "Read photos and captions from this folder.")]
Work = Annotated[Path, _grouped(RECIPE, "--work", "DIR", "Keep results in this folder.")]
Overrides = Annotated[
    list[str] | None,
    _grouped(RECIPE, "--set", "KEY=VALUE", "Change one setting of the recipe. It may be repeated."),
]

Device = Annotated[str, _grouped(HARDWARE, "--device", "DEVICE", "Compute on auto, cpu, cuda or cuda:N.")]
Workers = Annotated[
    int,
    _grouped(HARDWARE, "--workers", "N", "Extract and annotate in N local Dask workers.", min=0, max=256),
]
Scheduler = Annotated[
    str, _grouped(HARDWARE, "--scheduler", "ADDRESS", "Extract and annotate on this Dask cluster.")
]
Devices = Annotated[
    int,
    _grouped(
        HARDWARE, "--devices", "N", "Train in N processes, each with its own GPU if any.", min=1, max=64
    ),
]

Models = Annotated[
    list[str] | None,
    Option(
        "--model",
        metavar="MODEL",
        help="Use this training stage, named run or model folder, not the recipe's. It may be repeated.",
    ),
]
Name = Annotated[
    str, Option("--name", metavar="NAME", help="Pin the result under this name, which gc keeps.")
]
Force = Annotated[bool, Option("--force", help="Run this stage again even if it is cached.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would be done, and change nothing.")]
Strict = Annotated[
    bool, Option("--strict", help="Always meet the length level, and the others whenever a beam does.")
]
AnyOrder = Annotated[
    bool, Option("--any-order", help="Take the regions as a set, and put them in their likeliest order.")
]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]


def existing_work(work: Path) -> Path:
    """The folder of --work, for a command that needs no recipe and so builds nothing in it."""
    work = expand_home(work)
    if not work.is_dir():
        raise UserError(f"There is no work folder {work}. Name one with --work DIR.")
    return work
