"""Finds a program's file, and the project's own files that it imports."""

import os
import re

from ..files import Files
from ..sources import Source, UnreadableError
from ..trace import Run

_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+import[ \t(]+(\w*)|import[ \t]+([\w.]+))", re.M)
_MOST_IMPORTS = 60


def locate_entry(run: Run, files: Files) -> tuple[Source, list[str]]:
    """The program's file, and the folders in which its imports are looked for."""
    roots = [run.state.folder, os.path.join(run.state.folder, "src")]
    if run.kind == "command":
        raise UnreadableError("it is not a Python file")
    if run.kind == "script":
        source = files.read(run.state.path_of(run.program.text))
    elif path := locate_module(run.program.chars + ".__main__", "", roots, files) or locate_module(
        run.program.chars, "", roots, files
    ):
        source = files.sources.read(path)
    else:
        raise UnreadableError("it was not found")
    folder = os.path.dirname(os.path.abspath(source.path))
    return source, [folder, *roots, os.path.dirname(folder)]


def with_imports(entry: Source, roots: list[str], files: Files) -> list[Source]:
    sources, tried = [entry], {"lightning", "pytorch_lightning", "torch"}
    for source in sources:
        for origin, member, whole in _IMPORT.findall(source.text.chars):
            for name in (whole,) if whole else (origin, origin + "." * bool(origin.strip(".")) + member):
                if name in tried or name.partition(".")[0] == "lightning" or len(sources) == _MOST_IMPORTS:
                    continue
                tried.update([] if name.startswith(".") else [name])
                if (path := locate_module(name, source.path, roots, files)) and all(path != s.path for s in sources):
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
