"""The methods of strings, lists, dicts and configurations."""

import re
from functools import partial

from .. import configs, members
from ..machine import Machine
from ..objects import Call, CfgNode, Config, Dict, List, exact_keys, native, raw_items
from ..operators import compute
from ..values import ABSENT, UNKNOWN, Value, Values, known, only, otherwise, part_of
from . import load

_OF_STRINGS = [
    "count",
    "endswith",
    "isdigit",
    "isnumeric",
    "join",
    "lower",
    "lstrip",
    "partition",
    "removeprefix",
    "removesuffix",
    "replace",
    "rsplit",
    "rstrip",
    "split",
    "startswith",
    "strip",
    "upper",
]
_OF_MAPPINGS = ("get", "keys", "values", "items", "copy", "update", "pop", "setdefault", "clear", "popitem")
_OF_CONFIGS = ("merge_with", "merge_with_dotlist", "merge_with_cli", "as_dict", "to_dict", "clone")


def method(machine: Machine, owner: Value, name: str) -> Values | None:
    """None if there is no such method."""
    data = owner.data
    if isinstance(data, str) and name in _OF_STRINGS:
        return native(partial(_of_string, machine, owner, name))
    if isinstance(data, str) and name == "format" and not re.search(r"{\w*[^\w}]", data):
        return native(partial(_format, data))
    if isinstance(data, List):
        return native(partial(_of_list, machine, data, name))
    if isinstance(data, (Dict, Config)) and name in _OF_MAPPINGS:
        return native(partial(_of_mapping, machine, data, name))
    if isinstance(data, Config) and name in _OF_CONFIGS:
        return native(partial(_of_config, machine, data, name))
    if name.startswith(("__set", "__del", "__i", "_set", "_get_")):
        machine.forget((owner,))
    return load("yacs").attribute(machine, data, name) if isinstance(data, CfgNode) and name[:1] != "_" else None


def _of_string(machine: Machine, owner: Value, name: str, call: Call) -> Values:
    if call.more or call.keywords.entries or call.keywords.open:
        return UNKNOWN
    return compute(getattr(str, name), (owner,), *call.positional, as_list=machine.list)


def _format(template: str, call: Call) -> Values:
    def fill(*given: object) -> str:
        count = len(call.positional)
        return template.format(*given[:count], **dict(zip(call.keywords.entries, given[count:], strict=True)))

    return UNKNOWN if call.more or not call.everything else compute(fill, *call.everything)


def _of_list(machine: Machine, data: List, name: str, call: Call) -> Values:
    items, position = raw_items(data), call.one(0)
    if name in ("append", "extend"):
        members.extend(machine, known(data), [call.get(0)] if name == "append" else raw_items(position))
    elif name == "copy":
        return machine.list(items)
    elif name == "insert" and items is not None and position in (0, 1):
        at = int(position == 1)
        machine.heap.set(data.table, "", known((*items[:at], call.get(1), *items[at:])))
    elif name not in ("index", "count"):
        machine.forget_keys(data.table)
    return UNKNOWN


def _of_mapping(machine: Machine, data: Dict | Config, name: str, call: Call) -> Values | None:
    this, key, default = known(data), call.get(0, "key"), call.get(1, "default_value", known(None))
    if name in ("get", "pop", "setdefault"):
        values = otherwise(members.item(machine, this, key), default)
        if name != "get":
            members.set_item(machine, this, key, ABSENT if name == "pop" else values)
        return values
    if name in ("keys", "values", "items"):
        if (keys := exact_keys(data.table)) is None:
            return UNKNOWN if name == "keys" else part_of(this)
        machine.budget.handle(2 * len(keys))
        pairs = [(known(key), members.item(machine, this, known(key))) for key in keys]
        return known(tuple(known(pair) if name == "items" else pair[name == "values"] for pair in pairs))
    if name == "copy":
        return machine.dict(data.table) if isinstance(data, Dict) else configs.copied(machine, this)
    if name != "update":
        machine.forget_keys(data.table)
        return UNKNOWN
    for other in call.positional:
        members.update(machine, this, members.mapping(machine, other))
    members.update(machine, this, call.keywords)
    return None


def _of_config(machine: Machine, data: Config, name: str, call: Call) -> Values | None:
    if name in ("as_dict", "to_dict"):
        return configs.container(machine, known(data), resolve=True)
    if name == "clone":
        return configs.copied(machine, known(data))
    if name == "merge_with":
        others = [*call.positional, *[UNKNOWN] * call.more]
    else:
        words = call.get(0, "dotlist") if name == "merge_with_dotlist" else None
        others = [configs.from_words(machine, machine.started_with(words).words)]
    for other in others:
        configs.merge(machine, data, other if only(other) is not None else UNKNOWN)
    return None
