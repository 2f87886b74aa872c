"""Ranks that all came, but differ in what they are about to run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from operator import attrgetter

from ..findings import Finding, Severity, count
from ..rollcall.messages import Groups, Member, number, printable
from .catalog import page
from .ranks import grouped, side_by_side, who


@page("CG511")
def unlike_software(members: Sequence[Member]) -> Iterator[Finding]:
    """The ranks differ in their torch, Lightning or NCCL version, or in precision. A warning."""
    titles = {
        "torch": "torch version",
        "lightning": "Lightning version",
        "nccl": "NCCL version",
        "precision": "precision",
    }
    for name, title in titles.items():
        value = attrgetter(name)
        if len(set(filter(None, map(value, members)))) > 1:
            groups = grouped(filter(value, members), value)
            fix = f"use {groups[0][0]} on every node"
            yield Finding("CG511", f"the ranks differ in their {title}", side_by_side(groups), [fix], "warning")


@page("CG512")
def unlike_parameters(groups: Groups, own_names: Sequence[str]) -> Iterator[Finding]:
    """Under DDP, the ranks built models with different parameters.

    Their number and shapes count, in order, and their names do not. Often a size is taken from each rank's own
    share of the data.
    """
    groups = sorted(groups, key=lambda group: -len(group[1]))
    shapes = [[printable(shape) for shape in value] for value, _ in groups]
    index, first = next((at, row) for at, row in enumerate(zip_longest(*shapes)) if len(set(row)) > 1)
    name = f"`{own_names[index]}`" if index < len(own_names) else f"number {index + 1}"
    rows = [
        (f"{f'shape {shape}' if shape else 'absent'}, in a model of {count(len(model), 'parameter')}", members)
        for shape, model, (_, members) in zip(first, shapes, groups, strict=True)
    ]
    headline = f"{who(groups[1][1])} built another model than the rest: parameter {name} is the first to differ"
    yield Finding("CG512", headline, side_by_side(rows), ["build the same model on every rank"])


@dataclass(frozen=True)
class Epoch:
    """How rank 0's Trainer will go through its batches."""

    batches_to_step_limit: int | None
    """The batch of this epoch after which `max_steps` ends the run."""
    may_end_early: bool
    """Whether the script has a way to end the epoch, or to stay in step, that we cannot follow."""


@page("CG513")
def unlike_batch_counts(groups: Groups, epoch: Epoch) -> Iterator[Finding]:
    """The ranks have different numbers of training batches, so those with more would wait for the others for ever.

    Nothing is said where `max_steps` ends the run first, where DDP's `Join` is active, or of loaders without a
    length. It is a warning where the script may cope: under manual optimisation, `max_time`, a module's own
    `on_train_batch_start`, or accumulation that evens out the steps. Fabric does not say which loader trains, and is
    not checked.
    """
    known = sorted(((value, members) for value, members in groups if value), key=lambda group: -len(group[1]))
    counts = {number(value["batches"]) for value, _ in known}
    if len(counts) < 2 or (epoch.batches_to_step_limit is not None and epoch.batches_to_step_limit <= min(counts)):
        return
    same_steps = len({number(value["steps"]) for value, _ in known}) == 1
    rows = [(count(value["batches"], "batch"), members) for value, members in known]
    headline = f"the ranks have between {min(counts)} and {max(counts)} training batches an epoch"
    fixes = [f"pass `limit_train_batches={min(counts)}`", "give every rank as many samples, as DistributedSampler does"]
    severity: Severity = "warning" if epoch.may_end_early or same_steps else "error"
    yield Finding("CG513", headline, side_by_side(rows), fixes, severity)
