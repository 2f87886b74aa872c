"""How much a script may ask of the reader. docs/check.md states each limit."""

MAX_FILE_BYTES = 1_000_000
MAX_NESTING = 60
MAX_EXPANSION = 100_000
MAX_STEPS = 50_000
MAX_NODES = 100_000


class LimitError(Exception):
    """The input is past a limit. The message names it."""
