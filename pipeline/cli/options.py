"""The command-line options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

RecipeOption = Annotated[str, Option("--recipe", metavar="NAME|FILE", help="See `capsteer recipes`.")]
Data = Annotated[Path | None, Option("--data", metavar="DIR", help="The folder of photos and captions.")]
Work = Annotated[Path, Option("--work", metavar="DIR", help="Where results are kept.")]
Overrides = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one setting.")]
Models = Annotated[
    list[str] | None,
    Option(
        "--model", metavar="STAGE", help="For predict, evaluate and report: a training stage. May repeat."
    ),
]
Device = Annotated[str, Option("--device", help="auto, cpu, cuda or cuda:N.")]
Workers = Annotated[
    int, Option("--workers", min=0, max=256, help="Extract and annotate in so many local Dask workers.")
]
Scheduler = Annotated[
    str, Option("--scheduler", metavar="ADDRESS", help="Extract and annotate on this Dask cluster.")
]
Devices = Annotated[
    int, Option("--devices", min=1, max=64, help="Train in so many processes, each with its own GPU if any.")
]
Force = Annotated[bool, Option("--force", help="Run this stage again even if it is cached.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would run, and change nothing.")]
Strict = Annotated[
    bool, Option("--strict", help="Always meet the length level, and the others whenever a beam does.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
