"""A configuration file whose name is known only in part, and what holds whichever of the files it is."""

import glob
import os
import re
from collections.abc import Sequence
from itertools import chain, islice

from ..files import Files
from .values import UNKNOWN, Table, Values, known, only, plain, union

_MOST_CHOICES = 64
_MOST_NAMES = 1000
_MOST_BYTES = 100_000


def matching(files: Files, path: str) -> list[str]:
    """The files that a path with holes may name. None of them if there are too many, or if the job may add one."""
    start, *others = re.split("[\0-\3]+", path)
    if not start.startswith("/") or not others or not others[-1].endswith((".yaml", ".yml")):
        return []
    folder, stem = os.path.split(start)
    if not (found := files.folder(folder)):
        return []
    start = os.path.join(found, stem)
    patterns = (glob.iglob(glob.escape(start) + end, recursive=True) for end in ("*", "*/**/*"))
    names = list(islice(chain(*patterns), _MOST_NAMES))
    paths = sorted(name for name in names if name.endswith(others[-1]) and os.path.isfile(name))
    may_grow = any(written.startswith(start) and written.endswith((others[-1], "*")) for written in files.written)
    too_many = len(names) == _MOST_NAMES or len(paths) > _MOST_CHOICES or sum(map(os.path.getsize, paths)) > _MOST_BYTES
    return [] if too_many or may_grow else paths


def any_of(tables: Sequence[Table], done: dict[tuple[Table, ...], Table] | None = None) -> Table:
    """Each key has every value that it has in one of them."""
    done = {} if done is None else done  # YAML aliases put one table in many places.

    def either(found: list[Values]) -> Values:
        if all(values is found[0] for values in found):
            return found[0]
        if len(inner := [data for values in found if isinstance(data := only(values), Table)]) == len(found):
            return known(any_of(inner, done))
        lists: dict[str, Values] = {}  # `union` tells lists apart by identity, and each file may have its `[0, 1]`.
        distinct = union(
            lists.setdefault(repr(items), values) if isinstance(items := plain(values[0]), list) else values
            for values in found
        )
        return UNKNOWN if distinct[1:] and any(isinstance(value.data, Table) for value in distinct) else distinct

    if (key := tuple(tables)) not in done:
        names = dict.fromkeys(name for table in tables for name in table.entries)
        entries = {name: either([table.get(name) for table in tables]) for name in names}
        done[key] = Table(entries, any(table.open for table in tables))
    return done[key]
