"""What `parse_args()` returns, from the `add_argument` calls and the command line."""

import ast
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import TYPE_CHECKING

from ..text import Text
from .modules import Module
from .values import UNKNOWN, Table, Value, Values, compute, known, only, otherwise, union

if TYPE_CHECKING:
    from .evaluation import Evaluator

_OTHER_PARSERS = re.compile(r"configargparse|jsonargparse|fromfile_prefix_chars|argument_default|sys\.argv\S*\s*[+]?=")


@dataclass(frozen=True)
class _Argument:
    flags: tuple[str, ...]
    keywords: Table
    type_name: str

    @property
    def destination(self) -> str:
        name = only(self.keywords.get("dest"))
        flag = next((flag for flag in self.flags if flag.startswith("--")), self.flags[0])
        return name if isinstance(name, str) else flag.lstrip("-").replace("-", "_")


def namespace(evaluator: "Evaluator") -> Table:
    project, invocation = evaluator.project, evaluator.invocation
    arguments, other_defaults = [], Table()
    for module, call in project.calls():
        method = getattr(call.func, "attr", "")
        if method == "add_argument" and (argument := _argument(evaluator, module, call)):
            arguments.append(argument)
        elif method == "set_defaults":
            other_defaults = other_defaults.merged(evaluator.keywords(module, call))
    defaults_hold = not invocation.open_ended and not any(
        _OTHER_PARSERS.search(m.source.text.chars) for m in project.modules
    )
    flags = {flag for argument in arguments for flag in argument.flags}
    words = [word.text for word in invocation.arguments]
    found: dict[str, list[Values]] = defaultdict(list)
    for argument in arguments:
        default = otherwise(other_defaults.get(argument.destination), _default(argument)) if defaults_hold else UNKNOWN
        found[argument.destination].append(_given(argument, flags, words) or default)
    return Table({name: union(alternatives) for name, alternatives in found.items()}, open=True)


def _argument(evaluator: "Evaluator", module: Module, call: ast.Call) -> _Argument | None:
    flags = tuple(str(only(evaluator.values(module, flag))) for flag in call.args)
    if not flags or not all(flag.startswith("-") for flag in flags):
        return None
    type_name = next((module.dotted(keyword.value) for keyword in call.keywords if keyword.arg == "type"), "str")
    return _Argument(flags, evaluator.keywords(module, call), type_name)


def _default(argument: _Argument) -> Values:
    implied = {"store_true": False, "store_false": True}.get(str(only(argument.keywords.get("action"))))
    values = otherwise(argument.keywords.get("default"), known(implied))
    return _converted(argument, values) if isinstance(only(values), str) else values


def _converted(argument: _Argument, values: Values) -> Values:
    return compute(int, values) if argument.type_name == "int" else values if argument.type_name == "str" else UNKNOWN


def _given(argument: _Argument, flags: set[str], words: Sequence[Text]) -> Values:
    """Empty if the command line does not have the option."""
    for index, word in reversed(list(enumerate(words))):
        name, attached = word.split("=")
        if name.chars not in flags and not name.chars.startswith("--") and word.chars[:2] in argument.flags:
            name, attached = word[:2], word[2:]
        abbreviates = name.chars not in flags and len(name.chars) > 2 and name.chars.startswith("--")
        if any(flag.startswith(name.chars) if abbreviates else flag == name.chars for flag in argument.flags):
            following = takewhile(lambda text: not re.match(r"-\D", text.chars), words[index + 1 :])
            return _parsed(argument, [attached] if attached else list(following))
    return ()


def _parsed(argument: _Argument, texts: list[Text]) -> Values:
    action = only(otherwise(argument.keywords.get("action"), known("store")))
    if action in ("store_true", "store_false"):
        return known(action == "store_true")
    several = only(otherwise(argument.keywords.get("nargs"), known("?"))) != "?"
    texts = texts if several else texts[:1]
    if action != "store" or not texts or not all(text.known for text in texts):
        return UNKNOWN
    items = tuple(_converted(argument, (Value(text.chars, text.span),)) for text in texts)
    return known(items) if several else items[0]
