"""The program's own classes, dataclasses among them."""

import ast
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from .machine import Machine
from .objects import Call, Class, Config, Descriptor, Dict, External, Function, Modelled, Object, defines, native
from .values import ABSENT, UNKNOWN, Holder, Missing, Value, Values, known, only, otherwise, union

# Most of a project is models and data, whose constructors are not worth the steps.
_MODEL_OR_DATA = r"(torch|lightning)\..*(Module|Dataset|Callback|Sampler)"
_MAY_MATTER = (
    r"(Trainer|Fabric)\(|(?i:(?<!self)[.\"'](\w*devices|\w*nodes|\w*gpus))\W*=[^=]"
    r"|update\(.*(devices|nodes|gpus)"
)
_ATTRIBUTE_DICT = (
    r"__(get|set|del)attr__ = dict\.(get|__\w+item__)"
    r"|def __getattr__\((\w+), (\w+)\): (try: )?return \3(\[\4\]|\.get\(\4\))( except .*: raise .*)?"
    r"|def __setattr__\((\w+), (\w+), (\w+)\): \8\[\9\] = \10"
    r"|def __init__\(self, \*args, \*\*kwargs\): super\(.*\)\.__init__\(\*args, \*\*kwargs\) self\.__dict__ = self"
    r"|'[^']*'"
)
"""The usual lines of a dict whose keys are attributes too."""


class Field:
    """What `dataclasses.field` returns."""

    def __init__(self, call: Call) -> None:
        self.call = call


class Super(Modelled):
    def __init__(self, after: Class, receiver: Object | Class) -> None:
        self._after, self._receiver = after, receiver

    def attribute(self, machine: Machine, name: str) -> Values:
        of = self._receiver if isinstance(self._receiver, Class) else self._receiver.of
        if not of or self._after not in of.order:
            return UNKNOWN
        return _inherited(machine, self._receiver, of.order[of.order.index(self._after) + 1 :], name)


def instantiate(machine: Machine, of: Class, call: Call) -> Values:
    machine.budget.handle(sum(1 + (own.node.end_lineno or 0) - own.node.lineno for own in of.own_classes))
    is_model = any(isinstance(base, External) and re.fullmatch(_MODEL_OR_DATA, base.path) for base in of.order)
    if is_model and not any(re.search(_MAY_MATTER, own.module.text(own.node)) for own in of.own_classes):
        return UNKNOWN
    if of.order[1:] == [External("builtins.dict")] and not of.rewritten:
        lines = [" ".join(ast.unparse(node).split()) for node in of.node.body]
        is_plain = all(re.fullmatch(_ATTRIBUTE_DICT, line) for line in lines)
        if is_plain and re.search("__getattr__|__dict__", text := "".join(lines)):
            return _attribute_dict(machine, call, text)
    if defines(of, "__new__", "__getattribute__"):
        return machine.call(UNKNOWN, call)
    made = Object(machine.heap.new(), of)
    machine.call(otherwise(_inherited(machine, made, of.order, "__init__"), native(lambda _: None)), call)
    return known(made)


def _attribute_dict(machine: Machine, call: Call, text: str) -> Values:
    made = only(machine.call(known(External("builtins.dict")), call))
    if not isinstance(made, Dict):
        return UNKNOWN
    # Where `__getattr__` is `get`, no attribute is ever missing.
    config = Config(machine.heap.new(made.table.entries, made.table.open or ".get" in text))
    config.sets_keys = "__setattr__" in text or "__dict__" in text
    return known(config)


def may_have_a_setter(owner: Holder, name: str) -> bool:
    own = owner.of.own_classes if isinstance(owner, Object) and owner.of else []
    return any(name in one.table.entries and f"@{name}.setter" in one.module.text(one.node) for one in own)


def attribute(machine: Machine, owner: Object | Class, name: str) -> Values:
    of = owner if isinstance(owner, Class) else owner.of
    if name == "__dict__":
        return known(Dict(owner.table))
    if name == "__class__" and isinstance(owner, Object) and of:
        return known(of)
    if name in ("__setattr__", "__delattr__", "__setstate__", "__init__") and isinstance(owner, Object):
        if not (of and defines(of, name)):
            machine.forget_keys(owner.table)
    if isinstance(owner, Class):
        return _inherited(machine, owner, owner.order, name)
    if not of:
        return owner.table.get(name)
    own = owner.table.entries.get(name, ABSENT)
    if own != ABSENT and (defines(of, "__setattr__") or (defines(of, name) and _is_property(of, name))):
        own = ABSENT if _is_property(of, name) else UNKNOWN
    if ABSENT[0] not in own:
        return own
    inherited = _inherited(machine, owner, of.order, name)
    if inherited == ABSENT and defines(of, "__getattr__") and name != "__getattr__":
        inherited = machine.call(attribute(machine, owner, "__getattr__"), Call([known(name)]))
    if owner.table.open and not isinstance(only(inherited), Modelled):
        inherited = UNKNOWN
    return otherwise(own, inherited)


def _is_property(of: Class, name: str) -> bool:
    return any(isinstance(only(own.table.get(name)), Descriptor) for own in of.own_classes)


def _inherited(machine: Machine, receiver: Object | Class, order: Sequence[object], name: str) -> Values:
    of = receiver if isinstance(receiver, Class) else receiver.of
    assert of
    # A base or a decorator that was not read, such as pydantic's, may give the class's values another meaning.
    plain = not of.outside_bases and not any(own.rewritten for own in of.own_classes)
    for ancestor in order:
        if isinstance(ancestor, Class):
            if (values := ancestor.table.get(name)) != ABSENT and (name in ancestor.table.entries or name[:2] != "__"):
                return union(_bound(machine, receiver, value, plain) for value in values)
            if name == "__init__" and ancestor.is_dataclass and isinstance(receiver, Object):
                return native(partial(_fill_fields, machine, receiver, ancestor))
    if plain or not isinstance(receiver, Object):
        return ABSENT if plain else UNKNOWN
    if name == "__init__":
        return native(partial(_outside_constructor, machine, receiver))
    return receiver.base.attribute(machine, name) if receiver.base else _outside_member(machine, receiver, name)


def _bound(machine: Machine, receiver: Object | Class, value: Value, plain: bool) -> Values:
    data = value.data
    kind, function = (data.kind, data.function) if isinstance(data, Descriptor) else ("method", (value,))
    if not isinstance(data, (Function, Descriptor)):
        return (value,) if isinstance(data, (Class, Missing)) or (plain and not isinstance(data, Field)) else UNKNOWN
    if kind == "property":
        return machine.call(function, Call([known(receiver)])) if isinstance(receiver, Object) else UNKNOWN
    if kind == "staticmethod" or (kind == "method" and isinstance(receiver, Class)):
        return function
    first = receiver.of if kind == "classmethod" and isinstance(receiver, Object) else receiver
    return native(lambda call: machine.call(function, call.with_first(known(first))))


def _outside_constructor(machine: Machine, receiver: Object, call: Call) -> None:
    for base in receiver.of.outside_bases if receiver.of else ():
        if isinstance(base, External) and base.path != "builtins.dict" and machine.model_of(base.path):
            made = only(machine.call(known(base), replace(call, receiver=receiver)))
            receiver.base = made if isinstance(made, Modelled) else None
            return
    machine.call(UNKNOWN, call)


def _outside_member(machine: Machine, receiver: Object, name: str) -> Values:
    if re.match(r"_*(set|update|merge|load|pop|clear|parse|from_)", name):
        machine.forget(known(receiver))
    return UNKNOWN


def fields(of: Class) -> dict[str, Values]:
    """A dataclass's fields in order, each with what its class assigns to it."""
    found: dict[str, Values] = {}
    for own in reversed([own for own in of.own_classes if own.is_dataclass]):
        for node in own.node.body:
            if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
                if not re.search(r"ClassVar|KW_ONLY", ast.unparse(node.annotation)):
                    found[node.target.id] = otherwise(own.table.get(node.target.id), found.get(node.target.id, ABSENT))
    return found


def _fill_fields(machine: Machine, receiver: Object, of: Class, call: Call) -> None:
    declared = fields(of)
    options = [data.call.keywords.entries for values in declared.values() if isinstance(data := only(values), Field)]
    text = "".join(own.module.text(own.node) for own in of.own_classes)
    in_order = not any("init" in given or "kw_only" in given for given in options) and "KW_ONLY" not in text
    for index, (name, default) in enumerate(declared.items()):
        values = call.get(index, name) if in_order or not call.positional else UNKNOWN
        if ABSENT[0] in values:
            values = otherwise(values, otherwise(default_of(machine, default), UNKNOWN))
        machine.heap.set(receiver.table, name, values)
    if receiver.of and defines(receiver.of, "__post_init__"):
        machine.call(attribute(machine, receiver, "__post_init__"), Call(more=True))


def default_of(machine: Machine, assigned: Values) -> Values:
    if not isinstance(field := only(assigned), Field):
        return assigned
    factory = field.call.get(None, "default_factory")
    return field.call.get(None, "default") if factory == ABSENT else machine.call(factory, Call())
