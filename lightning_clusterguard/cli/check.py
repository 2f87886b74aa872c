"""`clusterguard check`."""

import argparse
import re
import shlex
import sys

from .. import config
from ..jobscript.checker import Request, check
from ..jobscript.limits import LimitError
from ..jobscript.options import Option, read_options
from ..jobscript.slurm_options import SBATCH, invalid_values
from ..jobscript.sources import UnreadableError
from ..jobscript.text import Word, computed
from ..settings import DEFAULTS
from .formats import FORMATS, Refusal

CLEAN, ERRORS, UNUSABLE = 0, 1, 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("scripts", nargs="+", metavar="JOB_SCRIPT")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--format", choices=FORMATS, default="text")
    output.add_argument("--diff", action="store_true", help="print each finding's first fix as a patch")
    parser.add_argument(
        "--ignore", type=_codes, action="extend", default=[], metavar="CODES", help="such as CG107,CG603"
    )
    parser.add_argument(
        "--sbatch", type=_sbatch_options, default=[], metavar="OPTIONS", help="sbatch's command line: --sbatch='-N 4'"
    )
    trainer = parser.add_argument_group("the Trainer's arguments, which replace what the program shows")
    trainer.add_argument("--devices", type=_devices, help="a count, a list such as 0,1, or auto")
    trainer.add_argument("--num-nodes", type=_num_nodes, help="a count, or auto")
    trainer.add_argument("--accelerator", type=_name, help="such as gpu or cpu")
    trainer.add_argument("--strategy", type=_name, help="such as ddp or ddp_spawn")


def _codes(text: str) -> list[str]:
    codes = config.split_codes(text)
    if not all(re.fullmatch("[A-Z]+[0-9]+", code) for code in codes):
        raise argparse.ArgumentTypeError(f"{text!r} is no list of codes such as CG107,CG603")
    return codes


def _name(text: str) -> str:
    if not text.isidentifier():
        raise argparse.ArgumentTypeError(f"{text!r} is no name as Lightning registers them, such as gpu or ddp")
    return text.lower()


def _num_nodes(text: str) -> int | str:
    if not re.fullmatch("auto|-1|[1-9][0-9]{0,5}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a count above 0 nor auto")
    return text if text == "auto" else int(text)


def _devices(text: str) -> int | str:
    if listed := re.fullmatch(r"\[([0-9, ]*[0-9]),?\]|([0-9]+(,[0-9]*)+)", text):
        return f"{listed[1]}," if listed[1] else text
    return _num_nodes(text)


def _sbatch_options(text: str) -> list[Option]:
    options = read_options([Word(computed(word), computed(word)) for word in shlex.split(text)], SBATCH)
    reasons = [reason for _, reason in (*options.rejected, *invalid_values(options))]
    reasons += [f"`{word.text}` is not an option of sbatch" for word in (*options.foreign, *options.rest)]
    if reasons:
        raise argparse.ArgumentTypeError(reasons[0])
    return options.given


def run(args: argparse.Namespace) -> int:
    supplied = {name: getattr(args, name) for name in DEFAULTS if getattr(args, name) is not None}
    request = Request(supplied, args.sbatch, {*config.ignored_codes(), *args.ignore})
    output = FORMATS[args.format](sys.stderr if args.diff else sys.stdout)
    status, faulty = CLEAN, []
    for path in args.scripts:
        try:
            report = check(path, request)
            output.add(report)
            faulty += [path] if report.problems else []
            status = max(status, ERRORS if report.count("error") else CLEAN)
        except (UnreadableError, LimitError) as error:
            output.refuse(Refusal(path, str(error)))
            status = UNUSABLE
    output.finish()
    if args.diff:
        from ..jobscript.patch import patch

        # A patch has to match the file byte for byte, whatever the terminal's encoding.
        sys.stdout.buffer.write(patch(faulty, request).encode(errors="surrogateescape"))
    return status
