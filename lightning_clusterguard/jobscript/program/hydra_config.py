"""Composes a Hydra configuration: defaults lists, `@package`, overrides and plain interpolations."""

import glob
import os
import posixpath
import re
from dataclasses import dataclass
from functools import cache

from ..text import Text
from .invocation import Invocation
from .values import UNKNOWN, Missing, Table, Values, known, nested, only, otherwise, plain
from .yaml_values import read_word

_OVERRIDE = re.compile(r"(?P<prefix>~|\+{0,2})(?P<key>[\w./@-]+)(=|$)")
_PACKAGE = re.compile(r"\A(?:\s*#.*\n)*?\s*#\s*@package\s+(\S+)")
_INTERPOLATION = re.compile(r"\$\{(?:oc\.decode:\$\{(?P<decoded>oc\.env:[^{}]+)\}|(?P<plain>[^{}]+))\}")
_NO_SUCH_FILE = "?"
_MOST_FILES = 200
_MOST_HOPS = 8


class _NotFollowedError(Exception):
    """The configuration uses a part of Hydra that is not modelled."""


@dataclass(frozen=True)
class _Entry:
    """One line of a defaults list."""

    group: str
    choices: tuple[str, ...] | None
    package: str | None = None
    optional: bool = False
    overrides: bool = False


def _flag(invocation: Invocation, *names: str) -> Text | None:
    words = [word.text for word in invocation.arguments]
    for index, word in enumerate(words):
        name, value = word.split("=")
        if name.chars in names:
            return value or next(iter(words[index + 1 :]), word)
    return None


def overrides_only(invocation: Invocation) -> Table:
    """What the command line alone says."""
    config = Table(open=True)
    for _, key, value in _overrides(invocation):
        if value and "." in key:
            config = config.merged(nested(key.split("."), _override_value(value)))
    return config


def for_main(invocation: Invocation, program_path: str, folder: object, name: object) -> Table:
    """The configuration that `@hydra.main(config_path=folder, config_name=name)` passes on."""
    folder = given.chars if (given := _flag(invocation, "--config-path", "-cp")) else folder
    name = given.chars if (given := _flag(invocation, "--config-name", "-cn")) else name
    composer = _Composer(invocation, os.path.join(os.path.dirname(os.path.abspath(program_path)), str(folder)))
    try:
        if not isinstance(folder, str) or not isinstance(name, str) or _flag(invocation, "--config-dir", "-cd"):
            raise _NotFollowedError("it is not known which file it starts from")
        config = composer.compose(name)
    except _NotFollowedError as error:
        invocation.gaps.append(f"the Hydra configuration was not composed: {error}")
        config = Table(open=True)
    if invocation.open_ended:
        config = Table(open=True)
    for prefix, key, value in _overrides(invocation):
        if not composer.is_group(key) and not (config.open and value and "." not in key and value.integer is None):
            values = _override_value(value) if value and prefix != "~" else UNKNOWN
            config = config.merged(nested(key.split("."), values))
    return _Resolver(config, invocation).table(config, 0)


def _overrides(invocation: Invocation) -> list[tuple[str, str, Text | None]]:
    matches = ((word, _OVERRIDE.match(word.chars)) for word in invocation.arguments if not word.chars.startswith("-"))
    return [(m["prefix"], m["key"], w.text.split("=")[1]) for w, m in matches if m and (m[3] or m["prefix"] == "~")]


def _override_value(value: Text) -> Values:
    is_sweep = "," in value.chars and value.chars[:1] not in "[{'\"$"
    return UNKNOWN if is_sweep else known(value.chars) if value.chars.startswith("${") else read_word(value)


class _Composer:
    def __init__(self, invocation: Invocation, folder: str) -> None:
        self._invocation, self._folder, self._files_left = invocation, folder, _MOST_FILES
        self._chosen: dict[str, tuple[str, ...] | None] = {}

    def is_group(self, key: str) -> bool:
        return "/" in key or "@" in key or (key.isidentifier() and os.path.isdir(f"{self._folder}/{key}"))

    def compose(self, name: str) -> Table:
        appended = []
        for prefix, key, value in _overrides(self._invocation):
            if not self.is_group(key) or key.startswith("hydra/"):
                continue
            choices = _choices(read_word(value)) if value and prefix != "~" else ()
            if prefix == "+":
                group, at, package = key.partition("@")
                appended.append(_Entry("/" + group, choices, package if at else None))
            else:
                self._chosen[key] = choices
        if not self._invocation.files.locate(self._path(name)):
            raise _NotFollowedError(f"`{name}` was not found")
        config = Table()
        for part in self._expand(name, "", appended):
            config = config.merged(part)
        return config

    def _path(self, name: str) -> str:
        return f"{self._folder}/{name.removesuffix('.yaml')}.yaml"

    def _expand(self, name: str, package: str, appended: list[_Entry], *, placed: bool = False) -> list[Table]:
        """The file `name` and those that it names, in the order in which they are merged."""
        self._files_left -= 1
        if self._files_left < 0:
            raise _NotFollowedError(f"it takes more than {_MOST_FILES} files")
        content = self._invocation.read_config(self._path(name))
        header = None if content.open or placed else _PACKAGE.match(self._invocation.configs[-1].text.chars)
        if header and header[1] != "_group_":
            package = header[1].removeprefix("_global_").strip(".")
        entries = _entries(content.get("defaults"))
        entries += [] if any(entry.choices == ("_self_",) for entry in entries) else [_Entry("", ("_self_",))]
        own = Table({key: values for key, values in content.entries.items() if key != "defaults"}, content.open)
        here = posixpath.dirname(name)
        for entry in reversed([entry for entry in entries if entry.overrides]):
            self._chosen.setdefault(self._key(entry, here), entry.choices)
        parts: list[Table] = []
        # Last to first, as Hydra does, so that an experiment's overrides are known before the groups that they change.
        for entry in reversed([entry for entry in entries + appended if not entry.overrides]):
            found = [_placed(own, package)] if entry.choices == ("_self_",) else self._entry(entry, here, package)
            parts = found + parts
        return parts

    def _key(self, entry: _Entry, here: str) -> str:
        return posixpath.join("/", here, entry.group).strip("/") + (f"@{entry.package}" if entry.package else "")

    def _entry(self, entry: _Entry, here: str, parent: str) -> list[Table]:
        key = self._key(entry, here)
        choices = self._chosen.get(key, entry.choices) if entry.group else entry.choices
        if key.split("/")[0] == "hydra":
            return []
        parts = []
        for choice in (_NO_SUCH_FILE,) if choices is None else choices:
            relative = posixpath.join(entry.group, choice)
            name = posixpath.normpath(posixpath.join("/", here, relative)).lstrip("/")
            below = posixpath.dirname(relative).replace("/", ".") if entry.package is None else entry.package
            package = f"{parent}.{below.replace('_here_', '')}".rpartition("_global_")[2]
            if self._invocation.files.locate(self._path(name)):
                parts += self._expand(name, package, [], placed=entry.package is not None)
            elif choices is None or not entry.optional:
                reason = f"the choice for `{key}` is not known" if choices is None else f"`{name}.yaml` was not found"
                if not self._stays_in_its_package(posixpath.dirname(name)):
                    raise _NotFollowedError(reason)
                parts.append(_placed(Table(open=True), package))
        return parts

    def _stays_in_its_package(self, group: str) -> bool:
        """Whether, going by the group's other files, an unread one sets nothing outside the group's own key."""
        paths = glob.glob(os.path.join(glob.escape(self._folder), glob.escape(group), "*.yaml"))[:_MOST_FILES]
        texts = (self._invocation.files.sources.read(path).text.chars for path in paths)
        return bool(group and paths) and not any("_global_" in text for text in texts)


def _placed(content: Table, package: str) -> Table:
    keys = [key for key in package.split(".") if key]
    return nested(keys, known(content)) if keys else content


def _choices(values: Values) -> tuple[str, ...] | None:
    data = plain(values[0])
    names = () if data is None else tuple(map(str, data if isinstance(data, list) else [data]))
    return None if isinstance(data, Missing) or any(re.search(r"[$?,]", name) for name in names) else names


def _entries(defaults: Values) -> list[_Entry]:
    entries, listed = [], only(defaults)
    for item in map(only, listed) if isinstance(listed, tuple) else ():
        if isinstance(item, str):
            name, at, package = item.partition("@")
            entries.append(_Entry("", _choices(known(name)), package if at else None))
        elif isinstance(item, Table) and len(item.entries) == 1:
            ((key, values),) = item.entries.items()
            *words, target = key.split() or [""]
            group, at, package = target.partition("@")
            entries.append(
                _Entry(group, _choices(values), package if at else None, "optional" in words, "override" in words)
            )
        else:
            raise _NotFollowedError("a defaults list has an entry of an older form")
    return entries


class _Resolver:
    def __init__(self, config: Table, invocation: Invocation) -> None:
        self._config, self._invocation = config, invocation
        self.table = cache(self._table)

    def _table(self, table: Table, depth: int) -> Table:
        return Table({key: self._values(values, depth, 0) for key, values in table.entries.items()}, table.open)

    def _values(self, values: Values, depth: int, hops: int) -> Values:
        data = only(values)
        if isinstance(data, Table):
            # The Trainer's arguments are near the top, and a table that holds itself has no bottom.
            return known(self.table(data, depth + 1)) if depth < 3 and not hops else UNKNOWN
        if not isinstance(data, str) or ("${" not in data and data != "???"):
            return values
        match = _INTERPOLATION.fullmatch(data)
        if not match or hops == _MOST_HOPS:
            return UNKNOWN
        reference = match["decoded"] or match["plain"]
        if reference.startswith("oc.env:"):
            text = self._invocation.state.get(reference[7:].partition(",")[0].strip())
            return known(only(read_word(text))) if text else UNKNOWN
        return self._values(otherwise(self._config.at(*reference.split(".")), UNKNOWN), depth, hops + 1)
