"""Parses `Text` with tree-sitter-bash."""

import re

import tree_sitter
import tree_sitter_bash
from tree_sitter import Node

from ..text import Text

_PARSER = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))
# What the parser gets in place of text that it would misread. The length stays, so its offsets index the script.
_MASKS = (
    (re.compile("[^\t\n -~]"), "_"),  # It counts bytes.
    (re.compile(r"\$(?=\w)"), "_"),  # It cuts `$A/$B.py` after the second `$`, so `$NAME` is expanded from the text.
    (re.compile(r"^([ \t]*)--(?=\w)", re.M), r"\1.."),  # It takes `--name=1` for an assignment.
    (re.compile(r"(?<!\\\n)^\\$", re.M), " "),  # It joins a lone backslash to the line above.
)


def parse(script: Text) -> Node:
    chars = script.chars
    for pattern, mask in _MASKS:
        chars = pattern.sub(mask, chars)
    return _PARSER.parse(chars.encode() + b"\n").root_node


def text_of(node: Node, script: Text) -> Text:
    return script[node.start_byte : node.end_byte]


def descendants(node: Node, *types: str) -> list[Node]:
    found, pending = [], [node]
    while pending:
        current = pending.pop()
        if current.type in types:
            found.append(current)
        pending += reversed(current.children)
    return found


def assigned_names(node: Node, script: Text) -> list[str]:
    """Each variable that the code under `node` may assign."""
    names = [
        text_of(n.children[0], script).chars for n in descendants(node, "variable_assignment", "ERROR") if n.children
    ]
    counted = re.findall(r"(\w+)\s*(?:\+\+|--\s*\)|[-+]=)", text_of(node, script).chars)
    return [name.partition("[")[0] for name in names + counted]
