"""Starting a team. Rank 0 alone walks the pipeline, and hands each training task to the other ranks."""

import multiprocessing
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from ipaddress import ip_address
from multiprocessing.connection import wait
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

import torch
from torch import distributed

from capsteer.common.console import say, silenced
from capsteer.common.devices import pick_device
from capsteer.common.errors import UserError
from capsteer.common.resources import keep_freed_memory
from capsteer.common.settings import Outcome
from capsteer.train.loop.distributed import World, own_device

Task = Callable[[str], Outcome]  # of a device
STDOUT = 1
WAIT_FOR_WORK = timedelta(days=30)  # rank 0 may first extract features; a dead rank is noticed at once
SECONDS_TO_LEAVE = 30
CHOOSE_INTERFACE = (
    "On each machine, set GLOO_SOCKET_IFNAME to the network interface that joins them, such as eth0; "
    "`ip address` lists them."
)


def train_distributed(task: Task, device: str, devices: int, out: Path) -> Outcome:
    """Run the task in the team that torchrun made, or else in a new one of so many processes."""
    keep_freed_memory()
    if World.current().size > 1:
        return _lead(task, device, out)
    if devices == 1:
        return task(device)
    pick_device(device)
    pick_device(own_device(device, devices - 1))
    with _local_team(device, devices):
        return _lead(task, device, out)


@contextmanager
def under_torchrun(device: str) -> Iterator[None]:
    """The block runs on rank 0. The other ranks work for it, and exit when it ends."""
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    if local_rank == 0:
        pick_device(device)  # it warns of a missed GPU, which a silent rank would not
        if advice := _interface_advice():
            say(f"warning: {advice}")
    with _losses_explained():
        _join()
    # After an error no rank destroys the group, as NCCL would wait for the others. torchrun ends them.
    if distributed.get_rank():
        _follow(device, local_rank)
        sys.exit(0)
    yield
    _dismiss()


def _interface_advice() -> str:
    """What to set if several machines train, and Gloo would listen where the others cannot reach it."""
    if not _spans_machines() or "GLOO_SOCKET_IFNAME" in os.environ:
        return ""
    host = socket.gethostname()
    with suppress(OSError):  # Gloo takes the loopback interface for a name without an address
        if not ip_address(socket.gethostbyname(host)).is_loopback:
            return ""
    return f"{host} has no address that other machines can reach under that name. {CHOOSE_INTERFACE}"


def _spans_machines() -> bool:
    size = os.environ.get("WORLD_SIZE")
    return os.environ.get("LOCAL_WORLD_SIZE", size) != size


def _dismiss() -> None:
    """Have all ranks destroy the group together. If only some do, NCCL waits for the rest for ever."""
    with _losses_explained():
        distributed.broadcast_object_list([None, None])
        distributed.destroy_process_group()


def _lead(task: Task, device: str, out: Path) -> Outcome:
    with _losses_explained():
        distributed.broadcast_object_list([task, out])
        return _take_part(task, out, device, 0)


def _follow(device: str, local_rank: int) -> None:
    keep_freed_memory()
    with _losses_explained():
        while True:
            order: list[Any] = [None, None]
            distributed.broadcast_object_list(order)
            if not order[0]:
                distributed.destroy_process_group()
                return
            with silenced():
                _take_part(order[0], order[1], device, local_rank)


def _take_part(task: Task, out: Path, device: str, local_rank: int) -> Outcome:
    hosts = World.current().gather("" if out.is_dir() else socket.gethostname())
    if blind := sorted(set(filter(None, hosts))):
        raise UserError(f"{', '.join(blind)} cannot see {out}. Use a work folder that all machines share.")
    pick_device(device)
    if (chosen := pick_device(own_device(device, local_rank))).type == "cuda":
        torch.cuda.set_device(chosen)
    return task(str(chosen))


@contextmanager
def _losses_explained() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, distributed.DistError) and "gloo" not in str(error).lower():
            raise
        advice = f" If they have never met: {CHOOSE_INTERFACE}" if _spans_machines() else ""
        raise UserError(
            "Another training process has ended, or cannot be reached. Run the command again to continue "
            f"from the last save.{advice} PyTorch said: {str(error).splitlines()[0]}"
        ) from None


@contextmanager
def _local_team(device: str, size: int) -> Iterator[None]:
    threads = torch.get_num_threads()
    each = max(1, threads // size)
    with TemporaryDirectory() as scratch:
        meeting = Path(scratch, "team")
        others = [
            multiprocessing.get_context("spawn").Process(
                target=_local_member, args=(meeting, rank, size, device, each), daemon=True
            )
            for rank in range(1, size)
        ]
        try:
            for process in others:
                process.start()
            while not all(meeting.with_name(str(rank)).exists() for rank in range(1, size)):
                if wait([process.sentinel for process in others], 0.05):
                    raise UserError("A training process did not start; its error is above. Mend that.")
            with _losses_explained():
                _meet(meeting, 0, size, each)
            yield
            _dismiss()
            for process in others:
                process.join(SECONDS_TO_LEAVE)
        finally:
            for process in filter(lambda process: process.is_alive(), others):
                process.kill()  # they write nothing
                process.join()
            if distributed.is_initialized():
                _abandon(device)
            torch.set_num_threads(threads)


def _abandon(device: str) -> None:
    """Leave a group whose other ranks have gone, so that this process can make a new one."""
    if own_device(device, 0) == "cpu":
        distributed.destroy_process_group()  # Gloo waits for nobody
    else:
        distributed.distributed_c10d._abort_process_group()


def _local_member(meeting: Path, rank: int, size: int, device: str, threads: int) -> None:
    Thread(target=_end_with_parent, daemon=True).start()
    for number in (signal.SIGINT, signal.SIGTERM):  # rank 0 decides when to stop
        signal.signal(number, signal.SIG_IGN)
    meeting.with_name(str(rank)).touch()
    with suppress(SystemExit, KeyboardInterrupt):
        try:
            _meet(meeting, rank, size, threads)
            _follow(device, rank)
        except UserError as error:
            # Rank 0 ends this process at once if it has the same error, which is then shown only once.
            _wait_for_parent(2)
            say(f"error in rank {rank}: {error}")


def _wait_for_parent(seconds: float | None) -> None:
    parent = multiprocessing.parent_process()
    assert parent
    wait([parent.sentinel], seconds)


def _end_with_parent() -> None:
    _wait_for_parent(None)
    os._exit(1)


def _meet(meeting: Path, rank: int, size: int, threads: int) -> None:
    """Through a file and the loopback interface, so that no port is open to other machines."""
    torch.set_num_threads(threads)
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ[variable] = loopback
    _join(store=distributed.FileStore(str(meeting), size), rank=rank, world_size=size)


def _join(**where: Any) -> None:
    """Gloo announces its connections on standard output, which is kept for results."""
    sys.stdout.flush()
    results = os.dup(STDOUT)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), STDOUT)
        distributed.init_process_group("gloo", timeout=WAIT_FOR_WORK, **where)
    finally:
        os.dup2(results, STDOUT)
        os.close(results)
