"""The places where a program builds a `Trainer` or `Fabric`, and with which arguments."""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ...settings import DEFAULTS
from ..text import NOWHERE
from . import lightning_cli
from .evaluation import Evaluator
from .invocation import Invocation
from .modules import Module, Project, Site
from .values import ABSENT, Table, known, only, otherwise
from .yaml_values import read_word

_LIGHTNING_CLASS = re.compile(
    r"(?:lightning|pytorch_lightning|lightning_fabric)\b[\w.]*\.(Trainer|Fabric|LightningCLI)"
)
_CLI_HOOKS = re.compile(
    r"""["']trainer\.(devices|num_nodes|strategy|accelerator)|def (before_)?instantiate_(trainer|classes)"""
)


@dataclass(frozen=True)
class Trainer:
    """A `Trainer` or `Fabric` that the program may build."""

    arguments: Table
    fits: bool = True
    start: int = NOWHERE
    """Where the program builds it."""
    last_argument_end: int = NOWHERE
    """Where a further argument can be written into the call."""
    keyword_spans: Mapping[str, range] = field(default_factory=dict)
    certain: bool = True
    """False if the program may well end without building it."""
    flag_format: str = ""
    """How the command line sets an argument, such as `--trainer.{}={}`."""


def find_trainers(evaluator: Evaluator) -> list[Trainer]:
    """Those that may fit a model, or if there is none, the others."""
    calls, reach = list(evaluator.project.calls()), evaluator.reach
    fits = any(getattr(call.func, "attr", "") == "fit" and reach.may_run(Site(module, call)) for module, call in calls)
    trainers = []
    for module, call in calls:
        kind = _lightning_class(evaluator.project, module, call.func)
        instantiates = module.dotted(call.func).endswith("hydra.utils.instantiate") and call.args
        if not (kind or instantiates) or (runs := reach.runs(Site(module, call))) is False:
            continue
        if not kind:
            trainer = _instantiated(evaluator, module, call, fits)
        elif kind == "LightningCLI":
            trainer = _from_cli(evaluator, module, call)
        else:
            trainer = _called(evaluator, module, call, kind, fits)
        trainers += [replace(trainer, start=module.span(call).start, certain=bool(runs))] if trainer else []
    return [trainer for trainer in trainers if trainer.fits] or trainers


def _called(evaluator: Evaluator, module: Module, call: ast.Call, kind: str, fits: bool) -> Trainer:
    arguments = evaluator.keywords(module, call)
    arguments.open |= bool(call.args) or kind == "subclass"
    spans = {keyword.arg or "**": module.span(keyword.value) for keyword in call.keywords}
    return Trainer(
        _with_command_line(arguments, evaluator),
        fits=kind == "Fabric" or (fits and _may_be_fitted(module, call)),
        last_argument_end=max((span.stop for span in spans.values()), default=module.span(call).stop - 1),
        keyword_spans=spans,
    )


def _lightning_class(project: Project, module: Module, node: ast.expr, depth: int = 3) -> str:
    if match := _LIGHTNING_CLASS.fullmatch(module.dotted(node)):
        return match[1]
    found = project.definition(module, node)
    if found and isinstance(found.node, ast.ClassDef) and depth:
        for base in found.node.bases:
            if kind := _lightning_class(project, found.module, base, depth - 1):
                return kind if kind == "LightningCLI" else "subclass"
    return ""


def _may_be_fitted(module: Module, call: ast.Call) -> bool:
    """False for a Trainer that is seen only to test, validate or predict."""
    parent = module.parents[call]
    if isinstance(parent, ast.Attribute):
        return parent.attr == "fit"
    if not isinstance(parent, ast.Assign) or not isinstance(target := parent.targets[0], ast.Name):
        return True
    mentions = (n for n in module.contents[module.scopes[call]] if isinstance(n, ast.Name) and n.id == target.id)
    methods = {getattr(module.parents[n], "attr", "") for n in mentions if n.lineno > call.lineno}
    return "fit" in methods or not methods & set(lightning_cli.SUBCOMMANDS)


def _with_command_line(arguments: Table, evaluator: Evaluator) -> Table:
    """Behind a `**settings` that is not followed, a word such as `devices=2` names the Trainer's own argument."""
    if not arguments.open or evaluator.hydra:
        return arguments
    for word in evaluator.invocation.arguments:
        key, value = word.text.split("=")
        name = key.chars.lstrip("+").removeprefix("trainer.")
        if value and name in DEFAULTS and name not in arguments.entries:
            arguments.entries[name] = read_word(value)
    return arguments


def _from_cli(evaluator: Evaluator, module: Module, call: ast.Call) -> Trainer:
    given, invocation = evaluator.keywords(module, call), evaluator.invocation
    subclass = evaluator.project.definition(module, call.func)
    parser = given.table("parser_kwargs")
    sources = {module.source.text.chars, subclass.module.source.text.chars if subclass else ""}
    own_init = subclass and any(
        getattr(node, "name", "") == "__init__" for node in subclass.module.contents[subclass.node]
    )
    if (
        any(map(_CLI_HOOKS.search, sources))
        or only(otherwise(given.entries.get("args", ABSENT), known(None))) is not None
    ):
        invocation.gaps.append("the program changes what LightningCLI passes to the Trainer")
        return Trainer(Table(open=True))
    defaults = given.table("trainer_defaults")
    if (
        own_init
        or parser.open
        or parser.entries.keys() - {"parser_mode", "error_handler"}
        or "trainer_class" in given.entries
    ):
        defaults = Table(open=True)
    return cli_trainer(invocation, defaults)


def cli_trainer(invocation: Invocation, defaults: Table) -> Trainer:
    arguments = lightning_cli.trainer_arguments(invocation, defaults)
    fits = lightning_cli.subcommand(invocation) in ("fit", "")
    return Trainer(arguments, fits, flag_format="--trainer.{}={}")


def _instantiated(evaluator: Evaluator, module: Module, call: ast.Call, fits: bool) -> Trainer | None:
    """`hydra.utils.instantiate(cfg.trainer)`."""
    path = ast.unparse(call.args[0])
    if not re.search("trainer|fabric", path, re.I):
        return None
    config = only(evaluator.values(module, call.args[0]))
    section = config if isinstance(config, Table) else Table(open=True)
    target = only(section.get("_target_"))
    may_be_lightnings = _LIGHTNING_CLASS.fullmatch(target) if isinstance(target, str) else section.open
    if not may_be_lightnings:
        return None
    stored = Table(
        {key: evaluator.stored(section.get(key), key) for key in {*section.entries, *DEFAULTS}}, section.open
    )
    arguments = stored.merged(evaluator.keywords(module, call))
    flag_format = f"++{path.partition('.')[2]}.{{}}={{}}" if re.fullmatch(r"\w+(\.\w+)+", path) else ""
    return Trainer(arguments, fits or "fabric" in path, flag_format=flag_format)
