"""Finding the Trainer's arguments. The job starts 2 nodes x 4 tasks throughout."""

import pytest
from hydra import compose, initialize_config_dir

from tests.jobscript.conftest import program, verdict

JOB = "#SBATCH --nodes=2 --ntasks-per-node=4 --gpus-per-node=4\nsrun "
FITS, TWO_DEVICES, ONE_NODE = "2 nodes x 4 tasks = 8 ranks", "CG101", "CG102"
NO_DEVICES = "not checked: `devices`"
PARSER = """
import argparse, sys
parser = argparse.ArgumentParser()
parser.add_argument("-g", "--gpus-per-node", type=int, default=2)
parser.add_argument("--nodes", dest="n", type=int, default=2)
parser.add_argument("--ids", type=int, nargs="+")
parser.add_argument("--debug", action="store_true")
args = parser.parse_args()
"""
ONE_GPU = "os.environ['CUDA_VISIBLE_DEVICES'] = '0'"
FROM_ARGS = "Trainer(devices=args.gpus_per_node, num_nodes=args.n)"


@pytest.mark.parametrize(
    ("before", "trainer", "arguments", "expected"),
    [
        ("N = 2", "Trainer(devices=N * 2, num_nodes=N)", "", FITS),
        ("", "Trainer(devices=[0, 1], num_nodes=2)", "", TWO_DEVICES),
        ("", 'Trainer(devices="0,1,2,3", num_nodes=2)', "", FITS),
        ("", "Trainer(devices=-1, num_nodes=2)", "", FITS),
        ("", "Trainer(devices=list(range(2)), num_nodes=2)", "", TWO_DEVICES),
        ("", 'Trainer(accelerator="cpu", num_nodes=2, strategy="ddp")', "", "CG101"),
        ("", 'Trainer(devices=torch.cuda.device_count(), num_nodes=int(os.environ["SLURM_NNODES"]))', "", FITS),
        ("", 'Trainer(devices=4, num_nodes=int(os.getenv("SLURM_JOB_NUM_NODES", 1)))', "", FITS),
        ("", 'Trainer(devices=int(os.environ.get("GPUS", 1)), num_nodes=2)', "", NO_DEVICES),
        ("options = dict(devices=2, num_nodes=2)", "Trainer(**options)", "", TWO_DEVICES),
        ('options = {"devices": 2, "num_nodes": 2}\noptions["devices"] = 4', "Trainer(**options)", "", FITS),
        ('options = {"devices": 2}\noptions.update(load())', "Trainer(**options)", "", NO_DEVICES),
        ("def mix(a, b):\n  for k in b: a[k] = b[k]\nkw = {'devices': 2}\nmix(kw, x)", "Trainer(**kw)", "", NO_DEVICES),
        ("n = 2\nif big(): n = 4", "Trainer(devices=n, num_nodes=2)", "", NO_DEVICES),
        ("n = 2\nif big(): n = 3", "Trainer(devices=n, num_nodes=2)", "", TWO_DEVICES),
        ("n = 2\nn *= 2", "Trainer(devices=n, num_nodes=2)", "", FITS),
        ("n = 2\ndef grow():\n  global n\n  n = 4\ngrow()", "Trainer(devices=n, num_nodes=2)", "", FITS),
        ("def make(n, nodes=1):\n  return Trainer(devices=n, num_nodes=nodes)", "make(4)", "", ONE_NODE),
        ("def unused():\n  Trainer(devices=4, num_nodes=2).fit()", "Trainer(devices=4)", "", ONE_NODE),
        ("Trainer(devices=1).test(model)", "Trainer(devices=4)", "", ONE_NODE),
        ("from lightning.pytorch.strategies import DDPStrategy", "Trainer(strategy=DDPStrategy())", "", ONE_NODE),
        ("from settings import GPUS", "Trainer(devices=GPUS, num_nodes=2)", "", TWO_DEVICES),
        ("", "Trainer(**parse())", "devices=2 num_nodes=2", TWO_DEVICES),
        ("", "Trainer(gpus=2)", "", NO_DEVICES),
        (PARSER, FROM_ARGS, "", TWO_DEVICES),
        (PARSER, FROM_ARGS, "--gpus-per-node=$SLURM_GPUS_PER_NODE --lr $LR", FITS),
        (PARSER, FROM_ARGS, "-g 2 -g4", FITS),
        (PARSER, FROM_ARGS, "--gpus 4 --nodes 1", ONE_NODE),
        (PARSER, FROM_ARGS, '"$@"', NO_DEVICES),
        (PARSER + "parser.add_argument('data')\nargs = parser.parse_args()", FROM_ARGS, "$TMPDIR/data", TWO_DEVICES),
        (PARSER + "parser.add_argument('data')\nargs = parser.parse_args()", FROM_ARGS, "$DATA", NO_DEVICES),
        ("", "Trainer(accelerator='mps' if torch.backends.mps.is_available() else 'gpu', num_nodes=2)", "", FITS),
        (PARSER, FROM_ARGS, '-g 2 --nodes 2 "$@"', TWO_DEVICES),
        (PARSER, "Trainer(devices=args.ids, num_nodes=2)", "--ids 0 1 2 3 --debug", FITS),
        (PARSER, "Trainer(devices=2 if args.debug else 4, num_nodes=2)", "--debug", TWO_DEVICES),
        (PARSER + "if args.debug: sys.exit()", FROM_ARGS, "--debug", "not checked: no Trainer"),
        (PARSER + f"if args.debug: {ONE_GPU}", "Trainer(num_nodes=2)", "", FITS),
        (PARSER + f"if args.debug: {ONE_GPU}", "Trainer(num_nodes=2)", "--debug", NO_DEVICES),
        (f"if small(): {ONE_GPU}", "Trainer(num_nodes=2)", "", NO_DEVICES),
        (f"class M(torch.nn.Module):\n  def __init__(s): {ONE_GPU}\nM()", "Trainer(num_nodes=2)", "", NO_DEVICES),
        (PARSER + "args.gpus_per_node = count()", FROM_ARGS, "", NO_DEVICES),
        (PARSER + "for k, v in load(): setattr(args, k, v)", FROM_ARGS, "", NO_DEVICES),
        (PARSER + "vars(args).update(load())", FROM_ARGS, "", NO_DEVICES),
        ('del os.environ["SLURM_NTASKS"]', "Trainer(devices=2)", "", "not checked: the program changes"),
        ('os.environ["SLURM_JOB_NAME"] = "bash"', "Trainer(devices=2)", "", "not checked: the program changes"),
        ("import opt_out", "Trainer(devices=2)", "", "not checked: the program chooses"),
        ("", "Trainer(devices=2, plugins=[LightningEnvironment()])", "", "not checked: the program chooses"),
    ],
)
def test_python(check_job, before, trainer, arguments, expected):
    files = {"settings.py": "GPUS = 2\n", "opt_out.py": "SLURMEnvironment.detect = lambda: False\n"}
    assert verdict(check_job(f"{JOB}python train.py {arguments}", program(trainer, before), files)).startswith(expected)


@pytest.mark.parametrize("command", ["python -m tool", "python -m tool.cli", "run-tool", "--chdir=out run-tool"])
def test_a_package_is_followed_from_its_entry(check_job, command):
    files = {
        "pyproject.toml": '[project.scripts]\nrun-tool = "tool.cli:main"\n',
        "src/tool/__main__.py": "from .cli import main\nmain()\n",
        "src/tool/cli.py": "from tool import loop\ndef main():\n  loop.run(4)\nif __name__ == '__main__':\n  main()\n",
        "src/tool/loop.py": "import lightning as L\ndef run(devices):\n  L.Fabric(devices=devices).launch()\n",
    }
    assert verdict(check_job(JOB + command, files=files)) == ONE_NODE


@pytest.mark.parametrize(
    ("script", "before", "arguments", "compared"),
    [
        ("--nodes=1 --ntasks=4\n", "SLURMEnvironment.detect = lambda: False", "", True),
        ("--nodes=1\n", "", "plugins=[LightningEnvironment()]", True),
        ("--nodes=1\n", "", "plugins=[LightningEnvironment()], num_nodes=2", False),
        ("--nodes=2\n", "", "plugins=[LightningEnvironment()]", False),
        ("--nodes=1 --ntasks=2\nsrun ", "", "plugins=[LightningEnvironment()]", False),
        ("--nodes=1\n", "SLURMEnvironment.detect = lambda: True", "", False),
        ("--nodes=1\n", "SLURMEnvironment.detect = lambda: False or flip()", "", False),
        ("--nodes=1\n", "SLURMEnvironment.detect = lambda: False", "plugins=[MPIEnvironment()]", False),
        ("--nodes=1\n", "class Mine(LightningEnvironment): pass", "plugins=Mine()", False),
        ("--nodes=1\n", "del os.environ['SLURM_NTASKS']", "plugins=LightningEnvironment()", False),
    ],
)
def test_a_program_that_ignores_slurm_is_compared_where_it_runs_alone(check_job, script, before, arguments, compared):
    imports = "from lightning.pytorch.plugins.environments import LightningEnvironment, MPIEnvironment\n"
    train = program(f"Trainer(devices=2, {arguments})", imports + before)
    expected = "no launcher, Lightning runs 2 ranks" if compared else "not checked: the program ch"
    assert verdict(check_job(f"#SBATCH {script}python train.py", train)).startswith(expected)


@pytest.mark.parametrize(
    ("words", "asks"), [('"$@"', True), ("--gpus-per-node $1", True), ("--gpus-per-node $(cat n) # or $1", False)]
)
def test_a_launch_that_hangs_on_the_scripts_arguments_asks_for_them(check_job, words, asks):
    text = verdict(check_job(f"{JOB}python train.py {words}", program(FROM_ARGS, PARSER)))
    assert text.startswith("not checked")
    assert ("give the script's arguments after `--`" in text) == asks


def test_lightnings_slurm_environment_needs_srun(check_job):
    train = program("Trainer(devices=2, plugins=[SLURMEnvironment()])")
    assert verdict(check_job("#SBATCH --ntasks-per-node=2\npython train.py", train)) == "CG109"


CLI = "from lightning.pytorch.cli import LightningCLI\nLightningCLI({})\n"
CONFIGS = {
    "base.yaml": "n: &n 2\ntrainer:\n  devices: *n\n  num_nodes: 2\n",
    "four.yaml": "trainer: {devices: 4}\n",
    "merged.yaml": "x: &x {devices: 2, num_nodes: 2}\ntrainer:\n  <<: *x\n  devices: 4\n",
    "section.yaml": "fit:\n  trainer:\n    devices: 4\n",
    "trainer.yaml": "devices: 4\nnum_nodes: 2\n",
    "windows.yaml": b"\xef\xbb\xbftrainer:\r\n  devices: 4\r\n  num_nodes: 2\r\n",
    "interpolated.yaml": "trainer:\n  devices: ${data.gpus}\n  num_nodes: 2\n",
    "tabs.yaml": "trainer:\n\tdevices: 4\n",
}


@pytest.mark.parametrize(
    ("keywords", "arguments", "expected"),
    [
        ("", "fit", ONE_NODE),
        ('trainer_defaults={"num_nodes": 2}', "fit", FITS),
        ('parser_kwargs={"default_config_files": ["x.yaml"]}', "fit", NO_DEVICES),
        ("", "fit --trainer.devices 4 --trainer.num_nodes=$SLURM_NNODES", FITS),
        ("", "fit --trainer.devices=[0,1] --trainer.num_nodes=2", TWO_DEVICES),
        ("", "fit --trainer.num_nodes=-1", FITS),
        ("", "fit -c base.yaml", TWO_DEVICES),
        ("", "fit -c base.yaml --config=four.yaml", FITS),
        ("", "fit --trainer.devices=4 --config base.yaml", TWO_DEVICES),
        ("", "fit --config base.yaml --trainer.devices=4", FITS),
        ("", 'fit --config base.yaml "$@"', NO_DEVICES),
        ("", "fit --config merged.yaml", FITS),
        ("", "--config section.yaml fit", ONE_NODE),
        ("", "fit --trainer trainer.yaml", FITS),
        ("", "fit --config windows.yaml", FITS),
        ("", "fit --config interpolated.yaml", NO_DEVICES),
        ("", "fit --config base.yaml --config $EXPERIMENT", NO_DEVICES),
        (
            "",
            "fit -c tabs.yaml",
            f"{NO_DEVICES} and `num_nodes` could not be determined (`tabs.yaml` was not read: it is not valid",
        ),
    ],
)
def test_lightning_cli(check_job, keywords, arguments, expected):
    assert verdict(check_job(f"{JOB}python train.py {arguments}", CLI.format(keywords), CONFIGS)).startswith(expected)


@pytest.mark.parametrize("arguments", ["fit --trainer.devices=2", "++trainer.devices=2"])
def test_flags_of_an_unread_program_count(check_job, arguments):
    assert verdict(check_job(f"{JOB}installed-tool {arguments}")) == TWO_DEVICES


HYDRA = """
import hydra
def train(cfg):
    hydra.utils.instantiate(cfg.trainer, logger=False).fit(model)
@hydra.main(version_base="1.3", config_path="conf", config_name="main")
def main(cfg):
    train(cfg)
if __name__ == "__main__":
    main()
"""
HYDRA_FILES = {
    "conf/main.yaml": "defaults: [_self_, trainer: default, model: a, experiment: null, optional local: x]\ngpus: 3\n",
    "conf/last.yaml": "defaults: [trainer: ddp]\ntrainer: {devices: 5}\n",
    "conf/pair.yaml": "defaults: [trainer: default, optional fit: '${trainer}_${model}', model: a, experiment: null]\n",
    "conf/fit/ddp_a.yaml": "# @package trainer\ndevices: 7\n",
    "conf/model/a.yaml": "devices: 9\n",
    "conf/trainer/default.yaml": "_target_: lightning.pytorch.Trainer\ndevices: 1\nnum_nodes: 1\n",
    "conf/trainer/ddp.yaml": "defaults: [default]\ndevices: 4\nstrategy: ddp\n",
    "conf/trainer/linked.yaml": "defaults: [default]\ndevices: ${gpus}\n",
    "conf/experiment/big.yaml": "# @package _global_\ndefaults:\n  - override /trainer: ddp\ntrainer: {num_nodes: 2}\n",
    "conf/site/two.yaml": "# @package trainer\nnum_nodes: 6\n",
}


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("main", ""),
        ("last", ""),
        ("main", "trainer=ddp"),
        ("main", "trainer=ddp trainer.devices=2 ++trainer.num_nodes=3"),
        ("main", "trainer=linked"),
        ("main", "trainer=linked gpus=7"),
        ("main", "experiment=big"),
        ("main", "experiment=big trainer=linked"),
        ("main", "+site=two"),
        *[("pair", overrides) for overrides in ("", "trainer=ddp", "experiment=big")],
    ],
)
def test_hydra_composes_as_hydra_does(check_job, tmp_path, name, overrides):
    # No choice fits 9 nodes, so there is always a finding to carry the arguments.
    script = f"#SBATCH -N9\nsrun python train.py -cn {name} {overrides}"
    arguments = check_job(script, HYDRA, HYDRA_FILES).problems[0].trainer.arguments
    with initialize_config_dir(str(tmp_path / "conf"), version_base="1.3"):
        real = compose(name, overrides.split()).trainer
    assert [value.data for key in ("devices", "num_nodes") for value in arguments.get(key)] == [
        real.devices,
        real.num_nodes,
    ]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("experiment=big model=$MODEL", FITS),
        ("experiment=$NAME site=$SITE", NO_DEVICES),
        ("experiment=$NAME", FITS + ", with any of the files for `experiment=...`"),
        ("experiment=big trainer.devices=2,4", NO_DEVICES),
        ("experiment=big ${@:1}", NO_DEVICES),
        ("-m hydra/launcher=submitit_slurm", "not checked: the program starts"),
    ],
)
def test_hydra_leaves_open_what_it_cannot_see(check_job, overrides, expected):
    assert verdict(check_job(f"{JOB}python train.py {overrides}", HYDRA, HYDRA_FILES)).startswith(expected)


@pytest.mark.parametrize(
    ("load", "text", "expected"),
    [
        ("yaml.load(f, Loader=yaml.BaseLoader)", "n: 04", FITS),
        ("yaml.load(f, yaml.CBaseLoader)", "n: 010", "10"),
        ("yaml.load(f, Mine)", "n: 010", "10"),
        ("yaml.load(f, yaml.BaseLoader)", "{n: 4, small: false}", "2"),
        ("yaml.load(f, yaml.BaseLoader)", "{n: 4, <<: {small: true}}", FITS),
        ("yaml.load(f, yaml.FullLoader)", "{n: 4, small: false}", FITS),
        ("yaml.load(f, yaml.CLoader if fast() else yaml.Loader)", "n: 4", FITS),
        ("yaml.load(f, loader())", "n: 2", NO_DEVICES),
        *[("ruamel.yaml.safe_load(f)", f"n: {number}", NO_DEVICES) for number in ("010", "0o4", "1:0")],
        ("yaml.safe_load(f)", "n: '010'", "10"),
        ("OmegaConf.from_dotlist(['n=010'])", "", NO_DEVICES),
        ("OmegaConf.from_dotlist(['n=4', 'small=no'])", "", NO_DEVICES),
    ],
)
def test_scalars_on_which_the_readers_of_yaml_differ(check_job, load, text, expected):
    before = "import yaml, ruamel.yaml\nfrom omegaconf import OmegaConf\nclass Mine(yaml.BaseLoader): pass\n"
    before += f"f = open('c.yaml')\nc = {load}"
    train = program("Trainer(devices=2 if c.get('small') else int(c['n']), num_nodes=2)", before)
    report = check_job(f"{JOB}python train.py", train, {"c.yaml": text})
    devices = [str(value.data) for problem in report.problems for value in problem.trainer.arguments.get("devices")]
    assert devices == [expected] if expected.isdigit() else verdict(report).startswith(expected)


EXPERIMENT = "# @package _global_\ndefaults: [override /trainer: ddp]\nseed: {}\ntrainer: {{{}}}\n"


@pytest.mark.parametrize(
    ("choice", "other", "expected"),
    [
        ("$1", "num_nodes: 2", FITS),
        ("$1", "num_nodes: 2, devices: [0, 1, 2, 3]", FITS),
        ("$1", "num_nodes: 2, devices: 2", NO_DEVICES),
        ("$1", "max_epochs: 1", "not checked: `num_nodes`"),
        ("b$1", "max_epochs: 1", FITS),
        ("more/$1", "max_epochs: 1", ONE_NODE),
        ("none_$1", "num_nodes: 2", NO_DEVICES),
        ("$1 trainer.num_nodes=2", "max_epochs: 1", FITS),
    ],
)
def test_an_unknown_experiment_is_any_of_the_files(check_job, choice, other, expected):
    files = HYDRA_FILES | {"conf/experiment/more/other.yaml": EXPERIMENT.format(1, other)}
    report = check_job(f"{JOB}python train.py experiment={choice}", HYDRA, files)
    assert verdict(report).startswith(expected)
    assert not report.count("error")


LOADS = """
import argparse, yaml
from omegaconf import OmegaConf
parser = argparse.ArgumentParser()
parser.add_argument("command")
parser.add_argument("--config", type=str)
name = parser.parse_args().config
"""


@pytest.mark.parametrize(
    "train",
    [
        CLI.format(""),
        program("Trainer(**yaml.safe_load(open(name))['trainer'])", LOADS),
        program("Trainer(**OmegaConf.load(name).trainer)", LOADS),
    ],
    ids=["LightningCLI", "yaml", "OmegaConf"],
)
@pytest.mark.parametrize(
    ("before", "name", "expected"),
    [
        ("", "runs/fold$SLURM_ARRAY_TASK_ID.yaml", FITS + ", with any of the files for `runs/fold....yaml`"),
        ("", "runs/$1.yaml", NO_DEVICES),
        ("", "runs/small$1.yaml", TWO_DEVICES),
        ("", "$1.yaml", NO_DEVICES),
        ("cp $1 runs/fold9.yaml", "runs/fold$2.yaml", NO_DEVICES),
        ("envsubst <a >runs/small$1.yaml", "runs/small$1.yaml", NO_DEVICES),
    ],
)
def test_a_name_that_is_known_in_part_is_any_of_the_files(check_job, train, before, name, expected):
    sizes = {"fold0": [0, 1, 2, 3], "fold1": [0, 1, 2, 3], "small": 2}
    files = {f"runs/{stem}.yaml": f"trainer: {{devices: {size}, num_nodes: 2}}" for stem, size in sizes.items()}
    report = check_job(JOB.replace("srun", f"{before}\nsrun") + f"python train.py fit --config {name}", train, files)
    assert verdict(report).startswith(expected)
    assert not report.count("error")


RESUME = 'MORE=""; if [ -f last ]; then MORE="--debug"; fi'


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (f"\n{RESUME}\nsrun python train.py -g 4 $MORE", FITS),
        (f"\n{RESUME}\nsrun python train.py $MORE", TWO_DEVICES),
        ('\nA=(-g 4); [ -n "$1" ] && A+=(--debug)\nsrun python train.py "${A[@]}"', FITS),
        ('\nC="srun python train.py -g4"; case $1 in a) C="$C --debug";; esac\n$C', FITS),
        ("\nif test -f a; then A=1 B=3; else A=2 B=2; fi\nsrun python train.py -g $((A + B))", FITS),
        ("\nA=; test -f a || A=-g4\nsrun python train.py $A", NO_DEVICES),
        ("\nif test -f a; then A=-g4; else A=$1; fi\nsrun python train.py $A", NO_DEVICES),
        ("\nA=-g2; while read x; do [ $x ] && A=-g4; done <a\nsrun python train.py $A", NO_DEVICES),
        ("\nA=; " + "test -f a && A+=' --debug'; " * 5 + "\nsrun python train.py $A", NO_DEVICES),
        (" --array=0,2-4:2%1\nG=(4 2 4 2 4)\nsrun python train.py -g ${G[$SLURM_ARRAY_TASK_ID]}", FITS),
        (" --array=0-1\nG=(4 2)\nsrun python train.py -g ${G[$SLURM_ARRAY_TASK_ID]}", NO_DEVICES),
        (" --array=1-999999999\nsrun python train.py -g $SLURM_ARRAY_TASK_ID", NO_DEVICES),
        ("\nsrun python train.py -g $(nvidia-smi -L | wc -l)", FITS),
        ("\nsrun python train.py -g $(nvidia-smi | wc -l)", NO_DEVICES),
        (" --exclusive\nsrun python train.py -g $(nvidia-smi --list-gpus | wc -l)", NO_DEVICES),
    ],
)
def test_values_that_the_script_works_out(check_job, script, expected):
    report = check_job(JOB.removesuffix("\nsrun ") + script, program(FROM_ARGS, PARSER))
    assert verdict(report).startswith(expected)
    assert len(report.outcomes) == 1


def test_the_program_reads_what_torchrun_sets(check_job):
    train = program("Trainer(devices=int(os.environ['LOCAL_WORLD_SIZE']), num_nodes=int(os.getenv('WORLD_SIZE')) // 4)")
    script = "#SBATCH -N1\nexport WORLD_SIZE=8\ntorchrun --standalone --nproc-per-node=4 train.py"
    assert verdict(check_job(script, train)) == "1 node x 4 processes = 4 ranks"


def test_a_key_that_only_some_of_the_files_have_leaves_the_earlier_value(check_job):
    files = CONFIGS | {"runs/a.yaml": "trainer: {devices: 4}", "runs/b.yaml": "trainer: {max_epochs: 1}"}
    report = check_job(f"{JOB}python train.py fit -c base.yaml -c runs/$1.yaml", CLI.format(""), files)
    assert verdict(report).startswith(NO_DEVICES)
