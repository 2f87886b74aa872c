"""The reader against the real argparse, click and typer."""

import pytest

from tests.program.conftest import HEAD

ARGPARSE = """
import argparse
def on(text): return text.lower() in ("yes", "true")
common = argparse.ArgumentParser(add_help=False)
common.add_argument("-N", "--nodes", type=int, default="1")
parser = argparse.ArgumentParser(parents=[common])
group = parser.add_argument_group("hardware")
group.add_argument("-g", "--gpus-per-node", dest="g", type=int, default=8)
parser.add_argument("--ids", type=int, nargs="+")
parser.add_argument("--half", action=argparse.BooleanOptionalAction, default=False)
parser.add_argument("--double", type=on, default="no")
parser.add_argument("--one", dest="g", action="store_const", const=1)
parser.add_argument("name", nargs="?", default="x")
{}
args, rest = parser.parse_known_args()
g = args.g // 2 if args.half else args.g * 2 if args.double else args.g
Trainer(devices=args.ids or g, num_nodes=args.nodes + (args.name == "y"))
"""
SUBCOMMANDS = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--nodes", type=int, default=1)
commands = parser.add_subparsers(dest="command")
for name, default in (("small", 1), ("large", 8)):
    one = commands.add_parser(name)
    one.add_argument("--devices", type=int, default=default)
    one.set_defaults(run=lambda args: Trainer(devices=args.devices, num_nodes=args.nodes))
args = parser.parse_args()
args.run(args)
"""


@pytest.mark.parametrize(
    ("change", "arguments"),
    [
        ("", ""),
        ("", "y -g2 -N=3"),
        ("", "--gpus 2 --other 4 --nodes=2 -g 6 --half"),
        ("", "--half --no-half --double True"),
        ("", "--ids 0 1 --one"),
        ("", "-g 4 --one"),
        ("parser.add_argument('-i', dest='ids', type=int, action='append')", "-i 0 -i 2"),
        ("parser.add_argument('-i', dest='ids', type=int, action='extend', nargs='*')", "--ids 3 -i 0 1 -i"),
        ("parser.add_argument('-i', dest='ids', type=int, action='append')\nparser.set_defaults(ids=[5])", "-i 0"),
        ("parser.set_defaults(g=4, nodes='2')", ""),
        ("sys.argv += ['-g', '4']", "-g 2"),
        ("sys.argv.extend(['--nodes', str(2)])", ""),
        ("sys.argv.insert(1, '-g4')", ""),
        ("sys.argv = sys.argv[:1] + ['-g4']", "-N 3"),
        ("from sys import argv\nargv.append('-g4')", "-g 2"),
    ],
)
def test_argparse(agree, change, arguments):
    agree(HEAD + ARGPARSE.format(change), arguments)


@pytest.mark.parametrize("arguments", ["small", "--nodes 2 large", "large --devices 3"])
def test_argparse_subcommands(agree, arguments):
    agree(HEAD + SUBCOMMANDS, arguments)


@pytest.mark.parametrize(
    ("change", "arguments"),
    [
        ("sys.argv.append(''.join(sorted('4')).join(['-g', '']))", "-g 2"),
        ("del sys.argv[1:]", "-g 2"),
        ("sys.argv[2] = '4'", "-g 2"),
        ("sys.argv.pop()", "-g2"),
        ("parser.set_defaults(**dict(zip('g', [4])))", ""),
        ("parser._actions[2].default = 4", ""),
        ("for action in parser._actions: action.default = action.default and 4", ""),
        ("parser.fromfile_prefix_chars = '@'", "@options"),
        (
            "class A(argparse.Action):\n  def __call__(self, p, n, v, o): n.g = 4\n"
            "parser.add_argument('--x', action=A)",
            "--x 1",
        ),
    ],
)
def test_argparse_is_left_open_where_it_is_not_followed(agree, change, arguments):
    agree(HEAD + ARGPARSE.format(change), arguments, {"options": "-g4\n"}, exact=False)


CLICK = """
import click
@click.command({settings})
@click.argument("name", default="x")
@click.option("-d", "--devices", default=8{option})
@click.option("--num-nodes", "nodes", type=click.IntRange(1), default=1)
@click.option("--half/--whole", default=False)
@click.option("--debug", is_flag=True)
def main(name, devices, nodes, half, debug):
    Trainer(devices=1 if debug else devices // 2 if half else devices, num_nodes=nodes + (name == "y"))
main()
"""
CLICK_GROUP = """
import click
@click.group()
@click.option("--verbose", is_flag=True)
def cli(verbose): pass
@cli.command()
@click.option("--devices", type=int, default=2)
@click.pass_context
def train_small(context, **options): Trainer(**options)
@click.command()
@click.option("--devices", type=int, default=8)
def other(devices): Trainer(devices=devices, num_nodes=2)
cli.add_command(other, "large")
cli()
"""
TYPER = """
import typer
from typing import Annotated, Optional
app = typer.Typer()
@app.command()
def train(
    name: str,
    devices: int = typer.Option(8, "--gpus", "-g"),
    num_nodes: Annotated[int, typer.Option(help="how many")] = 1,
    extra: Optional[int] = None,
    half: bool = False,
):
    Trainer(devices=devices // 2 if half else devices, num_nodes=num_nodes + (extra or 0) + (name == "y"))
"""
SECOND = "@app.command('other')\ndef second(devices: int = 3): Trainer(devices=devices)\n"


@pytest.mark.parametrize("arguments", ["", "y -d2 --num-nodes=3", "--devices 4 --half", "--half --whole", "--debug y"])
def test_click(agree, arguments):
    agree(HEAD + CLICK.format(settings="", option=""), arguments)


@pytest.mark.parametrize("arguments", ["train-small", "--verbose train-small --devices 3", "large"])
def test_click_groups(agree, arguments):
    agree(HEAD + CLICK_GROUP, arguments)


@pytest.mark.parametrize(
    ("settings", "option"),
    [
        ("", ", envvar='TOOL_DEVICES'"),
        ("", ", callback=lambda context, parameter, value: 4"),
        ("context_settings={'default_map': {'devices': 4}}", ""),
        ("context_settings=dict(auto_envvar_prefix='TOOL')", ""),
    ],
)
def test_clicks_other_sources_are_left_open(agree, settings, option):
    agree(HEAD + CLICK.format(settings=settings, option=option), variables={"TOOL_DEVICES": "4"}, exact=False)


@pytest.mark.parametrize(
    ("end", "arguments"),
    [
        ("app()", "x"),
        ("app()", "y -g 4 --num-nodes=2 --half --extra 3"),
        ("typer.run(train)", "--half x --no-half"),
        (SECOND + "app()", "train x --gpus=2"),
        (SECOND + "app()", "other"),
        ("@app.callback()\ndef first(quiet: bool = False): pass\napp()", "--quiet train y"),
    ],
)
def test_typer(agree, end, arguments):
    agree(HEAD + TYPER + end, arguments)
