"""What a stage is: its settings, what it reads, and the key of its result."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from capsteer.common.errors import suggest
from capsteer.common.files import value_digest
from capsteer.common.settings import Outcome, Settings

Folders = Mapping[str, Path]  # of results, by the label of the stage that wrote each
Node = TypeVar("Node")


@dataclass(frozen=True)
class Build:
    """What a stage gets when it runs: the folders of its inputs, and one to write its result in."""

    inputs: Folders
    out: Path
    forced: bool = False
    earlier: Sequence[Path] = ()  # where a damaged or shorter run of it may lie, the longest run first
    forced_at: float = 0  # when a forced run first started, by the work folder's clock


@dataclass(frozen=True)
class Stage:
    """One node of the graph: a function, with everything that decides its result."""

    name: str
    # Raise it when the same settings and inputs give another result.
    version: int
    run: Callable[[Build], Outcome]
    # By the recipe's section.
    settings: Mapping[str, Settings] = field(default_factory=dict)
    # The settings that decide its result, if not all do.
    keyed: Collection[str] | None = None
    # The files that decide its result, by the label of the stage that wrote them.
    reads: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # Gives the digests of its inputs outside the work folder.
    outside: Callable[[Folders], dict[str, str]] = lambda _: {}
    # By label: a check of that input, made as soon as it is built, so that a refusal comes early.
    checks: Mapping[str, Callable[[Path], None]] = field(default_factory=dict)
    # Whether an unfinished run goes on, and a run with fewer `epochs` in its section is its start.
    resumes: bool = False
    # Whether a dry run builds it in a temporary folder, to learn the keys that follow.
    quick: bool = False
    # Gives the reason, if any, why the result in a folder is wrong although its key is right.
    outdated: Callable[[Folders, Path], str] = lambda _inputs, _folder: ""
    # Gives what the user should know about the result in a folder, even when it is cached.
    remarks: Callable[[Folders, Path], list[str]] = lambda _inputs, _folder: []
    # Gives what a temporary failure left out of the result in a folder. It can be read, but is built again.
    incomplete: Callable[[Path], str] = lambda _folder: ""
    # Whether it reads users' files, which may change while it runs. Its key is then checked afterwards.
    watches: bool = False

    def __post_init__(self) -> None:
        """Refuse a misspelt keyed setting, which would leave a stale result cached without a word."""
        _check_names(self.keyed or (), self.settings.values(), f"The stage {self.name} is keyed by")

    def setting_values(self, keyed_only: bool = False) -> dict[str, Any]:
        """The deciding settings by "section.key"; with `keyed_only`, without those at their default.

        Keys leave out defaults, so that a release which adds a setting reruns nothing.
        """
        return {
            f"{section}.{name}": value
            for section, settings in self.settings.items()
            for name, value in settings.model_dump(exclude_defaults=keyed_only).items()
            if self.keyed is None or name in self.keyed
        }

    def key(self, inputs: Mapping[str, str]) -> str:
        """The digest that names its result, given the digests of its inputs."""
        return value_digest([self.name, self.version, self.setting_values(keyed_only=True), inputs])

    def with_fewer_epochs(self) -> Iterator["Stage"]:
        """The shorter runs that this one could continue, the longest first."""
        own: Any = self.settings.get(self.name)
        for epochs in range(own.epochs - 1, 0, -1) if own else ():
            shorter = own.model_copy(update={"epochs": epochs})
            yield replace(self, settings={**self.settings, self.name: shorter})


Graph = dict[str, Stage]  # by label


def dependency_order(stages: Mapping[str, Stage], targets: Sequence[str]) -> list[str]:
    """The labels of the targets and of all that they read, each after its own inputs."""
    return sources_first(targets, lambda label: stages[label].reads)


def sources_first(targets: Iterable[Node], sources_of: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """The targets and all that they come from, depth first, each once and after its own sources."""
    ordered, visited = [], set()

    def visit(node: Node) -> None:
        if node not in visited:
            visited.add(node)
            for source in sources_of(node):
                visit(source)
            ordered.append(node)

    for target in targets:
        visit(target)
    return ordered


def main_settings_first(keys: Iterable[str]) -> list[str]:
    """The keys in the order for a message: an architecture or a detector first, as it explains the rest."""
    return sorted(keys, key=lambda key: not key.endswith((".architecture", ".detector")))


def all_settings_but(name: str, *sections: Settings) -> set[str]:
    """The names of the sections' settings, without one that cannot change a result."""
    _check_names([name], sections, "A key leaves out")
    return set(_setting_names(sections)) - {name}


def _setting_names(sections: Collection[Settings]) -> list[str]:
    return [name for section in sections for name in type(section).model_fields]


def _check_names(names: Collection[str], sections: Collection[Settings], usage: str) -> None:
    known = _setting_names(sections)
    for name in names:
        if name not in known:
            raise ValueError(f"{usage} the unknown setting '{name}'. {suggest(name, known)}")
