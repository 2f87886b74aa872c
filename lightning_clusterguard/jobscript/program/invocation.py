"""What a program is started with."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..files import shown
from ..shell.state import State
from ..sources import Source, UnreadableError
from ..text import ANY_WORDS, Text
from .locating import ProjectFiles
from .values import Table
from .yaml_values import read_yaml


@dataclass(eq=False, repr=False)
class Invocation:
    words: Sequence[Text]
    state: State
    files: ProjectFiles
    gpus: int | None
    """The GPUs that each process sees."""
    configs: list[Source] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    """Why some settings could not be seen."""

    @property
    def open_ended(self) -> bool:
        """Whether a word with a hole may hold further options, which would replace the program's defaults."""
        previous = ""
        for word in self.words:
            is_value = previous.startswith("-") and "=" not in previous
            if ANY_WORDS in word.chars or not (word[:1].known or is_value):
                return True
            previous = word.chars
        return False

    def read_config(self, path: str, as_text: bool = False) -> Table:
        """A file that cannot be read may set anything."""
        try:
            source = self.files.read(path)
            self.configs.append(source)
            return read_yaml(source, as_text)
        except UnreadableError as error:
            self.gaps.append(f"`{os.path.normpath(shown(path))}` was not read: {error}")
            return Table(open=True)
