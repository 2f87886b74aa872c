"""Parses `Text` with tree-sitter-bash."""

import re

import tree_sitter
import tree_sitter_bash
from tree_sitter import Node

from ..text import Text

_PARSER = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))
_NOT_PLAIN_ASCII = re.compile("[^\t\n -~]")


def parse(script: Text) -> Node:
    # With one byte for each character, a node's byte offsets index `script`.
    return _PARSER.parse(_NOT_PLAIN_ASCII.sub("_", script.chars).encode() + b"\n").root_node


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
