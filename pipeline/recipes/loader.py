"""Loading a recipe: a TOML file, the recipes that it extends, and the command line's overrides."""

import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import ValidationError

from capsteer.annotate.settings import CorpusSettings
from capsteer.common import user_code
from capsteer.common.errors import UserError, suggest
from capsteer.common.files import check_local, expand_home, real_path
from capsteer.common.text import decode
from capsteer.extract.settings import FeatureSettings
from capsteer.pipeline.recipes.schema import SETTING_TYPES, Recipe, by_key, section_name
from capsteer.train.folders import STARTER_IF_IT_FITS, STARTERS
from capsteer.train.settings import ModelStage

BUILT_IN = Path(__file__).parent
MOST_BYTES = 10**6
MOST_LEVELS = 20  # of lists and tables inside each other, and of recipes that extend each other
# The parser's time and memory grow with the square of a key's parts, so such a key is refused before it.
_LONG_KEY = re.compile(rf"""(?:\.[ \t]*(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*){{{MOST_LEVELS}}}""")
CLASS_SETTINGS = ("annotate.extra_signals", "model.architecture", "pointer.architecture")
PROGRAM_SETTINGS = ("evaluate.spice_java", "evaluate.corenlp")
PATH_SETTING = re.compile(
    r"corpus\.(captions|photo_folders|\w+_lists?|splits|exclude|\w*corrections)"
    r"|features\.source|.+\.(boxes|start|models?)"
)
# The values of `start` that stay as they are.
NOT_FOLDERS = (*get_args(ModelStage), *STARTERS, STARTER_IF_IT_FITS)
# An item of a list on the command line. A comma inside brackets, as a JMESPath expression may have, stays.
_ITEM = re.compile(r"(?:\[[^\]]*\]|\([^)]*\)|[^,])+")

# A value, and the file or option that gave it, by "section.key".
SourcedValues = dict[str, tuple[Any, str]]


class _DefaultName(str):
    """The default recipe's name, as an object that can be told from the same name when a user gives it."""


DEFAULT_RECIPE: str = _DefaultName("sample")


def built_in_recipes() -> list[str]:
    """The names of the recipes that come with capsteer."""
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def load_recipe(name: str = DEFAULT_RECIPE, overrides: Sequence[str] = ()) -> Recipe:
    """The built-in recipe or the file that `name` gives, changed by "section.key=value" overrides."""
    return make_recipe(recipe_values(name), overrides, f"Recipe {name}")


def recipe_values(name: str) -> SourcedValues:
    """What a built-in recipe or a file sets, with those that it extends."""
    return _read(_locate(name, Path(), "--recipe"), [])


def stored_values(sections: Mapping[str, Any], source: str) -> SourcedValues:
    """The values of a resolved recipe, which `source` has stored.

    It may be a stranger's, so it chooses no program. Its classes run only once they are trusted.
    """
    values = by_key(sections) | {"description": sections.get("description", "")}
    return {key: (value, source) for key, value in values.items() if key not in PROGRAM_SETTINGS}


def recipe_identity(name: str) -> str:
    """The same text for every way to name a recipe: its built-in name, or its file's absolute path."""
    return str(name) if name in built_in_recipes() else str(real_path(expand_home(name)))


def make_recipe(
    values: SourcedValues,
    overrides: Sequence[str],
    origin: str,
    find_model: Callable[[str], Path | None] = lambda _: None,
) -> Recipe:
    """The recipe of these values and overrides. `origin` names it in a message.

    `find_model` gives the folder of a model that a stage's `start` names in another way than by its path.
    """
    values = dict(values)
    for override in overrides:
        written, equals, text = override.partition("=")
        if not equals:
            raise UserError(f"--set {override}: no value. Write key=value, such as train-xe.epochs=5.")
        key = known_key(written.strip(), f"--set {override}")
        values[key] = (
            _pin_classes(key, _parse_value(text.strip(), SETTING_TYPES[key]), Path()),
            f"--set {override}",
        )

    sections: dict[str, Any] = {}
    for key, (value, source) in values.items():
        if PATH_SETTING.fullmatch(key):
            for path in value if isinstance(value, list) else [value]:
                check_local(path, f"{source}, {key}")
        section, _, setting = key.partition(".")
        if setting == "start" and value and isinstance(value, str) and value not in NOT_FOLDERS:
            value = str(find_model(value) or value)
        if setting:
            sections.setdefault(section, {})[setting] = value
        else:
            sections[section] = value
    try:
        return Recipe(**sections)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"][:2]))
        message = problem["msg"].removeprefix("Value error, ")
        if not message.endswith((".", "?")):
            message += "."
        if key in values:
            raise UserError(f"{values[key][1]}: {key} cannot be {values[key][0]!r}. {message}") from None
        place = f"{origin}, [{key}]" if key else origin
        raise UserError(f"{place}: {message}") from None


def override_features(settings: FeatureSettings, overrides: Sequence[str]) -> FeatureSettings:
    """A model's detector settings, changed by "features.key=value" overrides."""
    _check_section(overrides, "features", "a model folder")
    kept = settings.model_dump(exclude={"source"})
    values = {f"features.{key}": (value, "model.json") for key, value in kept.items()}
    return make_recipe(values, overrides, "--set").features


def override_corpus(overrides: Sequence[str]) -> CorpusSettings:
    """The default corpus settings, changed by "corpus.key=value" overrides."""
    _check_section(overrides, "corpus", "this command")
    return make_recipe({}, overrides, "--set").corpus


def as_override(key: str, value: object) -> str:
    """A setting as --set takes it."""
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return f"{key}={text.lower() if isinstance(value, bool) else text}"


def split_items(text: str) -> list[str]:
    """The items of a list on the command line."""
    return [item.strip() for item in _ITEM.findall(text) if item.strip()]


def known_key(written: str, source: str) -> str:
    """A setting's "section.key" in its standard spelling. `source` is where it was written."""
    section, dot, setting = written.partition(".")
    key = section_name(section) + dot + setting.replace("-", "_")
    if key not in SETTING_TYPES:
        # The right name under the wrong section, or under none, is the likeliest slip.
        namesakes = [f"'{known}'" for known in SETTING_TYPES if known.endswith("." + (setting or section))]
        advice = f"Did you mean {' or '.join(namesakes)}?" if namesakes else suggest(key, SETTING_TYPES)
        raise UserError(f"{source}: unknown setting '{written}'. {advice}")
    return key


def _check_section(overrides: Sequence[str], section: str, taker: str) -> None:
    for override in overrides:
        if not override.strip().startswith(f"{section}."):
            raise UserError(f"--set {override}: {taker} takes only {section}.* settings. Leave it out.")


def _locate(name: str, folder: Path, asked_by: str) -> Path:
    if name in built_in_recipes():
        return BUILT_IN / f"{name}.toml"
    path = folder / expand_home(name)
    if not path.is_file():
        raise UserError(f"{asked_by}: '{name}' is no recipe and no file. {suggest(name, built_in_recipes())}")
    return path


def _read(path: Path, extended_by: list[Path]) -> SourcedValues:
    """A file's values over those of the recipe that it extends. `extended_by` is the chain that led here."""
    if real_path(path) in extended_by:
        raise UserError(f"{path} extends itself, directly or through another recipe. Change its 'extends'.")
    if len(extended_by) > MOST_LEVELS:
        raise UserError(f"{extended_by[0]} extends over {MOST_LEVELS} recipes, the limit. Join some of them.")
    if not (document := _document(path)):
        raise UserError(f'{path} is empty. Restore it, or start it with extends = "pretrained".')
    values: SourcedValues = {}
    if "extends" in document:
        parent = _locate(str(document.pop("extends")), path.parent, f"{path}, extends")
        values = _read(parent, [*extended_by, real_path(path)])
    values["description"] = document.pop("description", ""), str(path)
    for section, settings in document.items():
        if not isinstance(settings, dict):
            choices = ["extends", "description", *SETTING_TYPES]
            raise UserError(f"{path}: unknown setting '{section}'. {suggest(section, choices)}")
        for setting, value in settings.items():
            key = known_key(f"{section}.{setting}", str(path))
            if isinstance(value, bool) and SETTING_TYPES[key] is not bool:  # pydantic would read it as 0 or 1
                raise UserError(f"{path}: {key} cannot be {value}. It is not a switch; give it a value.")
            if _is_list(SETTING_TYPES[key]) and _is_one_item(value, SETTING_TYPES[key]):
                value = [value]
            values[key] = _pin_classes(key, value, path.parent), str(path)
    return values


def _document(path: Path) -> dict[str, Any]:
    """A TOML file's content, if it is within the limits."""
    if path.stat().st_size > MOST_BYTES:
        raise UserError(f"{path} has over 1 MB, the limit for a recipe. Check that it is one.")
    text = decode(path.read_bytes(), str(path))
    try:
        if not _LONG_KEY.search(text) and _depth(document := tomllib.loads(text)) <= MOST_LEVELS:
            return document
    except RecursionError:
        pass
    except ValueError as error:
        raise UserError(f"{path} is not valid TOML: {error}. Correct it there.") from None
    raise UserError(
        f"{path} is nested over {MOST_LEVELS} levels deep, the limit. Check its brackets and keys."
    )


def _depth(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def _pin_classes(key: str, value: Any, folder: Path) -> Any:
    """The value, with each file.py:Class pinned by its content. The file is looked for from `folder`."""
    if key in CLASS_SETTINGS and isinstance(value, list):
        return [_pin_classes(key, item, folder) for item in value]
    return user_code.pin(value, folder) if key in CLASS_SETTINGS and isinstance(value, str) else value


def _parse_value(text: str, annotation: Any) -> Any:
    """Text or a list of texts, which validation converts. Quotes and brackets are optional."""
    if _is_list(annotation) and text.strip("'\"") not in _keywords_of(annotation):
        inner = text[1:].removesuffix("]") if text.startswith("[") else text
        return [_parse_value(item, str) for item in split_items(inner)]
    quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" and text[0] not in text[1:-1]
    return text[1:-1] if quoted else text


def _is_list(annotation: Any) -> bool:
    return any(get_origin(each) is list for each in (annotation, *get_args(annotation)))


def _keywords_of(annotation: Any) -> list[str]:
    """The words that a setting takes in place of a list, such as "auto"."""
    if get_origin(annotation) is list:
        return []
    return [word for each in get_args(annotation) if get_origin(each) is Literal for word in get_args(each)]


def _is_one_item(value: Any, annotation: Any) -> bool:
    """Whether a recipe gives a list's only item without its brackets."""
    return isinstance(value, str | int) and value not in _keywords_of(annotation)
