"""The accelerator's own checks. They judge the hardware alone, so they need no Neuron software."""

import os
from collections.abc import Iterable, Sequence

from ..launchers import detect_launch
from ..report import Reporter, position
from ..rules import neuron_cores, neuron_host, neuron_workers
from ..rules.catalog import Rule
from ..settings import Settings
from .host import NeuronRequest, read_host

_CORES_EXIST = (
    neuron_host.no_chips,
    neuron_host.no_driver,
    neuron_cores.unusable_variable,
    neuron_cores.too_few_cores,
)
_WORKERS_RUN = (
    *_CORES_EXIST,
    neuron_workers.refused_worker_count,
    neuron_workers.unconfirmed_worker_count,
    neuron_cores.scattered_cores,
    neuron_workers.efa_variables,
)


def check_cores_exist(positions: Sequence[int]) -> None:
    listed = () if isinstance(positions, range) else tuple(positions)
    _enforce(_CORES_EXIST, len(positions), 1, listed, Reporter())


def check_workers(devices: int, nodes: int, positions: tuple[int, ...], reporter: Reporter | None) -> None:
    if not all(isinstance(number, int) and number > 0 for number in (devices, nodes)):
        raise ValueError(f"`num_devices` and `num_nodes` have to be counts above 0, but got {devices!r} and {nodes!r}")
    _enforce(_WORKERS_RUN, devices, nodes, positions if len(positions) == devices else (), reporter or Reporter())


def _enforce(rules: Iterable[Rule], devices: int, nodes: int, positions: tuple[int, ...], reporter: Reporter) -> None:
    request = NeuronRequest(read_host(software=False), positions)
    settings = Settings(devices=devices, num_nodes=nodes, accelerator="neuron", neuron=request)
    launch = detect_launch(os.environ)
    reporter.enforce([finding for rule in rules for finding in rule(launch, settings)], position(launch))
