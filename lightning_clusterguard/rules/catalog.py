"""The list of finding codes. The docstring of the function that reports a code is its manual page."""

import inspect
import pkgutil
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import TypeVar

from ..findings import Finding
from ..launch import Launch
from ..settings import Settings

Rule = Callable[[Launch, Settings], Iterable[Finding]]
_Function = TypeVar("_Function", bound=Callable[..., object])

RULES: dict[str, Rule] = {}
_DOCUMENTED: dict[str, Callable[..., object]] = {}


def page(code: str) -> Callable[[_Function], _Function]:
    """Mark the function that reports `code` from something other than a Launch and Settings."""

    def add(function: _Function) -> _Function:
        _DOCUMENTED[code] = function
        return function

    return add


def rule(code: str) -> Callable[[Rule], Rule]:
    """Mark a function that `judge` runs on every launch."""

    def add(function: Rule) -> Rule:
        RULES[code] = page(code)(function)
        return function

    return add


def pages() -> dict[str, str]:
    """Every code with its page, in order. The first line of a page is its title."""
    package = import_module(__name__.rpartition(".")[0])
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        import_module(module.name)
    return {code: inspect.getdoc(_DOCUMENTED[code]) or "" for code in sorted(_DOCUMENTED)}
