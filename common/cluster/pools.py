"""Pools, which run a stage's tasks in this process or on the workers of a Dask cluster."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from capsteer.common.errors import UserError

Item = TypeVar("Item")
Result = TypeVar("Result")


class Pool:
    """The pool that runs tasks in this process. A cluster's pool is a subclass, with `workers` above 0."""

    workers = 0

    def map(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """The task's result for each item, in order. A task may run twice, and should return little."""
        return map(task, items)


@dataclass(frozen=True)
class Cluster:
    """The user's choice of where tasks run. With neither field set, they run in this process."""

    workers: int = 0  # processes to start on this machine
    scheduler: str = ""  # the address of a running one

    def __post_init__(self) -> None:
        if self.workers and self.scheduler:
            raise UserError("--workers starts a cluster, and --scheduler joins one. Give one of the two.")

    @contextmanager
    def open(self, shared: Path | None = None) -> Iterator[Pool]:
        """A pool that lasts as long as the block. `shared` is a folder that every worker must see."""
        if not (self.workers or self.scheduler):
            yield Pool()
            return
        from capsteer.common.cluster.dask_pool import connect

        with connect(self, shared) as pool:
            yield pool


EMBEDDED = Cluster()
