"""Exchanges between the hosts' CPUs, on a gloo group beside the device's.

Objects, barriers and decisions go here: they need no compiling, and stay true in a compile-only run, where the
device returns placeholders.
"""

from datetime import timedelta
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist

# By default group, which a script may destroy and start again.
_groups: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def host_group(timeout: timedelta | None = None) -> Any:
    """All ranks have to make the first call together."""
    if dist.group.WORLD not in _groups:
        _groups[dist.group.WORLD] = dist.new_group(backend="gloo", timeout=timeout)
    return _groups[dist.group.WORLD]


def barrier() -> None:
    # `dist.barrier` would look for an accelerator to put its tensor on.
    count_true([True])


def broadcast_object(value: Any, source: int = 0) -> Any:
    box = [value]
    dist.broadcast_object_list(box, source, group=host_group(), device=torch.device("cpu"))
    return box[0]


def count_true(flags: list[bool]) -> list[int]:
    """For each flag, on how many ranks it is true."""
    counts = torch.tensor(flags, dtype=torch.int32, device="cpu")
    dist.all_reduce(counts, group=host_group())
    return counts.tolist()


def reduce(tensor: torch.Tensor, group: Any, operation: Any) -> torch.Tensor:
    """In place, on whichever group serves the tensor's device. Neither gloo nor torch-xla can average."""
    if isinstance(operation, str):
        operation = getattr(dist.ReduceOp, "AVG" if operation.lower() == "mean" else operation.upper())
    if tensor.device.type == "cpu" and group in (None, dist.group.WORLD):
        group = host_group()
    mean = operation is not None and operation == dist.ReduceOp.AVG
    dist.all_reduce(tensor, op=dist.ReduceOp.SUM if mean or operation is None else operation, group=group)
    return tensor.copy_(tensor / dist.get_world_size(group)) if mean else tensor
