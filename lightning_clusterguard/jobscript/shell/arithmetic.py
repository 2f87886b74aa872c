"""Bash's integer arithmetic."""

import operator
from collections.abc import Callable

_BINARY: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda a, b: _quotient(a, b),
    "%": lambda a, b: a - b * _quotient(a, b),
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "&&": lambda a, b: bool(a and b),
    "||": lambda a, b: bool(a or b),
}
_LARGEST = 2**63 - 1


def _quotient(dividend: int, divisor: int) -> int:
    """Bash rounds towards zero, and Python down."""
    return abs(dividend) // abs(divisor) * (1 if (dividend < 0) == (divisor < 0) else -1)


def number(chars: str) -> int | None:
    try:
        return int(chars, 8) if chars[:1] == "0" and chars.isdecimal() else int(chars.strip() or "0", 0)
    except ValueError:
        return None


def apply(sign: str, left: int | None, right: int | None) -> int | None:
    if left is None or right is None or (sign in "/%" and right == 0):
        return None
    if sign == "**":
        result = left**right if 0 <= right < 64 else None
    else:
        result = int(_BINARY[sign](left, right)) if sign in _BINARY else None
    return result if result is not None and abs(result) <= _LARGEST else None
