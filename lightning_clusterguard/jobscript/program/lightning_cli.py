"""The Trainer's arguments under LightningCLI: defaults, then `--config` files and flags from left to right."""

from ..text import Text
from .invocation import Invocation
from .values import UNKNOWN, Table, nested, only
from .yaml_values import read_word

SUBCOMMANDS = ("fit", "validate", "test", "predict")


def subcommand(invocation: Invocation) -> str:
    return next((word.chars for word in invocation.arguments if word.chars in SUBCOMMANDS), "")


def trainer_arguments(invocation: Invocation, defaults: Table) -> Table:
    arguments, flags = defaults, Table()
    words = [word.text for word in invocation.arguments]
    for word, following in zip(words, [*words[1:], None], strict=True) if words else ():
        name, value = word.split("=")
        value = value or following
        if value is None or not name.chars.startswith("-"):
            continue
        if name.chars in ("--config", "-c"):
            config = invocation.read_config(invocation.state.path_of(value))
            section = config.table(subcommand(invocation)) if subcommand(invocation) in config.entries else config
            arguments = arguments.merged(_trainer_section(section))
        elif name.chars == "--trainer":
            arguments = arguments.merged(_file_or_literal(value, invocation))
        elif name.chars.startswith("--trainer."):
            keys = name.chars.removesuffix("+").split(".")[1:]
            if len(keys) == 1:  # Deeper keys set the arguments of a strategy or plugin, and not its class.
                given = nested(keys, read_word(value) if not name.chars.endswith("+") else UNKNOWN)
                arguments, flags = Table(arguments.entries | given.entries, arguments.open), flags.merged(given)
    if invocation.open_ended:
        return Table({key: arguments.get(key) for key in flags.entries}, open=True)
    return arguments


def _trainer_section(config: Table) -> Table:
    dotted = {key.partition(".")[2]: values for key, values in config.entries.items() if key.startswith("trainer.")}
    return _interpolations_unknown(config.table("trainer").merged(Table(dotted)))


def _file_or_literal(value: Text, invocation: Invocation) -> Table:
    literal = only(read_word(value))
    if isinstance(literal, Table):
        return literal
    return _interpolations_unknown(invocation.read_config(invocation.state.path_of(value)))


def _interpolations_unknown(table: Table) -> Table:
    interpolated = (
        key for key, values in table.entries.items() if isinstance(text := only(values), str) and "${" in text
    )
    return Table(table.entries | dict.fromkeys(interpolated, UNKNOWN), table.open)
