"""Finds a program's file, and the project's own files that it imports."""

import os
import re
from dataclasses import dataclass

from ..files import Files
from ..sources import Source, UnreadableError
from ..trace import Run

_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+import[ \t(]+(\w*)|import[ \t]+([\w.]+))", re.M)
_MOST_IMPORTS = 60


@dataclass(frozen=True)
class Entry:
    source: Source
    roots: list[str]
    """The folders in which imports are looked for."""
    function: str = ""
    """What a console script calls."""


def locate_entry(run: Run, files: Files) -> Entry:
    roots = [run.state.folder, os.path.join(run.state.folder, "src")]
    name, function = run.program.chars, ""
    if run.kind == "command":
        name, function = _console_script(os.path.basename(name), run.state.folder, files)
    if run.kind == "script":
        source = files.read(run.state.path_of(run.program.text))
    elif path := locate_module(f"{name}.__main__", "", roots, files) or locate_module(name, "", roots, files):
        source = files.sources.read(path)
    else:
        raise UnreadableError("it was not found")
    folder = os.path.dirname(os.path.abspath(source.path))
    return Entry(source, [folder, *roots, os.path.dirname(folder)], function)


def _console_script(command: str, folder: str, files: Files) -> tuple[str, str]:
    """The module and function. All three files spell it `command = module:function`, give or take quotes."""
    declaration = re.compile(rf"""(?<![\w.-]){re.escape(command)}["']?\s*=\s*["']?([\w.]+):(\w+)""")
    for name in ("pyproject.toml", "setup.cfg", "setup.py"):
        path = files.locate(os.path.join(folder, name))
        if path and (match := declaration.search(files.sources.read(path).text.chars)):
            return match[1], match[2]
    raise UnreadableError("it is no Python file, and no console script of this project")


def with_imports(entry: Entry, files: Files) -> list[Source]:
    sources, tried = [entry.source], {"lightning", "pytorch_lightning", "torch"}
    for source in sources:
        for origin, member, whole in _IMPORT.findall(source.text.chars):
            for name in (whole,) if whole else (origin, origin + "." * bool(origin.strip(".")) + member):
                if name in tried or name.partition(".")[0] == "lightning" or len(sources) == _MOST_IMPORTS:
                    continue
                tried.update([] if name.startswith(".") else [name])
                if (path := locate_module(name, source.path, entry.roots, files)) and all(
                    path != s.path for s in sources
                ):
                    try:
                        sources.append(files.sources.read(path))
                    except UnreadableError:
                        continue
    return sources


def locate_module(name: str, importer: str, roots: list[str], files: Files) -> str | None:
    if dots := len(name) - len(name.lstrip(".")):
        roots = [os.path.join(os.path.dirname(os.path.abspath(importer)), *[".."] * (dots - 1))]
    stems = (os.path.join(root, *name.lstrip(".").split(".")) for root in roots)
    return next(filter(None, (files.locate(stem + end) for stem in stems for end in (".py", "/__init__.py"))), None)
