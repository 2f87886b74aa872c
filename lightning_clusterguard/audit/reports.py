"""What a rank tells rank 0. A report holds digests, indices and names, and never data."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar, get_args, get_type_hints

from ..peers.messages import LARGE_MESSAGE, Member, decode, number, printable

DIGEST = 8
"""Letters in one digest."""


class Batches(NamedTuple):
    """The first training batches of one loader."""

    share: int
    """Ranks with one share, as in a tensor-parallel group, are meant to get the same batches."""
    compared: int
    digest: str
    """Empty for placeholders, and for whatever else does not vary like data."""
    losses: tuple[str, ...] = ()
    """A digest of each. Empty where they were not seen, or are too coarse to tell batches apart."""
    dropout: bool = False
    in_doubt: bool = False
    """Whether a part of the batch cannot be read, or the script may take its own part of it by its rank."""
    source: str = ""
    """What orders the samples: "stream", "unsplit", "distributed", "sampler", or nothing that is known."""
    name: str = ""
    """The class of that stream or sampler."""
    part: int = 0
    """The `rank` of a DistributedSampler."""
    workers: int = 0
    distinct_workers: int = 0
    """Fewer than `workers` if they repeat each other."""


class Split(NamedTuple):
    """A training set and a validation set, as rows of one data set."""

    dataset: str
    """A digest that is equal on ranks with the same data set."""
    training_digest: str
    training_size: int
    training: tuple[int, ...]
    """A sample, from rank 0 alone."""
    validation_size: int
    validation: tuple[int, ...]
    """A sample."""
    by_value: bool = False
    """Whether a row is given by a digest of its values, and not by its index."""


class Replica(NamedTuple):
    """The parameters that DDP should keep equal, after `step` optimizer steps."""

    step: int
    since: int
    """The step of the check before."""
    layout: str
    """Equal for ranks that have read the same places, and whose optimizers began with the same settings."""
    digests: str
    """One for each parameter, end to end."""
    whole: bool = True
    rates: str = ""
    """A digest of the learning rates in the last steps before this check."""
    rate: str = ""
    bypassed: str = ""
    """What the steps went round, if they did: "wrapper" or "manual_backward"."""
    unfrozen: tuple[int, ...] = ()
    names: tuple[str, ...] = ()
    """From the group's first rank alone."""


class OptimizerSettings(NamedTuple):
    rows: tuple[tuple[str, ...], ...]
    """The first parameter of a group, a setting, and its value."""


class Metrics(NamedTuple):
    """The keys that are logged with `sync_dist=True`, in the order in which they are reduced."""

    when: str
    each_step: tuple[str, ...] = ()
    counts: tuple[int, ...] = ()
    """How often each of `each_step` has been logged."""
    each_epoch: tuple[str, ...] = ()


Report = Batches | Split | Replica | OptimizerSettings | Metrics
_Report = TypeVar("_Report")
Heard = list[tuple[_Report, list[Member]]]
"""Each distinct report, with the ranks that sent it."""


def read(kind: Any, text: str) -> Any:
    """Raises a ValueError or a TypeError over anything but a report of this kind."""
    values = decode(text.encode(), LARGE_MESSAGE)
    return kind(*[check(value) for check, value in zip(_checks(kind), values, strict=True)])


@cache
def _checks(kind: type) -> list[Callable[[Any], Any]]:
    return [_check(hint) for hint in get_type_hints(kind).values()]


def _check(hint: Any) -> Callable[[Any], Any]:
    if hint == tuple[int, ...]:
        return _numbers
    if items := get_args(hint):
        each = _check(items[0])
        return lambda values: tuple(map(each, values))
    plain: dict[type, Callable[[Any], Any]] = {int: number, bool: bool, str: partial(printable, length=8192)}
    return plain[hint]


def _numbers(values: Any) -> tuple[int, ...]:
    """A split has thousands, so they are not checked one by one."""
    if set(map(type, values)) - {int}:
        raise ValueError("a peer sent something other than counts")
    number(min(values, default=0))
    number(max(values, default=0))
    return tuple(values)
