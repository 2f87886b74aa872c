"""What `clusterguard doctor` finds out: the launch, this machine, and whether the ranks can work together."""

import os
import platform
import socket
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from importlib import metadata
from typing import Any

import torch
import torch.distributed as dist

from .. import __version__, config
from ..autoload import Tripwire
from ..findings import ClusterConfigError, Finding, count
from ..launch import Launch, Starts
from ..launchers import detect_launch
from ..launchers.addresses import DEFAULT_PORT
from ..layout import make_settings
from ..neuron.host import describe_host
from ..report import Reporter, position
from ..rollcall.attendance import Call
from ..rollcall.meeting import Meeting
from ..rollcall.member import describe
from ..rollcall.messages import Member
from ..rules import judge
from ..rules.conflicts import all_reduce_failed
from ..rules.ranks import grouped, numbers
from ..rules.wording import started
from ..settings import Settings

PATIENCE_SECONDS = 120.0
_PACKAGES = ("torch", "lightning", "pytorch-lightning", "torch-xla", "torch-neuronx", "mpi4py")
_OWN_VARIABLES = ("CLUSTERGUARD", "CLUSTERGUARD_IGNORE", "CLUSTERGUARD_ROLLCALL", "CLUSTERGUARD_TIMEOUT")


@dataclass
class Examination:
    facts: dict[str, Any]
    reports: bool
    """Whether this is the rank that prints."""
    findings: list[Finding] = field(default_factory=list)


class _Collector(Reporter):
    """Puts the roll call's findings into the report."""

    def __init__(self, examination: Examination) -> None:
        super().__init__()
        self.examination = examination

    def enforce(self, findings: Iterable[Finding], place: tuple[int, int]) -> None:
        findings = [finding for finding in findings if finding.code not in config.ignored_codes()]
        self.examination.findings += findings
        if errors := [finding for finding in findings if finding.severity == "error"]:
            self.examination.reports = place[0] == 0 or (place[1] == 0 and errors[0].local)
            refusal = ClusterConfigError(errors)
            self.print_without_traceback(refusal, None if self.examination.reports else place[0])
            raise refusal


def examine() -> Examination:
    launch, gpus = detect_launch(os.environ), torch.cuda.device_count()
    accelerator = "cuda" if gpus else "cpu"
    settings = make_settings(launch, num_nodes="auto", accelerator=accelerator, available=gpus or 1) or Settings()
    settings = replace(settings, visible_gpus=gpus or None, auto_accelerator=True)
    examination = Examination(_facts(launch, settings, gpus), reports=position(launch)[0] == 0)
    collector = _Collector(examination)
    try:
        # A shell has nothing wrong with it yet: the summary says that its ranks need srun.
        collector.enforce([] if launch.starts is Starts.SHELL else judge(launch, settings), position(launch))
        if launch.starts in (Starts.RANKS, Starts.NODES) and launch.world_size > 1:
            _meet(launch, settings, examination, collector)
    except ClusterConfigError:
        pass
    return examination


def _facts(launch: Launch, settings: Settings, gpus: int) -> dict[str, Any]:
    fitting: dict[str, object] = {"devices": settings.devices, "num_nodes": settings.num_nodes}
    if launch.starts is Starts.SHELL and settings.num_nodes > 1:
        fitting["devices"] = launch.local_size or settings.devices
    if launch.uneven and launch.starts is not Starts.NODES:
        fitting = {"devices": "auto", "num_nodes": "auto"}
    own = {name: os.environ[name] for name in _OWN_VARIABLES if name in os.environ}
    installed = {package: version for package in _PACKAGES if (version := _version(package))}
    cards = grouped((Member(index, gpus) for index in range(gpus)), lambda card: torch.cuda.get_device_name(card.rank))
    return {
        "launch": {
            "launcher": launch.launcher,
            "starts": launch.starts.name.lower(),
            "summary": _summary(launch),
            **{
                name: getattr(launch, name)
                for name in ("world_size", "num_nodes", "main_address", "main_port", "address_source")
            },
        },
        "variables": {**(launch.outer.variables if launch.outer else {}), **launch.variables, **own},
        "hosts": [{"host": launch.hosts or socket.gethostname(), "ranks": "not called"}]
        if launch.world_size > 1
        else _hosts([Member(0, 1, socket.gethostname())]),
        "devices": [
            count(os.cpu_count() or 1, "CPU"),
            *(f"{len(group)} x {name}" for name, group in cards),
            *filter(None, [describe_host()]),
        ],
        "versions": {"lightning-clusterguard": __version__, "Python": platform.python_version(), **installed},
        "auto_discovery": _auto_discovery(),
        "all_reduce": None,
        "trainer_arguments": fitting,
    }


def _summary(launch: Launch) -> str:
    if launch.starts is Starts.SHELL:
        job = f"a shell in a Slurm job of {count(launch.num_nodes or 1, 'node')}"
        return f"{job}; {'the script needs srun' if launch.num_nodes != 1 else 'Lightning starts the processes'}"
    return "none; Lightning starts the processes" if launch.starts is Starts.NOTHING else started(launch)


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _auto_discovery() -> str:
    if config.mode() == "off":
        return "inactive: CLUSTERGUARD is off"
    if Tripwire in sys.meta_path:
        return "active"
    cause = "it needs torch 2.5" if torch.__version__ < "2.5" else "torch did not load the entry point"
    if os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1") != "1":
        cause = "TORCH_DEVICE_BACKEND_AUTOLOAD is off"
    return f"inactive: {cause}; call lightning_clusterguard.install() in the script"


def _hosts(members: list[Member]) -> list[dict[str, str]]:
    by_host = sorted(grouped(members, lambda one: one.host), key=lambda row: min(one.rank for one in row[1]))
    return [{"host": host, "ranks": numbers("rank", (one.rank for one in group))} for host, group in by_host]


def _meet(launch: Launch, settings: Settings, examination: Examination, collector: Reporter) -> None:
    backend = "nccl" if settings.visible_gpus and dist.is_nccl_available() else "gloo"
    device = torch.device("cuda", launch.local_rank) if backend == "nccl" else torch.device("cpu")
    address, port = launch.main_address or "127.0.0.1", launch.main_port or DEFAULT_PORT
    seconds = config.rollcall_timeout() or PATIENCE_SECONDS
    rank, size = launch.rank, launch.world_size
    me = Member(
        rank,
        size,
        node_rank=launch.node_rank,
        local_rank=launch.local_rank,
        devices=settings.devices if launch.starts is Starts.RANKS else 1,
        num_nodes=settings.num_nodes,
        lightning=_version("lightning") or _version("pytorch-lightning") or "",
    )
    me = describe(me, launch, address, backend, device)
    meeting = Meeting(Call(me, launch, address, launch.shared_ports or (port,), seconds), collector)
    os.environ.update(MASTER_ADDR=address, MASTER_PORT=str(port))
    try:
        meeting.hold(
            lambda: dist.init_process_group(backend, rank=rank, world_size=size, timeout=timedelta(seconds=seconds))
        )
        examination.facts["all_reduce"] = f"verified on {size} ranks with {backend}"
        _all_reduce(rank, size, device)
    except RuntimeError as error:
        examination.facts["all_reduce"] = "failed"
        collector.enforce([all_reduce_failed(backend, error)], position(launch))
    finally:
        examination.facts["launch"]["main_port"] = meeting.attendance.port
        if meeting.members:
            examination.facts["hosts"] = _hosts(meeting.members)


def _all_reduce(rank: int, size: int, device: torch.device) -> None:
    """Each rank adds its own number, and a second round tells rank 0 that every rank got the right sum."""
    total = torch.tensor([rank + 1], device=device)
    dist.all_reduce(total)
    right = (total == size * (size + 1) // 2).long()
    dist.all_reduce(right)
    agreed = int(right.item())
    dist.destroy_process_group()
    if agreed != size:
        raise RuntimeError(f"{size - agreed} of {size} ranks got a wrong sum")
