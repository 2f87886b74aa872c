"""What other packages add through entry points."""

import re
from functools import cache
from typing import Any

from .report import warn


@cache
def _entry_points() -> Any:
    """One scan of the installed packages serves both groups."""
    from importlib import metadata  # slow to import, and `clusterguard check` never gets here

    # Parsing every package's file costs three times as much as reading it, and few environments have a plugin.
    declarations = (package.read_text("entry_points.txt") or "" for package in metadata.distributions())
    any_plugin = any(re.search(rf"\[\s*{__package__}\.", text) for text in declarations)
    return metadata.entry_points() if any_plugin else metadata.EntryPoints()


@cache
def load_plugins(group: str) -> dict[str, Any]:
    """The loaded objects by name. The dict is shared, so a caller can drop one that turns out broken."""
    loaded = {}
    for entry in _entry_points().select(group=group):
        try:
            loaded[entry.name] = entry.load()
        except Exception as error:
            warn_of_broken_plugin(group, entry.name, error)
    return loaded


def warn_of_broken_plugin(group: str, name: str, error: Exception) -> None:
    from .rules.faults import broken_plugin  # the rules load their plugins from here

    warn(broken_plugin(group, name, error))
