"""Old import paths and names, which keep working with a deprecation warning.

`moved.toml` is the table of what moved. An import hook applies it, so no other module holds an alias.
"""

import sys
import tomllib
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

PREFIX = "capsteer."
TABLE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
MODULES: dict[str, str] = TABLE["modules"]
NAMES: dict[str, dict[str, str]] = TABLE["names"]
METHODS: dict[str, dict[str, str]] = TABLE["methods"]
# Values that were replaced through an old path. Patching tools undo such a change by deleting the name.
_OVERWRITTEN: dict[tuple[ModuleType, str], list[object]] = {}


def keep_old_paths() -> None:
    """Install the import hook. Every top package calls this, because a program may import any one first."""
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def _warn(old: str, new: str) -> None:
    warnings.warn(f"{PREFIX}{old} has moved to {PREFIX}{new}.", DeprecationWarning, stacklevel=3)


class _ForwardingModule(ModuleType):
    """A module whose former names are read, set and deleted in their new places."""

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return _public_names(self)
        place = _new_place(self, name)
        if not place or not hasattr(*place):
            raise AttributeError(f"module '{self.__name__}' has no attribute '{name}'")
        module, new_name = place
        _warn(f"{_short(self)}.{name}", f"{_short(module)}.{new_name}")
        return getattr(module, new_name)

    def __setattr__(self, name: str, value: object) -> None:
        if place := _new_place(self, name):
            if hasattr(*place):
                _OVERWRITTEN.setdefault(place, []).append(getattr(*place))
            setattr(*place, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        place = _new_place(self, name)
        if not place:
            super().__delattr__(name)
        elif _OVERWRITTEN.get(place):
            setattr(*place, _OVERWRITTEN[place].pop())
        else:
            delattr(*place)


def _short(module: ModuleType) -> str:
    return module.__name__.removeprefix(PREFIX)


def _new_place(module: ModuleType, name: str) -> tuple[ModuleType, str] | None:
    """The module that holds a former name of this one today, and the name that it has there."""
    if name.startswith("__") or name in vars(module):
        return None
    if moved := NAMES.get(_short(module), {}).get(name):
        holder, _, new_name = moved.rpartition(".")
        return import_module(PREFIX + holder), new_name
    is_submodule = hasattr(module, "__path__") and find_spec(f"{module.__name__}.{name}")
    if _short(module) in MODULES and not is_submodule:
        return import_module(PREFIX + MODULES[_short(module)]), name
    return None


def _public_names(module: ModuleType) -> list[str]:
    """What `from module import *` gives: the names that it has, and those that it had."""
    names = [*vars(module), *NAMES.get(_short(module), ())]
    if successor := MODULES.get(_short(module)):
        names += vars(import_module(PREFIX + successor))
    return [name for name in names if not name.startswith("_")]


def _forwarding_method(owner: type, old: str, new: str) -> Callable[..., Any]:
    @wraps(getattr(owner, new))
    def method(self: object, *arguments: Any, **keywords: Any) -> Any:
        place = f"{owner.__module__.removeprefix(PREFIX)}.{owner.__name__}"
        _warn(f"{place}.{old}", f"{place}.{new}")
        return getattr(self, new)(*arguments, **keywords)

    return method


class _GoneLoader(Loader):
    """The loader of a module that no longer has a file."""

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _ForwardingModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        _warn(_short(module), MODULES[_short(module)])


class _ChangedLoader(SourceFileLoader):
    """The loader of a module that has lost names or renamed methods, or has become a package."""

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _ForwardingModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        for method, new in METHODS.get(_short(module), {}).items():
            class_name, _, old = method.partition(".")
            owner = getattr(module, class_name)
            setattr(owner, old, _forwarding_method(owner, old, new))


class _Finder(MetaPathFinder):
    """Finds the modules that the table names, and leaves all others to Python."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        name = fullname.removeprefix(PREFIX)
        if name == fullname or not any(name in table for table in (MODULES, NAMES, METHODS)):
            return None
        spec = PathFinder.find_spec(fullname, path)
        if spec and spec.origin:  # a folder in which only stale bytecode is left has no origin
            spec.loader = _ChangedLoader(fullname, spec.origin)
            return spec
        was_package = any(other.startswith(f"{name}.") for other in MODULES)
        return ModuleSpec(fullname, _GoneLoader(), is_package=was_package)


_FINDER = _Finder()
