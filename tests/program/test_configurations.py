"""The reader against the real OmegaConf, Hydra and LightningCLI."""

import pytest

from tests.jobscript.conftest import codes, verdict
from tests.program.conftest import HEAD, JOB

FILES = {
    "a.yaml": "gpus: 2\nbig: {n: 3}\ntrainer:\n  devices: ${gpus}\n  num_nodes: 1\n",
    "b.yaml": "trainer:\n  devices: ???\n  num_nodes: ${..big.n}\n",
    "conf/main.yaml": "defaults: [_self_, size: small]\n"
    "trainer:\n  _target_: lightning.Trainer\n  devices: ${size.gpus}\n",
    "conf/typed.yaml": "defaults: [schema, _self_]\ntrainer: {devices: 3}\n",
    "conf/size/small.yaml": "gpus: 2\n",
    "conf/size/large.yaml": "gpus: 4\n",
    "fit.yaml": "trainer:\n  devices: 8\n",
}
OMEGACONF = HEAD + "from omegaconf import OmegaConf, open_dict\nc = OmegaConf.load('a.yaml')\n{}\nTrainer(**c.trainer)"
SCHEMA = """
from dataclasses import dataclass, field
@dataclass
class Section:
    devices: int = 1
    num_nodes: int = 6
@dataclass
class Schema:
    trainer: Section = field(default_factory=Section)
"""


@pytest.mark.parametrize(
    ("change", "arguments"),
    [
        ("", ""),
        ("c.gpus = 4", ""),
        ("c = OmegaConf.merge(c, OmegaConf.load('b.yaml'), OmegaConf.from_cli())", "gpus=[0,1] big.n=5"),
        ("OmegaConf.merge(c, {'gpus': 4})", ""),
        ("OmegaConf.unsafe_merge(c, {'gpus': 4})", ""),
        ("c.merge_with({'trainer': {'num_nodes': 2}})", ""),
        ("c.trainer.merge_with_dotlist(['devices=4'])", ""),
        ("c.merge_with_cli()", "trainer.num_nodes=2"),
        ("c.update(trainer={'num_nodes': 2})", ""),
        ("OmegaConf.update(c, 'trainer.devices', 4)", ""),
        ("OmegaConf.update(c, 'trainer', {'num_nodes': 4}, merge=False)", ""),
        ("OmegaConf.resolve(c)\nc.gpus = 4", ""),
        ("with open_dict(c) as d:\n  d.trainer.num_nodes = OmegaConf.select(c, 'big.m', default=7)", ""),
        ("plain = OmegaConf.to_container(c, resolve=True)\nplain['trainer']['devices'] = 4", ""),
        ("part = {'devices': 4}\nc.trainer = part\npart['devices'] = 5", ""),
        ("del c.trainer['devices']", ""),
        (
            SCHEMA + "c = OmegaConf.merge(OmegaConf.structured(Schema), OmegaConf.from_dotlist(sys.argv[1:]))",
            "trainer.devices=4",
        ),
    ],
)
def test_omegaconf(agree, change, arguments):
    agree(OMEGACONF.format(change), arguments, FILES)


YACS = """
import copy
from yacs.config import CfgNode as CN
defaults = CN({{"NAME": "run"}})
defaults.RUN = part = CN()
part.GPUS, part.NODES = None, 1
c = defaults.clone()
{}
c.freeze()
Trainer(devices=c.RUN.GPUS, num_nodes=c["RUN"]["NODES"])
"""
APPENDED_PAIRS = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("-O", action="append", nargs="*")
for pair in parser.parse_args().O:
    c.merge_from_list(pair)
"""
YACS_FILES = {"a.yaml": "RUN: {GPUS: '(0, 1)'}\n", "b.yaml": "RUN:\n  GPUS: 4\n  NODES: '2'\n", "c.py": "cfg = {}"}


@pytest.mark.parametrize(
    ("change", "arguments", "exact"),
    [
        ("c.RUN.GPUS = 2\npart.NODES = 5", "", True),
        ("c = defaults\npart.GPUS = 3", "", True),
        ("c.merge_from_file('b.yaml')", "", True),
        ("c.merge_from_file('b.yaml')\nc.merge_from_list(sys.argv[1:])", "RUN.NODES 3 NAME other", True),
        ("c.merge_from_list(sys.argv[1:])", "RUN.GPUS [0,1]", True),
        ("c.merge_from_list(['RUN.GPUS', 'auto', 'RUN.NODES', 2])", "", True),
        ("c.merge_from_file('a.yaml')\nc.RUN.GPUS = len(c.RUN.GPUS)", "", True),
        ("c.RUN.merge_from_other_cfg(CN({'GPUS': '8'}))", "", True),
        ("d = copy.deepcopy(c)\nd.merge_from_file('b.yaml')\nc.RUN.GPUS = d.RUN.NODES", "", True),
        ("part.GPUS = [0]\nc = defaults.clone()\npart.GPUS.append(1)", "", True),
        (APPENDED_PAIRS, "-O RUN.GPUS 4 -O RUN.NODES 2", True),
        ("c.copy()['RUN'].GPUS = 6", "", True),
        ("c.RUN.GPUS = 2\nc.merge_from_file('c.py')", "", False),
        ("c.merge_from_other_cfg(CN.load_cfg('RUN: {GPUS: 4}'))", "", False),
        ("c.merge_from_list(os.getenv('NONE', 'RUN.GPUS 4').split())", "", False),
        ("c.register_deprecated_key('RUN.NODES')\nc.merge_from_list(['RUN.NODES', 2, 'RUN.GPUS', 2])", "", False),
    ],
)
def test_yacs(agree, change, arguments, exact):
    agree(HEAD + YACS.format(change), arguments, YACS_FILES, exact=exact)


HYDRA = (
    HEAD
    + """
import hydra
from hydra.utils import instantiate
{before}
@hydra.main(version_base=None, config_path="conf", config_name="main")
def main(cfg):
    {body}
main()
"""
)
STORE = SCHEMA + "from hydra.core.config_store import ConfigStore\nConfigStore.instance().store('schema', Schema)"


@pytest.mark.parametrize(
    ("before", "body", "arguments"),
    [
        ("", "instantiate(cfg.trainer)", "size=large"),
        ("", "instantiate(cfg.trainer, num_nodes=2)", ""),
        ("", "instantiate(cfg.trainer)(devices=4)", "+trainer._partial_=true"),
        ("", "instantiate(cfg.trainer, _partial_=True)(num_nodes=4)", ""),
        ("", "instantiate(cfg)", ""),
        ("", "cfg.merge_with_dotlist(['size.gpus=5']); instantiate(cfg.trainer)", ""),
        ("sys.argv.append('size=large')", "instantiate(cfg.trainer)", ""),
        (STORE, "Trainer(**cfg.trainer)", "-cn typed"),
    ],
)
def test_hydra(agree, before, body, arguments):
    quiet = " hydra/job_logging=none hydra/hydra_logging=none"
    agree(HYDRA.format(before=before, body=body), arguments + quiet, FILES)


def test_hydras_compose(agree):
    source = (
        "import hydra\nwith hydra.initialize('conf', version_base=None):\n  c = hydra.compose('main', ['size=large'])\n"
    )
    agree(HEAD + source + "hydra.utils.instantiate(c.trainer)", files=FILES)


@pytest.mark.parametrize(
    "checkout",
    [
        {},
        {"nemo/__init__.py": "", "nemo/core/config/hydra_runner.py": "", "nemo/core/__init__.py": "not Python at all"},
    ],
    ids=["installed", "in its checkout"],
)
def test_nemos_runner_is_read_as_hydras(check_job, checkout):
    source = HEAD + (
        "from nemo.core.config import hydra_runner\nfrom nemo.utils.trainer_utils import resolve_trainer_cfg\n"
        "@hydra_runner(config_path='conf', config_name='other')\n"
        "def main(cfg): Trainer(**resolve_trainer_cfg(cfg.trainer)).fit(model)\nmain()\n"
    )
    job = JOB + "srun python train.py --config-path=. --config-name=a trainer.num_nodes=2 "
    assert verdict(check_job(job, source, FILES | checkout)) == "CG101"
    assert verdict(check_job(job + "gpus=4", source, FILES | checkout)) == "2 nodes x 4 tasks = 8 ranks"


def test_another_package_named_nemo_is_the_projects_own(agree):
    agree(HEAD + "import nemo\nTrainer(devices=nemo.N)", files={"nemo/__init__.py": "N = 3"})


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("size=large", "2 nodes x 4 tasks"),
        ("-m size=small,small", "CG101"),
        ("-m size=small,large", "not checked: `devices`"),
        ("size=large hydra/launcher=submitit_slurm", "2 nodes x 4 tasks"),
        ("size=large hydra/launcher=submitit_slurm hydra.mode=MULTIRUN", "not checked: the program starts"),
        ("-m hydra/launcher=submitit_local hydra.launcher.tasks_per_node=2", "not checked: the program starts"),
    ],
)
def test_sweeps_and_launchers(check_job, arguments, expected):
    source = HYDRA.format(before="", body="instantiate(cfg.trainer, num_nodes=2).fit(model)")
    assert verdict(check_job(f"{JOB}srun python train.py {arguments}", source, FILES)).startswith(expected)


CLI = (
    HEAD
    + """
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.demos.boring_classes import BoringModel
class Own(LightningCLI):
    {}
Own(BoringModel, seed_everything_default=False, {})
"""
)
ADD = "def add_arguments_to_parser(self, parser): "


@pytest.mark.parametrize(
    ("body", "keywords", "arguments", "variables"),
    [
        ("pass", "", "fit --conf fit.yaml --trainer.num_n=2", {}),
        ("pass", "", "fit", {"PL_TRAINER_DEVICES": "4", "PL_FIT__TRAINER__DEVICES": "4"}),
        ("pass", "args=['fit', '-c', 'fit.yaml']", "fit --trainer.devices=2", {}),
        ("pass", "parser_kwargs={'fit': {'default_config_files': ['fit.yaml']}}", "fit", {}),
        ("pass", "run=False, parser_kwargs={'default_config_files': ['fit.yaml']}", "--trainer.num_nodes 2", {}),
        ("sys.argv.append('--trainer.devices=4')", "", "fit -c fit.yaml", {}),
        (ADD + "parser.set_defaults({'trainer.devices': 4})", "trainer_defaults={'devices': 2}", "fit", {}),
        ("def __init__(self, *a, **k): super().__init__(*a, trainer_defaults={'num_nodes': 2}, **k)", "", "fit", {}),
        ("def before_instantiate_classes(self): self.config[self.subcommand].trainer.devices = 4", "", "fit", {}),
        ("def before_instantiate_classes(self): self.config['fit.trainer.devices'] = 4", "", "fit -c fit.yaml", {}),
        ("def instantiate_trainer(self, **k): return super().instantiate_trainer(num_nodes=2)", "", "fit", {}),
    ],
)
def test_lightning_cli(agree, body, keywords, arguments, variables):
    agree(CLI.format(body, keywords), arguments, FILES, variables)


@pytest.mark.parametrize(
    ("body", "keywords", "variables"),
    [
        ("pass", "parser_kwargs={'default_env': True}", {"PL_FIT__TRAINER__DEVICES": "4"}),
        ("pass", "parser_kwargs={'default_env': True}", {"PL_FIT__CONFIG": "fit.yaml"}),
        ("pass", "", {"JSONARGPARSE_DEFAULT_ENV": "true", "PL_FIT__TRAINER__DEVICES": "4"}),
        (ADD + "parser.add_argument('--n', default=4); parser.link_arguments('n', 'trainer.devices')", "", {}),
    ],
)
def test_lightning_clis_other_sources_are_left_open(agree, body, keywords, variables):
    agree(CLI.format(body, keywords), "fit", FILES, variables, exact=False)


OWN_CLASS = "trainer_class=build"
BUILD = """def build(num_nodes: str = '1', devices: int = 4) -> Trainer:
    return Trainer(devices=devices, num_nodes=num_nodes)
"""


@pytest.mark.parametrize(
    ("keywords", "arguments"),
    [
        ("", "--trainer.num_nodes=auto"),
        ("", "-c auto.yaml"),
        ("", "-c auto.yaml --trainer.num_nodes=-1"),
        ("trainer_defaults={'num_nodes': 'auto'}", ""),
        ("", "--trainer.num_nodes=-1"),
        (OWN_CLASS, "--trainer.num_nodes=auto"),
    ],
)
def test_auto_nodes_are_refused_where_lightning_cli_refuses_them(check_job, really, keywords, arguments):
    source = CLI.format("pass", f"run=False, {keywords}").replace("class Own", BUILD + "class Own")
    report = check_job(f"{JOB}srun python train.py {arguments}", source, {"auto.yaml": "trainer: {num_nodes: auto}"})
    is_refused = really(arguments) is None
    assert set(codes(report)) <= ({"CG631"} if is_refused else set())
    assert codes(report) or not is_refused or "-1" in arguments
