"""How much work one program may take. It is counted, not timed, so that every machine gives the same answer."""

MAX_STEPS = 60_000
MAX_ENTRIES = 250_000


class TooLongError(Exception):
    """Following the program is past a limit. The message names it."""


class Budget:
    def __init__(self) -> None:
        self._steps, self._entries = 0, 0.0

    def spend(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise TooLongError(f"following the program takes more than the limit of {MAX_STEPS:,} steps")

    def handle(self, entries: float) -> None:
        """One step may go through a whole dict, scope or class. Work that is quicker than reading a key counts less."""
        self._entries += entries
        if self._entries > MAX_ENTRIES:
            raise TooLongError(f"following the program handles more than the limit of {MAX_ENTRIES:,} names and keys")
