"""How much a script may ask of the reader. docs/check.md states each limit."""

from collections.abc import Iterator
from contextlib import contextmanager

MAX_FILE_BYTES = 1_000_000
MAX_NESTING = 60
MAX_EXPANSION = 100_000
MAX_STEPS = 50_000
MAX_NODES = 100_000
TOO_DEEP = f"it is nested deeper than the limit of {MAX_NESTING} levels"


class LimitError(Exception):
    """The input is past a limit. The message names it."""


class Budget:
    """The work spent on one script, so that loops and recursion end."""

    def __init__(self) -> None:
        self._steps = self._depth = 0

    def spend(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise LimitError(f"following it takes more than the limit of {MAX_STEPS:,} steps")

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.spend()
        if self._depth == MAX_NESTING:
            raise LimitError(TOO_DEEP)
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
