"""The builtins and assignments that change what a shell knows."""

import re
from collections.abc import Sequence

from tree_sitter import Node

from ..text import ANY_WORDS, EMPTY, Text, computed, hole, join
from .conditions import test_words
from .expansion import Expander
from .state import State, Status, Value

_ASKS_THE_MACHINE = ("grep", "which", "type", "hash", "nvidia-smi", "getopts")


def assigned_value(node: Node, expander: Expander, state: State) -> tuple[str, Value]:
    target, sign = node.children[:2]
    name, _, index = expander.source(target).chars.partition("[")
    right = node.child_by_field_name("value")
    before = state.variables.get(name, (hole(),))
    if index:
        return name, (hole(),)
    if right and right.type == "array":
        elements = tuple(word.text for word in expander.words([n for n in right.named_children if n.type != "comment"]))
        return name, before + elements if sign.type == "+=" else elements
    text = expander.text(right)
    return name, (expander.bounded(join([*before[:1], text])) if sign.type == "+=" else text,)


def declare(node: Node, expander: Expander, state: State) -> list[str]:
    """`export`, `declare`, `local`, `readonly` and `unset`. Returns the names."""
    keyword, names, flags = node.children[0].type, [], ""
    for child in node.named_children:
        if child.type == "variable_assignment":
            name, value = assigned_value(child, expander, state)
            followed = not set("iAn") & set(flags) or ("i" in flags and join(value).integer is not None)
            # The parser sometimes ends the value early, and takes its rest for another word.
            whole = not child.next_sibling or child.next_sibling.start_byte > child.end_byte
            state.variables[name] = value if followed and whole else (hole(),)
            names.append(name)
            continue
        for word in expander.words([child]):
            left, right = word.text.split("=")
            if left.chars.startswith("-"):
                flags += left.chars
            elif not left.known:
                state.opaque = True
            else:
                names.append(left.chars)
                state.variables |= {left.chars: (right,)} if right else {}
    if keyword == "unset" and "f" not in flags:
        state.variables |= dict.fromkeys(names, ())
    elif keyword == "export" or "x" in flags:
        state.exported.update(names)
    return names


def run_builtin(words: Sequence[Text], stdin: Text | None, state: State) -> Status | None:
    """None if the command is none of these."""
    name, rest = words[0].chars, words[1:]
    operands = [word for word in rest if not word.chars.startswith("-")]
    match name:
        case "cd" | "pushd" | "popd":
            state.change_folder(operands[0] if operands else hole())
        case "exit" | "return" | "break" | "continue":
            state.ended = name
        case "true" | ":":
            return Status.YES
        case "false":
            return Status.NO
        case "test":
            return test_words(rest)
        case "shift":
            known = all(ANY_WORDS not in text.chars for text in state.arguments)
            steps = rest[0].integer if rest else 1
            state.arguments = state.arguments[steps:] if known and steps is not None else (computed(ANY_WORDS),)
        case "set":
            _set(rest, state)
        case "read" | "mapfile" | "readarray" | "let" | "printf":
            _read(name, rest, stdin, state)
        case _:
            return Status.UNDECIDED if name in _ASKS_THE_MACHINE else None
    return Status.USUALLY


def _set(words: Sequence[Text], state: State) -> None:
    if words and words[0].chars == "--":
        state.arguments = tuple(words[1:])
    elif any(re.fullmatch(r"-\w*a\w*|allexport", word.chars) for word in words):
        state.exports_all = True


def _read(builtin: str, words: Sequence[Text], stdin: Text | None, state: State) -> None:
    if builtin == "printf":
        words = words[1:2] if words and words[0].chars == "-v" else ()
    names = [match[0] for word in words if (match := re.match(r"[A-Za-z_]\w*", word.chars))]
    reads_everything = builtin == "read" and len(names) == 1 and any(word.chars == "" for word in words)
    state.variables |= dict.fromkeys(names, (stdin or EMPTY,) if reads_everything and stdin else (hole(),))
