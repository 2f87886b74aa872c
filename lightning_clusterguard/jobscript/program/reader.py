"""From a command line to the Trainers that it builds."""

from dataclasses import dataclass, field

from ...settings import DEFAULTS
from ..files import Files, shown
from ..sources import Source, UnreadableError
from ..trace import Run
from . import hydra_config, lightning_cli
from .evaluation import Evaluator
from .invocation import Invocation
from .locating import locate_entry, with_imports
from .modules import Project
from .survey import Survey, imports_lightning, survey
from .trainers import Trainer, cli_trainer, find_trainers
from .values import Table, known, only

_LIGHTNING_1 = ("gpus", "tpu_cores", "ipus", "num_processes", "distributed_backend")


@dataclass
class Program:
    trainers: list[Trainer] = field(default_factory=list)
    survey: Survey = field(default_factory=Survey)
    readable: bool = False
    gaps: list[str] = field(default_factory=list)
    """Why some settings could not be seen."""


def read_program(run: Run, files: Files, gpus: int | None) -> Program:
    invocation = Invocation(run.arguments, run.state, files, gpus)
    program = Program(gaps=invocation.gaps)
    sources: list[Source] = []
    try:
        entry = locate_entry(run, files)
        sources = with_imports(entry, files)
        program.readable = True
        if imports_lightning(sources) or "hydra" in entry.source.text.chars:
            program.trainers = find_trainers(Evaluator(Project(entry, files), invocation))
    except UnreadableError as error:
        program.readable = False
        program.gaps.append(f"`{shown(run.program.chars)}` was not read: {error}")
    except RecursionError:
        program.gaps.append(f"`{shown(run.program.chars)}` is nested too deeply to follow")
    if not program.trainers and (not program.readable or imports_lightning(sources)):
        program.trainers = _from_command_line(invocation)
    if any(
        only(t.arguments.entries.get(name, known(None))) is not None for t in program.trainers for name in _LIGHTNING_1
    ):
        program.gaps.append("the Trainer has arguments of Lightning 1, such as `gpus`")
        program.trainers = [Trainer(Table(open=True))]
    program.survey = survey([*sources, *invocation.configs], run.arguments)
    return program


def _from_command_line(invocation: Invocation) -> list[Trainer]:
    """Flags that only LightningCLI has, or Hydra overrides of the Trainer's own names, stand for an unread program."""
    words = [word.chars for word in invocation.arguments]
    if lightning_cli.subcommand(invocation) or any(word.startswith("--trainer.") for word in words):
        trainer = cli_trainer(invocation, Table(open=True))
    else:
        trainer = Trainer(hydra_config.overrides_only(invocation).table("trainer"))
    return [trainer] if any(name in trainer.arguments.entries for name in DEFAULTS) else []
