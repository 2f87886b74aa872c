"""`[ ... ]`, `[[ ... ]]` and `test`."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from tree_sitter import Node

from ..text import Text
from . import arithmetic
from .expansion import Expander
from .state import Status

_NUMERIC = {"-eq": "==", "-ne": "!=", "-lt": "<", "-le": "<=", "-gt": ">", "-ge": ">="}
_FILE_TEST = re.compile("-[defrswxL]")


def truth(holds: object) -> Status:
    return Status.YES if holds else Status.NO


def combine(left: Status, right: Status, *, both: bool) -> Status:
    """`left && right` if `both`, else `left || right`."""
    decisive = Status.NO if both else Status.YES
    order = (decisive, Status.UNDECIDED, Status.EITHER, Status.USUALLY, decisive.negated())
    return min(left, right, key=order.index)


def test_node(node: Node, expander: Expander) -> Status:
    parts = node.children
    if node.type in ("test_command", "parenthesized_expression"):
        if parts[0].type == "((":
            return test_number(expander.calculate(node))
        return test_node(parts[1], expander) if len(parts) == 3 else Status.UNDECIDED
    if node.type == "unary_expression" and parts[0].type == "!":
        return test_node(parts[1], expander).negated()
    if node.type == "binary_expression" and len(parts) == 3:
        sign = expander.source(parts[1]).chars
        if sign in ("&&", "-a", "||", "-o"):
            return combine(test_node(parts[0], expander), test_node(parts[2], expander), both=sign in ("&&", "-a"))
    operands = parts if node.type in ("unary_expression", "binary_expression") else [node]
    if operands[0].type == "unary_expression":  # The parser reads `! a = b` as `(! a) = b`.
        operands = [*operands[0].children, *operands[1:]]
    if any(operand.type.endswith("_expression") for operand in operands):
        return Status.UNDECIDED
    # The parser leaves an expansion on the right of `==` unread, as a pattern.
    if any(o.type in ("regex", "extglob_pattern") and re.search("[$\"']", expander.source(o).chars) for o in operands):
        return Status.UNDECIDED
    return test_words([expander.text(operand) for operand in operands])


def test_number(value: Text) -> Status:
    return truth(value.integer) if value.known else Status.UNDECIDED


def test_words(words: Sequence[Text]) -> Status:
    chars = [word.chars for word in words]
    if chars[:1] == ["!"]:
        return test_words(words[1:]).negated()
    if len(chars) == 2 and _FILE_TEST.fullmatch(chars[0]):
        return Status.EITHER
    if len(chars) == 2 and chars[0] in ("-n", "-z") and words[1].has_characters:
        return truth(chars[0] == "-n")
    if not all(word.known for word in words):
        return Status.UNDECIDED
    match chars:
        case [value] | ["-n", value]:
            return truth(value)
        case ["-z", value]:
            return truth(not value)
        case [left, "=" | "==" | "!=" as sign, right] if left == right or not fnmatchcase(left, right):
            return truth((left == right) != (sign == "!="))
        case [left, sign, right] if sign in _NUMERIC:
            result = arithmetic.apply(_NUMERIC[sign], words[0].integer, words[2].integer)
            return Status.UNDECIDED if result is None else truth(result)
    return Status.UNDECIDED
