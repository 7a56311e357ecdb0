"""Where a stage's tasks run: in this process, or on the workers of a Dask cluster."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from capsteer.common.errors import UserError

Item = TypeVar("Item")
Result = TypeVar("Result")


class Pool:
    """Runs tasks in this process. `workers` is 0, where a cluster's pool has the number of its own."""

    workers = 0

    def map(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """The results, in order. A task may run twice, and should return little."""
        return map(task, items)


@dataclass(frozen=True)
class Cluster:
    workers: int = 0  # processes to start on this machine
    scheduler: str = ""  # the address of a running one

    def __post_init__(self) -> None:
        if self.workers and self.scheduler:
            raise UserError("--workers starts a cluster, and --scheduler joins one. Give one of the two.")

    @contextmanager
    def open(self, shared: Path | None = None) -> Iterator[Pool]:
        """`shared` is a folder that the tasks write to."""
        if not (self.workers or self.scheduler):
            yield Pool()
            return
        from capsteer.common.cluster.dask_pool import connect

        with connect(self, shared) as pool:
            yield pool


EMBEDDED = Cluster()
