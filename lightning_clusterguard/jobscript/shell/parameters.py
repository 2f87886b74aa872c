"""The value of a shell parameter, and whether it counts as set."""

import os
import re
from fnmatch import fnmatchcase

from ..text import ANY_WORDS, UNKNOWN, Text, computed, hole, join
from .state import State, Value

_SET_BY_BASH = re.compile(r"\W|RANDOM|SECONDS|USER|UID|HOSTNAME|PATH|PPID|OPTARG|OPTIND")
_LONGEST_TRIMMED = 1000


def variable(state: State, name: str) -> Value:
    if name in ("0", "BASH_SOURCE"):
        return (state.script_name,)
    if name.isdecimal():
        before = state.arguments[: int(name[:9])]
        return (hole(),) if any(ANY_WORDS in text.chars for text in before) else before[int(name[:9]) - 1 :]
    if name == "#":
        return (computed(len(state.arguments)) if all(text.known for text in state.arguments) else hole(),)
    if name == "PWD":
        return (computed(state.folder),)
    if name == "HOME" and name not in state.variables:
        return (computed(os.path.expanduser("~")),)
    return state.variables.get(name, (computed(UNKNOWN),))


def is_present(state: State, name: str, value: Value, *, empty_counts: bool) -> bool | None:
    """Whether `${name:-default}` takes the variable. What the script never sets is taken to be unset."""
    from_submitter = ANY_WORDS in state.arguments[0].chars if state.arguments else False
    if (name.isdecimal() and name != "0") or name in ("@", "*"):
        if from_submitter:
            return False
    elif name.isidentifier() and name not in state.variables and name not in ("HOME", "PWD", "BASH_SOURCE"):
        if state.opaque or name.startswith(("SLURM", "CUDA_")) or _SET_BY_BASH.fullmatch(name):
            return None
        return False
    text = join(value)
    if text.has_characters:
        return True
    return bool(text.chars or (value and empty_counts)) if text.known else None


def trim(text: Text, sign: str, pattern: str) -> Text:
    if re.search(r"""[$`'"\\(]""", pattern) or len(text.chars) > _LONGEST_TRIMMED:
        return hole()
    sizes = range(len(text.chars) + 1)
    for size in reversed(sizes) if len(sign) == 2 else sizes:
        cut = size if "#" in sign else len(text.chars) - size
        removed, kept = (text[:cut], text[cut:]) if "#" in sign else (text[cut:], text[:cut])
        if fnmatchcase(removed.chars, pattern):
            return kept
    return text
