"""The CLUSTERGUARD variables. They are read on each use, so a script may set them itself."""

import math
import os
from typing import Literal

Mode = Literal["on", "warn", "strict", "off"]

VARIABLES = ("CLUSTERGUARD", "CLUSTERGUARD_IGNORE", "CLUSTERGUARD_ROLLCALL", "CLUSTERGUARD_TIMEOUT")
_MODES: dict[str, Mode] = {
    **dict.fromkeys(("", "on", "1", "true", "yes"), "on"),
    **dict.fromkeys(("off", "0", "false", "no"), "off"),
    "warn": "warn",
    "strict": "strict",
}


def _word(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def mode() -> Mode:
    return _MODES.get(_word("CLUSTERGUARD"), "on")


def split_codes(text: str) -> list[str]:
    return text.upper().replace(",", " ").split()


def ignored_codes() -> set[str]:
    return set(split_codes(_word("CLUSTERGUARD_IGNORE")))


def rollcall_enabled() -> bool:
    return _MODES.get(_word("CLUSTERGUARD_ROLLCALL")) != "off"


def rollcall_timeout() -> float | None:
    try:
        seconds = float(_word("CLUSTERGUARD_TIMEOUT"))
    except ValueError:
        return None
    return seconds if 0 < seconds < math.inf else None


def unusable_values() -> dict[str, str]:
    """Each variable whose value means nothing, with what it may be."""
    expected = {}
    if _word("CLUSTERGUARD") not in _MODES:
        expected["CLUSTERGUARD"] = "on, warn, strict or off"
    if _MODES.get(_word("CLUSTERGUARD_ROLLCALL")) not in ("on", "off"):
        expected["CLUSTERGUARD_ROLLCALL"] = "0 or 1"
    if _word("CLUSTERGUARD_TIMEOUT") and rollcall_timeout() is None:
        expected["CLUSTERGUARD_TIMEOUT"] = "a number of seconds above 0"
    return expected
