"""The options that several commands share, and the layout of `--help`.

Typer groups commands and options only in its boxed output, which is hard to search or to paste.
"""

import inspect
from collections.abc import Callable, Collection, Iterable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand, TyperGroup

from capsteer.common.console import say
from capsteer.common.errors import UserError, suggest
from capsteer.common.files import check_local, expand_home
from capsteer.common.pools import Cluster
from capsteer.evaluate.metrics.registry import setting_names
from capsteer.evaluate.settings import EvaluateSettings
from capsteer.pipeline.job import DEFAULT_WORK, JobOptions
from capsteer.pipeline.recipes.loader import DEFAULT_RECIPE

RECIPE, HARDWARE = "Recipe and folders", "Hardware"
RECIPE_OPTIONS = ("recipe", "data", "work", "overrides")
ALL_OPTIONS = (*RECIPE_OPTIONS, "device", "strict", "workers", "scheduler", "devices")

Command = Callable[..., None]

# The key, in a context's `meta`, of the parameters' names, once for each time that one was given.
OPTION_ORDER = "option order"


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
    _grouped(
        HARDWARE, "--workers", "N", "Extract, annotate or caption in N local Dask workers.", min=0, max=256
    ),
]
Scheduler = Annotated[
    str, _grouped(HARDWARE, "--scheduler", "ADDRESS", "Extract, annotate or caption on this Dask cluster.")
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


def _job_options(
    recipe: RecipeOption = DEFAULT_RECIPE,
    data: Data = None,
    work: Work = DEFAULT_WORK,
    overrides: Overrides = None,
    device: Device = "auto",
    strict: Strict = False,
    workers: Workers = 0,
    scheduler: Scheduler = "",
    devices: Devices = 1,
) -> JobOptions:
    cluster = Cluster(workers, scheduler)
    return JobOptions(recipe, data, work, overrides or (), device, strict, cluster, devices)


# Of the commands that score files of results.
References = Annotated[
    Path | None, Option(metavar="FILE", help="Score files of results against this caption file.")
]
MetricNames = Annotated[
    str,
    Option(
        "--metrics",
        metavar="NAMES",
        help=f"Compute some of {','.join(setting_names())}, not all that can run.",
    ),
]
PhotoFolder = Annotated[
    Path | None,
    Option("--photos", metavar="DIR", help="Find the photos here, for the metrics that look at them."),
]
BoxFiles = Annotated[
    list[Path] | None, Option("--boxes", metavar="FILE", help="Give CHAIR this COCO instances file.")
]
SynonymFile = Annotated[
    Path | None,
    Option("--synonyms", metavar="FILE", help="Give CHAIR this table of synonyms, not its authors'."),
]


def scoring_settings(
    metrics: str, photos: Path | None, boxes: list[Path] | None, synonyms: Path | None, **others: object
) -> EvaluateSettings:
    """The settings of these options. They are checked here, so that a message names the option."""
    names = [name.strip().lower() for name in metrics.split(",") if name.strip()]
    for name in names:
        if name not in setting_names():
            raise UserError(f"--metrics: there is no metric '{name}'. {suggest(name, setting_names())}")
    if "chair" in names and not boxes:
        raise UserError(
            "CHAIR needs to know the photos' objects. Name a COCO instances file with --boxes FILE."
        )
    for path in filter(None, [*(boxes or ()), synonyms]):
        if not path.is_file():
            raise UserError(f"{path} is not a file. Check --boxes and --synonyms.")
    files = {"boxes": list(map(str, boxes or ())), "synonyms": str(synonyms or "")}
    return EvaluateSettings.model_validate({"metrics": names, "with_photos": bool(photos), **files, **others})


def takes(*names: str) -> Callable[[Command], Command]:
    """Give a command these parameters of `_job_options`. It gets them as one, its first argument.

    Typer reads a command's options from its signature, so they are added there.
    """
    shared = [inspect.signature(_job_options).parameters[name] for name in names]

    def decorate(function: Command) -> Command:
        @wraps(function)
        def command(**arguments: Any) -> None:
            options = _job_options(**{name: arguments.pop(name) for name in names})
            function(options, **arguments)

        _, *own = inspect.signature(function).parameters.values()
        command.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        return command

    return decorate


def existing_work(work: Path) -> Path:
    """The folder of --work, for a command that needs no recipe and so builds nothing in it."""
    work = expand_home(work)
    if not work.is_dir():
        raise UserError(f"There is no work folder {work}. Name one with --work DIR.")
    return work


class GroupedCommands(TyperGroup):
    """The program, whose help lists the commands by group, in the order in which they were added."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        commands: dict[str, Any] = dict(self.commands)
        width = max(map(len, commands))
        rows = [
            (command.rich_help_panel, (name.ljust(width), command.help.partition("\n\n")[0]))
            for name, command in commands.items()
        ]
        _write_sections(formatter, rows)


class GroupedOptions(TyperCommand):
    """A command whose help lists its own options first, and then the shared ones by group."""

    # The parameters that do not apply to it. They stay accepted, because scripts and Make pass the same
    # options to every command.
    unused: Collection[str] = ()

    def format_options(self, ctx: Any, formatter: Any) -> None:
        rows = []
        for parameter in self.get_params(ctx):
            if parameter.name not in self.unused and (record := parameter.get_help_record(ctx)):
                default = "Arguments" if parameter.param_type_name == "argument" else "Options"
                rows.append((getattr(parameter, "rich_help_panel", None) or default, record))
        rows.sort(key=lambda row: row[0] not in ("Arguments", "Options"))
        _write_sections(formatter, rows)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Note the order of the options, and refuse a second --model where the parser would keep the last."""
        order = self.make_parser(ctx).parse_args(list(args))[2]
        ctx.meta[OPTION_ORDER] = [parameter.name for parameter in order]
        if sum("--model" in parameter.opts and not parameter.multiple for parameter in order) > 1:
            raise UserError(f"`capsteer {self.name}` takes one --model. Run it once for each.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        for parameter in self.params:
            if parameter.type.name == "path":
                given = ctx.params[parameter.name]
                for path in given if isinstance(given, list | tuple) else [given or ""]:
                    check_local(path, parameter.opts[0])
            if parameter.name in self.unused and ctx.get_parameter_source(parameter.name).name != "DEFAULT":
                say(f"note: {parameter.opts[0]} does not apply to `capsteer {self.name}`, and is ignored.")
        if "recipe" in ctx.params and ctx.get_parameter_source("recipe").name == "DEFAULT":
            ctx.params["recipe"] = DEFAULT_RECIPE  # the parser has made a plain string of it
        return super().invoke(ctx)


def command_without(unused: Collection[str]) -> type[GroupedOptions]:
    """The class of a command to which these parameters do not apply."""
    return type("Command", (GroupedOptions,), {"unused": unused})


def _write_sections(formatter: Any, rows: Iterable[tuple[str, tuple[str, str]]]) -> None:
    """Write each (term, description) under its heading."""
    sections: dict[str, list[tuple[str, str]]] = {}
    for heading, definition in rows:
        sections.setdefault(heading, []).append(definition)
    for heading, definitions in sections.items():
        with formatter.section(heading):
            formatter.write_dl(definitions)
