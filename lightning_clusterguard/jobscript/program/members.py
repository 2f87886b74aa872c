"""Reading and changing the attributes and items of a followed program's objects."""

import ast
import operator
import re
from collections.abc import Sequence
from functools import partial
from pathlib import PurePosixPath

from . import classes, configs, modules
from .heap import present
from .machine import Machine
from .objects import (
    Call,
    Class,
    Config,
    Dict,
    External,
    Function,
    List,
    Modelled,
    Object,
    Scope,
    defines,
    exact_items,
    raw_items,
)
from .operators import apply, compute, formatted
from .values import (
    ABSENT,
    UNKNOWN,
    Holder,
    Instance,
    Missing,
    Table,
    Value,
    Values,
    known,
    only,
    otherwise,
    part_of,
    union,
)

_CHANGES_A_LIST = re.compile("append|extend|insert|remove|sort|reverse")
_CHANGES_A_MAPPING = re.compile("update|pop|popitem|clear|setdefault|merge_with.*|__set.*|__del.*|__dict__")


def attribute(machine: Machine, owners: Values, name: str) -> Values:
    """ABSENT where there is surely none."""
    return machine.each(owners, lambda owner: _attribute(machine, owner, name))


def _attribute(machine: Machine, owner: Value, name: str) -> Values:
    data = owner.data
    if isinstance(data, (External, Scope)):
        is_view = name == "__dict__" and isinstance(data, Scope)
        return known(Dict(data.table)) if is_view and isinstance(data, Scope) else modules.member(machine, data, name)
    if isinstance(data, (Object, Class)):
        return classes.attribute(machine, data, name)
    if isinstance(data, Modelled):
        return data.attribute(machine, name)
    if isinstance(data, PurePosixPath):
        return machine.built_in_member(owner, name) or UNKNOWN
    if isinstance(data, (Dict, Config, List, str)):
        found = machine.built_in_member(owner, name)
        return found or (configs.read(machine, data, name) if isinstance(data, Config) else UNKNOWN)
    if _CHANGES_A_LIST.fullmatch(name) or _CHANGES_A_MAPPING.fullmatch(name):
        for holder in machine.inside((owner,)) if owner.among else ():
            if isinstance(holder, List) or _CHANGES_A_MAPPING.fullmatch(name):
                machine.forget_keys(holder.table)
    return part_of((owner,))


def method(machine: Machine, owners: Values, name: str, arguments: Call) -> Values:
    return machine.call(present(attribute(machine, owners, name)), arguments)


def located(machine: Machine, path: str) -> Values:
    """What a dotted name such as `package.module.Class` stands for."""
    first, *rest = path.split(".")
    values = modules.import_module(machine, first) if all(map(str.isidentifier, [first, *rest])) else UNKNOWN
    for name in rest:
        values = attribute(machine, values, name)
    return values


def set_attribute(machine: Machine, owners: Values, name: str, values: Values) -> None:
    def store(owner: Value) -> None:
        data = owner.data
        if isinstance(data, Config):
            configs.write(machine, data, name, values if data.sets_keys else UNKNOWN)
        elif isinstance(data, Holder) and (name == "__dict__" or classes.may_have_a_setter(data, name)):
            machine.forget_keys(data.table)
        elif isinstance(data, Holder):
            machine.heap.set(data.table, name, values)
        elif isinstance(data, External):
            machine.heap.set(machine.outside, f"{data.path}.{name}", values)
        elif isinstance(data, Function):
            data.defaults = dict.fromkeys(data.defaults, UNKNOWN) if name.endswith("defaults__") else data.defaults
        else:
            if isinstance(data, Modelled):
                data.change(machine, name)
            machine.stray(name, values, (owner,))

    machine.each(owners, store)


def item(machine: Machine, owners: Values, keys: Values) -> Values:
    return machine.each(owners, lambda owner: union(_item(machine, owner, key) for key in keys))


def _item(machine: Machine, owner: Value, key: Value) -> Values:
    data, index = owner.data, key.data
    if isinstance(data, Config) and isinstance(index, str):
        return configs.read(machine, data, index)
    if data == External("sys.modules") and isinstance(index, str):
        loaded = (scope for scope in machine.modules.values() if scope and only(scope.table.get("__name__")) == index)
        return union(map(known, loaded))
    if isinstance(data, Dict) and isinstance(index, str):
        return data.table.get(index)
    if isinstance(data, Dict) and index is Missing.UNKNOWN:
        return union([*map(present, data.table.entries.values()), part_of((owner,))])
    if owner.among or isinstance(data, (Dict, Config)) or index is Missing.UNKNOWN:
        return part_of((owner,))
    if isinstance(data, Object) and data.of and defines(data.of, "__getitem__"):
        return method(machine, (owner,), "__getitem__", Call([(key,)]))
    if isinstance(data, (List, tuple)) and isinstance(index, (int, slice)):
        # The first word of a command line is one word, whatever follows it.
        items = raw_items(data) if index in (0, slice(1, None), slice(None), slice(1)) else exact_items(data)
        if items is None or (isinstance(index, int) and not -len(items) <= index < len(items)):
            return part_of((owner,))
        if isinstance(index, int):
            return items[index]
        return UNKNOWN if index.step == 0 else machine.list(items[index])
    if isinstance(index, slice):
        return compute(operator.itemgetter(index), (owner,))
    return compute(operator.getitem, (owner,), (key,))


def set_item(machine: Machine, owners: Values, keys: Values, values: Values) -> None:
    def store(owner: Value, key: Value) -> None:
        data, index = owner.data, key.data
        if isinstance(data, Config) and isinstance(index, str):
            configs.write(machine, data, index, values)
        elif isinstance(data, Dict) and isinstance(index, str):
            machine.heap.set(data.table, index, values)
        elif isinstance(data, Dict):
            if not isinstance(index, int):
                machine.forget_keys(data.table)
            others = part_of(data.table.entries.get("<others>", ()), values)
            machine.budget.handle(len(others[0].among) / 8)
            machine.heap.replace(data.table, data.table.entries | {"<others>": others}, True)
        elif isinstance(data, Object) and data.of and defines(data.of, "__setitem__") and values != ABSENT:
            method(machine, (owner,), "__setitem__", Call([(key,), values]))
        elif isinstance(data, Holder):
            machine.forget_keys(data.table)
        elif isinstance(index, str):
            machine.stray(index, values, (owner,))
        else:
            machine.forget((owner,))

    machine.each(owners, lambda owner: machine.each(keys, partial(store, owner)))


def mapping(machine: Machine, values: Values) -> Table:
    """The entries that `**` would pass."""
    tables = []
    for data in (value.data for value in values):
        if isinstance(data, Config):
            tables.append(Table({k: configs.read(machine, data, k) for k in data.table.entries}, data.table.open))
        else:
            tables.append(data.table if isinstance(data, Dict) else Table(open=True))
    keys = dict.fromkeys(key for table in tables for key in table.entries)
    machine.budget.handle(len(keys))
    return Table({key: union(table.get(key) for table in tables) for key in keys}, any(t.open for t in tables))


def update(machine: Machine, owners: Values, entries: Table) -> None:
    def change(owner: Value) -> None:
        if entries.open and isinstance(owner.data, Holder):
            machine.forget_keys(owner.data.table)
        for key, values in entries.entries.items():
            if values != ABSENT:
                before = item(machine, (owner,), known(key)) if ABSENT[0] in values else ABSENT
                set_item(machine, (owner,), known(key), otherwise(values, before))

    machine.each(owners, change)


def extend(machine: Machine, owners: Values, items: Sequence[Values] | None) -> None:
    for data in (owner.data for owner in owners):
        if isinstance(data, List):
            longer = (
                known((*old.data, *items)) if isinstance(old.data, tuple) and items is not None else UNKNOWN
                for old in data.items
                if len(items or ()) + len(old.data if isinstance(old.data, tuple) else ()) <= 1024
            )
            machine.heap.set(data.table, "", union(longer))


def combined(machine: Machine, sign: ast.operator, left: Values, right: Values) -> Values:
    """The result of a binary operator."""
    if isinstance(sign, ast.BitOr) and isinstance(only(left), Dict):
        return in_place(machine, sign, machine.dict(mapping(machine, left)), right)
    if isinstance(sign, ast.Mod) and isinstance(only(left), str):
        return compute(formatted, left, right)
    if isinstance(sign, ast.Add) and isinstance(only(left), List):
        return in_place(machine, sign, machine.list(raw_items(only(left))), right)
    return apply(sign, left, right)


def in_place(machine: Machine, sign: ast.operator, left: Values, right: Values) -> Values:
    def change(owner: Value) -> Values:
        if isinstance(sign, ast.Add) and isinstance(owner.data, List):
            extend(machine, (owner,), raw_items(only(right)))
        elif isinstance(sign, ast.BitOr) and isinstance(owner.data, (Dict, Config)):
            update(machine, (owner,), mapping(machine, right))
        else:
            machine.forget((owner,))
            return apply(sign, (owner,), right)
        return (owner,)

    return machine.each(left, change)


def entered(machine: Machine, values: Values) -> Values:
    """What `with` binds."""
    return method(machine, values, "__enter__", Call()) if isinstance(only(values), Object) else values


def leave(machine: Machine, values: Values) -> None:
    if isinstance(only(values), Object):
        method(machine, values, "__exit__", Call(more=True))


def frozen(machine: Machine, values: Values, depth: int = 4) -> Values:
    """As plain data, which later changes do not reach."""

    def freeze(value: Value) -> Values:
        data = value.data
        machine.spend()
        if isinstance(data, List):
            return frozen(machine, data.items, depth)
        if isinstance(data, (Dict, Config)) and depth:
            table = mapping(machine, (value,))
            return known(Table({k: frozen(machine, v, depth - 1) for k, v in table.entries.items()}, table.open))
        if isinstance(data, tuple) and depth:
            return (Value(tuple(frozen(machine, present(i), depth - 1) for i in data), value.span, value.in_python),)
        if isinstance(data, Object) and data.of:
            bases = tuple(base.path for base in data.of.outside_bases if isinstance(base, External))
            return known(Instance(data.of.node.name, bases=bases))
        return (value,) if isinstance(data, (type(None), int, float, str, Instance, Missing)) else UNKNOWN

    return union(map(freeze, values))
