"""Follows a program from its first line to its end, and collects the Trainers that it builds."""

import ast
import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import cast

from ...settings import DEFAULTS
from . import calls, expressions, libraries, modules, statements
from .budget import TooLongError
from .heap import Jump, present
from .invocation import Invocation
from .locating import Entry
from .machine import Machine
from .objects import Call, Scope
from .trainers import Trainer
from .values import UNKNOWN, Table, Value, Values, known
from .yaml_values import read_word


class _Interpreter(Machine):
    def run(self, scope: Scope, body: Sequence[ast.stmt]) -> None:
        statements.run(self, scope, body)

    def evaluate(self, scope: Scope, node: ast.expr) -> Values:
        return expressions.evaluate(self, scope, node)

    def call(self, callees: Values, arguments: Call) -> Values:
        return calls.call(self, callees, arguments)

    def model_of(self, path: str) -> libraries.Model | None:
        return libraries.model_of(path)

    def built_in_member(self, owner: Value, name: str) -> Values | None:
        if isinstance(owner.data, PurePosixPath):
            return cast("Values", libraries.load("files").path_attribute(self, owner.data, name))
        return cast("Values | None", libraries.load("containers").method(self, owner, name))


def follow(entry: Entry, invocation: Invocation) -> tuple[list[Trainer], str]:
    """The Trainers that may fit a model, or if there is none, the others. Then `Survey.own_way`, if it was met."""
    machine = _Interpreter(invocation, entry.roots)
    try:
        _run(machine, entry)
    except TooLongError as error:
        invocation.gaps.insert(0, str(error))
        machine.built = [built for built in machine.built if built.fits and built.trainer.certain]
    distinct: dict[object, Trainer] = {}
    for built in machine.built:
        trainer = replace(built.trainer, arguments=_completed(built.trainer.arguments, machine), fits=built.fits)
        key = trainer.start, trainer.fits, trainer.same_gpus, repr(trainer.arguments)
        distinct[key] = replace(trainer, certain=trainer.certain or (key in distinct and distinct[key].certain))
    trainers = list(distinct.values())
    return [trainer for trainer in trainers if trainer.fits] or trainers, machine.own_way


def _run(machine: Machine, entry: Entry) -> None:
    scope = modules.module_scope(machine, entry.source, "imported" if entry.function else "__main__")
    machine.modules["__main__"] = scope
    with contextlib.suppress(Jump):
        statements.run(machine, scope, scope.module.tree.body)
        if entry.function:
            calls.call(machine, present(scope.table.get(entry.function)), Call())
        for function in [] if machine.built else [f for f in machine.decorated if not f.was_called]:
            machine.maybe(partial(calls.call, machine, known(function), Call(keywords=Table(open=True), more=True)))


def _completed(arguments: Table, machine: Machine) -> Table:
    entries = dict(arguments.entries)
    # Behind a `**settings` that is not followed, a word such as `devices=2` names the Trainer's own argument.
    for word in machine.started_with().words if arguments.open and not machine.reads_overrides else ():
        key, value = word.split("=")
        name = key.chars.lstrip("+").removeprefix("trainer.")
        if value and name in DEFAULTS and name not in arguments.entries:
            entries[name] = read_word(value)
    # As in `trainer.strategy.num_nodes = 2`.
    changed = {"num_nodes": "num_nodes", "_num_nodes": "num_nodes", "devices": "devices", "parallel_devices": "devices"}
    return Table(entries | {changed[key]: UNKNOWN for key in machine.strays & changed.keys()}, arguments.open)
