"""Pools, which run a stage's tasks in this process or on a Dask cluster.

Dask is slow to import, so only the functions that talk to a cluster import it.
"""

from __future__ import annotations

import gc
import io
import logging
import os
import socket
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import (
    AbstractContextManager,
    ExitStack,
    contextmanager,
    nullcontext,
    redirect_stderr,
    suppress,
)
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import TYPE_CHECKING, Any, TypeVar

from capsteer.common.console import say
from capsteer.common.errors import UserError, some_of
from capsteer.common.resources import usable_cores
from capsteer.common.versions import library_versions, source_digest

if TYPE_CHECKING:
    from distributed import Client, Future, LocalCluster

    from capsteer.common.packed_photos import Photo

Item = TypeVar("Item")
Result = TypeVar("Result")

TASKS_A_WORKER = 2  # in flight: one running, and one ready
RETRIES = 2
CONNECT_SECONDS = 15
PATIENCE_SECONDS = 10  # between looks at whether any worker is left
TRACEBACK_FRAMES = 4
KEPT = "Finished work is kept, and the same command continues."
REMEDY = "Give every worker the same installation, and the data and work folders under the same paths."

_one_at_a_time = threading.Lock()  # a worker's threads would share one model and one device
_loaded: dict[Hashable, Any] = {}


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

    def open(self, shared: Path | None = None) -> AbstractContextManager[Pool]:
        """A pool that lasts as long as the block. `shared` is a folder that every worker must see."""
        return _connect(self, shared) if self.workers or self.scheduler else nullcontext(Pool())


EMBEDDED = Cluster()


def load_once(key: Hashable, load: Callable[[], Result]) -> Result:
    """What `load` gave for this key, so that a worker loads a model once. It keeps only the latest."""
    if key not in _loaded:
        _loaded.clear()
        _loaded[key] = load()
    return _loaded[key]


def require_files(paths: Iterable[Photo]) -> None:
    """Refuse to work, on a worker that lacks one of the files which the client has just seen."""
    for path in paths:
        if not path.is_file():
            raise UserError(f"it cannot see {path}. {REMEDY}")


def _unload() -> None:
    """Drop what `load_once` keeps, so that the GPU is free for training."""
    _loaded.clear()
    gc.collect()
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()


# The client's side of a Dask cluster


@contextmanager
def _connect(cluster: Cluster, shared: Path | None) -> Iterator[Pool]:
    """A pool on the running cluster, or on a new local one that ends with the block.

    A new file is put in the `shared` folder. A worker that finds it sees the same folder as the client.
    """
    from distributed import Client
    from distributed.comm import CommClosedError

    with ExitStack() as stack:
        # Dask's own warnings would bury the one message that says what to do.
        logger = logging.getLogger("distributed")
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        marker = None
        if shared:
            marker = Path(stack.enter_context(NamedTemporaryFile(dir=shared, suffix=".tmp")).name)
        address = cluster.scheduler or _start_local(cluster.workers, stack).scheduler_address
        try:
            client = stack.enter_context(Client(address, timeout=CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError) as error:
            raise UserError(
                f"No Dask scheduler answers at {address} ({error}). Start one with `dask scheduler`, "
                "and give the address that it prints, such as tcp://10.0.0.1:8786."
            ) from None
        pool = DaskPool(client, WorkerRequirements(versions(), marker))
        try:
            pool.check()
            yield pool
        except (CancelledError, CommClosedError):
            raise UserError(f"The Dask scheduler at {address} has gone. Start it again. {KEPT}") from None
        if cluster.scheduler:
            with suppress(OSError):
                client.run(_unload, on_error="ignore")


def _start_local(workers: int, stack: ExitStack) -> LocalCluster:
    """Start worker processes that share this machine's cores, and listen on loopback alone."""
    import dask
    from distributed import LocalCluster

    threads = str(max(1, len(usable_cores()) // workers))
    limits = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), threads)
    stack.callback(_restore_environment, dict(os.environ))  # Dask sets the workers' variables in this process
    stack.enter_context(dask.config.set({"distributed.nanny.pre-spawn-environ": limits}))
    return stack.enter_context(
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
            local_directory=stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)),
        )
    )


def _restore_environment(earlier: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(earlier)


class DaskPool(Pool):
    """The pool that runs tasks on a Dask cluster, and words the cluster's failures for the user."""

    def __init__(self, client: Client, requirements: WorkerRequirements) -> None:
        self.client = client
        self.requirements = requirements
        self._warned: set[str] = set()

    def check(self) -> None:
        """Report all unfit workers now. One that joins later checks itself before its first task."""
        try:
            self.client.run_on_scheduler(versions)
        except (ImportError, AttributeError) as error:
            raise UserError(f"The scheduler lacks this capsteer ({error}). Install it there.") from None
        self._wait_for_a_worker()
        answers = self.client.run(_unmet_requirements, self.requirements, on_error="return")
        problems = []
        for address, answer in answers.items():
            if not isinstance(answer, str):  # the error of a worker that could not even run the check
                problems.append(f"{address} lacks this capsteer ({answer})")
            elif answer:
                problems.append(f"{address} {answer}")
        if problems:
            raise UserError(f"Unfit workers: {some_of(problems)}. {REMEDY}")

    def map(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """The task's result for each item, in order. Few are in flight at once, so memory stays bounded."""
        waiting = iter(items)
        in_flight: deque[Future] = deque()
        while True:
            room = TASKS_A_WORKER * self._wait_for_a_worker() - len(in_flight)
            in_flight += [
                self.client.submit(_run_task, self.requirements, task, item, pure=False, retries=RETRIES)
                for item in islice(waiting, max(0, room))
            ]
            if not in_flight:
                return
            result, warnings = self._result(in_flight.popleft())
            for warning in warnings:
                if warning not in self._warned:  # every worker gives the same ones when it loads a model
                    self._warned.add(warning)
                    say(warning)
            yield result

    def _result(self, future: Future) -> Any:
        """Wait for one task's result, and say so if all workers have left meanwhile."""
        from distributed import KilledWorker

        try:
            while True:
                with suppress(TimeoutError):
                    result = future.result(PATIENCE_SECONDS)
                    break
                self._wait_for_a_worker()
        except KilledWorker as error:
            raise UserError(
                f"Several workers in a row died on one task, lastly {error.last_worker.address}. "
                f"Give them more memory, or start fewer. {KEPT}"
            ) from None
        except TaskError as error:
            raise UserError(f"A task failed {1 + RETRIES} times. {KEPT} The last time, {error}") from None
        if isinstance(result, UserError):
            raise result
        return result

    def _wait_for_a_worker(self) -> int:
        """The number of workers, once there is one."""
        told = False
        while not (count := self._count_workers()):
            if not told:
                say("  waiting for a Dask worker; start one with `dask worker ADDRESS --nthreads 1`")
            told = True
            time.sleep(0.5)
        self.workers = count
        return count

    def _count_workers(self) -> int:
        if self.client.status != "running":
            raise CancelledError
        try:
            return len(self.client.nthreads())
        except OSError:
            raise CancelledError from None


# A worker's side


class TaskError(Exception):
    """An unforeseen error, as text, which travels where the error itself may not."""


@dataclass(frozen=True)
class WorkerRequirements:
    """What a worker must share with the client: the same versions, and the same view of the work folder."""

    versions: dict[str, str]
    marker: Path | None  # a new file in the shared folder


@cache
def versions() -> dict[str, str]:
    """The versions of the libraries, without build tags such as +cpu, and the digest of capsteer's code."""
    libraries = {name: version.partition("+")[0] for name, version in library_versions().items()}
    return libraries | {"code": source_digest()[:8]}


def _unmet_requirements(requirements: WorkerRequirements) -> str:
    """The reason why this worker cannot take part. It is empty if the worker meets the requirements."""
    if requirements.marker and not requirements.marker.exists():
        return f"cannot see the folder {requirements.marker.parent}"
    return " and ".join(
        f"has {name} {own} instead of {requirements.versions[name]}"
        for name, own in versions().items()
        if requirements.versions.get(name, own) != own
    )


def _run_task(
    requirements: WorkerRequirements, task: Callable[[Any], Result], item: Any
) -> tuple[Result, list[str]] | UserError:
    """A task's result and the warnings and notes that it printed, which nobody would see on this worker.

    The worker must first prove fit. A user's mistake is returned and not raised, because Dask would try the
    task again, and that mends nothing.
    """
    host = socket.gethostname()
    with _one_at_a_time, redirect_stderr(io.StringIO()) as printed:
        if reason := _unmet_requirements(requirements):
            return UserError(f"A worker on {host} {reason}. {REMEDY}")
        try:
            result = task(item)
        except UserError as error:
            return UserError(f"A worker on {host}: {error}")
        except Exception:
            raise TaskError(f"on {host}:\n{traceback.format_exc(-TRACEBACK_FRAMES).rstrip()}") from None
    return result, [
        line for line in printed.getvalue().splitlines() if line.startswith(("warning:", "note:"))
    ]
