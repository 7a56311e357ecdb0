"""The world: the processes, or ranks, that train one model together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

Item = TypeVar("Item")


@dataclass(frozen=True)
class World:
    """This process's rank, and the number of ranks. Without torch.distributed there is only rank 0."""

    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> "World":
        """The world of the process group that this process has joined, if any."""
        joined = distributed.is_available() and distributed.is_initialized()
        return cls(distributed.get_rank(), distributed.get_world_size()) if joined else cls()

    @property
    def writes(self) -> bool:
        """Whether this is the rank that writes files."""
        return self.rank == 0

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        """This rank's part of the items. The parts are consecutive, and may be empty."""
        return items[len(items) * self.rank // self.size : len(items) * (self.rank + 1) // self.size]

    def gather(self, item: Item) -> list[Item]:
        """Every rank's item, in order. The items travel between hosts, so no GPU is waited for."""
        if self.size == 1:
            return [item]
        items: list[Any] = [None] * self.size
        distributed.all_gather_object(items, item)
        return items

    def averaging(self, module: nn.Module) -> nn.Module:
        """The module, wrapped so that its gradients are averaged over the ranks."""
        if self.size == 1:
            return module
        on_gpu = next(module.parameters()).is_cuda
        group = distributed.new_group(backend="nccl") if on_gpu else None
        return DistributedDataParallel(module, process_group=group, broadcast_buffers=False)


SINGLE_PROCESS = World()


def own_device(name: str, local_rank: int) -> str:
    """The device of one rank on its machine. The ranks take consecutive GPUs, from the one named."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return "cpu"
    first = int(name.partition(":")[2] or 0)
    return f"cuda:{first + local_rank}"
