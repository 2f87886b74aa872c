"""What a shell knows at one point of a script."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import TYPE_CHECKING

from tree_sitter import Node

from ..text import ANY_WORDS, UNKNOWN, Text, computed, hole, join

if TYPE_CHECKING:
    from ..launch_lines import LaunchLine

SUBMIT_FOLDER = "/SLURM_SUBMIT_DIR"
"""Stands for the folder from which the job is submitted, until a file is looked for."""

Value = tuple[Text, ...]
"""The elements of an array. A plain variable has one, and an unset variable none."""


class Status(Enum):
    YES = auto()
    NO = auto()
    USUALLY = auto()
    """An ordinary command, which scripts expect to succeed."""
    EITHER = auto()
    """A test for a file. The job is meant to run both ways."""
    UNDECIDED = auto()
    """A test of a value that the script does not show."""

    def negated(self) -> "Status":
        return {Status.YES: Status.NO, Status.NO: Status.YES, Status.USUALLY: Status.EITHER}.get(self, self)


@dataclass
class State:
    variables: dict[str, Value] = field(default_factory=dict)
    """A name that is missing here may come from the submitter's environment."""
    exported: set[str] = field(default_factory=set)
    exports_all: bool = False
    functions: dict[str, tuple[Node, Text]] = field(default_factory=dict)
    arguments: Value = (computed(ANY_WORDS),)
    script_name: Text = field(default_factory=lambda: computed(UNKNOWN))
    folder: str = SUBMIT_FOLDER
    """The working directory. It may have holes."""
    defaults: dict[int, str] = field(default_factory=dict)
    """Where a `${NAME:-default}` that was taken is written, with its name. All shells of a script share it."""
    opaque: bool = False
    """Whether code that was not read may have set variables."""
    launchers: "tuple[LaunchLine, ...]" = ()
    """What started this shell, outermost first. The shell only hands it on."""
    undecided: bool = False
    """Whether this point is reached only under a condition that could not be worked out."""
    ended: str = ""
    """The builtin, such as `exit`, that has cut the script short."""

    def copy(self) -> "State":
        return replace(
            self, variables=dict(self.variables), exported=set(self.exported), functions=dict(self.functions)
        )

    def child(self, exports: Mapping[str, Value] | None = None) -> "State":
        """What a program that this shell starts inherits."""
        kept = {name: value for name, value in self.variables.items() if name in self.exported or not value}
        variables = {**kept, **(exports or {})}
        return replace(self, variables=variables, exported=set(variables), functions=dict(self.functions))

    def get(self, name: str) -> Text | None:
        value = self.variables.get(name)
        return value[0] if value else None

    def has_changed(self, names: Iterable[str], before: Mapping[str, Value]) -> bool:
        return any(join(self.variables.get(name, ())).chars != join(before.get(name, ())).chars for name in names)

    def export(self, variables: Mapping[str, Value]) -> None:
        self.variables |= variables
        self.exported |= variables.keys()

    def change_folder(self, target: Text) -> None:
        self.folder = self.path_of(target)

    def path_of(self, name: Text) -> str:
        return os.path.join(self.folder, name.chars) if name[:1].known else name.chars

    def become_one_of(self, branches: Sequence["State"]) -> None:
        """Keep what holds after any of `branches`."""
        live = [branch for branch in branches if not branch.ended] or branches[:1]
        first = live[0]
        self.variables = {
            name: _common([branch.variables.get(name) for branch in live])
            for name in {name for branch in live for name in branch.variables}
        }
        self.exported = {name for branch in live for name in branch.exported}
        self.functions = {name: body for branch in live for name, body in branch.functions.items()}
        self.arguments = first.arguments if _agree([b.arguments for b in live]) else (computed(ANY_WORDS),)
        self.folder = first.folder if all(branch.folder == first.folder for branch in live) else UNKNOWN
        self.opaque = any(branch.opaque for branch in live)
        self.ended = first.ended


def _agree(values: Sequence[Value | None]) -> bool:
    return len({None if value is None else tuple(text.chars for text in value) for value in values}) == 1


def _common(values: Sequence[Value | None]) -> Value:
    if all(value is values[0] for value in values) or _agree(values):
        return values[0] or ()
    return (hole(*(text for value in values for text in value or ())),)
