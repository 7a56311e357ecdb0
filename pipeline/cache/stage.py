"""What a stage is: its settings, what it reads, and the key of its result."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from capsteer.common.io.files import value_digest
from capsteer.common.settings import Outcome, Settings

Folders = Mapping[str, Path]


@dataclass(frozen=True)
class Build:
    """What a stage gets when it runs."""

    inputs: Folders
    out: Path
    forced: bool = False
    earlier: Sequence[Path] = ()  # where a damaged or shorter run of it may lie, the furthest first


@dataclass(frozen=True)
class Stage:
    name: str
    version: int  # raise it when the same settings and inputs give another result
    run: Callable[[Build], Outcome]
    settings: Mapping[str, Settings] = field(default_factory=dict)
    keyed: Collection[str] | None = None  # the settings that decide its result, if not all do
    reads: Mapping[str, Sequence[str]] = field(default_factory=dict)  # files, by the stage that wrote them
    outside: Callable[[Folders], dict[str, str]] = lambda _: {}  # digests of inputs outside the work folder
    checks: Mapping[str, Callable[[Path], None]] = field(
        default_factory=dict
    )  # of an input, once it is built
    resumes: bool = False  # its own section has `epochs`, and a run with fewer is the start of this one
    quick: bool = False  # a dry run builds it in a temporary folder, to learn the keys that follow

    def setting_values(self, keyed_only: bool = False) -> dict[str, Any]:
        """Keys leave out defaults, so that a release which adds a setting reruns nothing."""
        return {
            f"{section}.{name}": value
            for section, settings in self.settings.items()
            for name, value in settings.model_dump(exclude_defaults=keyed_only).items()
            if self.keyed is None or name in self.keyed
        }

    def key(self, inputs: Mapping[str, str]) -> str:
        return value_digest([self.name, self.version, self.setting_values(keyed_only=True), inputs])

    def with_fewer_epochs(self) -> Iterator["Stage"]:
        own: Any = self.settings[self.name]
        for epochs in range(own.epochs - 1, 0, -1):
            yield replace(
                self, settings={**self.settings, self.name: own.model_copy(update={"epochs": epochs})}
            )


def in_order(stages: Mapping[str, Stage], targets: Sequence[str]) -> list[str]:
    """The targets and all that they read, each after its own inputs."""
    ordered: dict[str, None] = {}

    def visit(label: str) -> None:
        if label not in ordered:
            for source in stages[label].reads:
                visit(source)
            ordered[label] = None

    for target in targets:
        visit(target)
    return list(ordered)
