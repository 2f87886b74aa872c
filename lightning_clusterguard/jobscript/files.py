"""Finds the files that a script names, without knowing from where it will be submitted."""

import os
from functools import cache, cached_property

from .shell.state import SUBMIT_FOLDER
from .sources import Source, Sources, UnreadableError
from .text import computed, has_hole


class Files:
    def __init__(self, script_path: str, sources: Sources) -> None:
        self.sources, self._script_path = sources, script_path
        self.locate = cache(self._locate)

    @cached_property
    def _submit_folders(self) -> list[str]:
        """The current folder, the script's own, and those above it up to the root of its repository."""
        folders = [os.path.dirname(os.path.abspath(self._script_path))]
        while not os.path.exists(os.path.join(folders[-1], ".git")):
            if (parent := os.path.dirname(folders[-1])) == folders[-1]:
                return [os.getcwd(), folders[0]]
            folders.append(parent)
        return [os.getcwd(), *folders]

    def _locate(self, path: str) -> str | None:
        """The file on this machine, named as the user would. `path` is absolute, or starts with SUBMIT_FOLDER."""
        if has_hole(path):
            return None
        relative = path.removeprefix(SUBMIT_FOLDER)
        for candidate in [path] if relative == path else (folder + relative for folder in self._submit_folders):
            if os.path.isfile(candidate := os.path.normpath(candidate)):
                return os.path.relpath(candidate) if candidate.startswith(os.getcwd() + os.sep) else candidate
        return None

    def read(self, path: str) -> Source:
        if not (found := self.locate(path)):
            raise UnreadableError("it was not found")
        return self.sources.read(found)


def shown(path: str) -> str:
    return str(computed(path.removeprefix(SUBMIT_FOLDER + "/")))
