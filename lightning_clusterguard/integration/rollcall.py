"""The roll call and the comparison of ranks, for a Lightning strategy."""

import contextlib
import inspect
import math
import socket
import sys
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from .. import config
from ..findings import ClusterConfigError, Finding
from ..launch import Launch, Starts
from ..report import Reporter, position
from ..rollcall.attendance import Call
from ..rollcall.comparison import Groups, compare
from ..rollcall.meeting import Meeting
from ..rollcall.member import active_backend, describe
from ..rollcall.messages import Member
from ..rules.unlike import Epoch, unlike_batch_counts, unlike_parameters
from ..settings import Processes, Settings
from .flavours import Flavour
from .inspection import class_names, group_size

DEFAULT_TIMEOUT_SECONDS = 1800.0
_KNOWN_PACKAGES = ("lightning", "lightning_fabric", "pytorch_lightning", "lightning_clusterguard")
_STORELESS_BACKENDS = ("mpi", "smddp", "fake")


@dataclass
class _CheckedGroup:
    """A process group whose ranks all answered the roll call, and so will all take part in a comparison."""

    group: "weakref.ref[Any]"
    round_name: str
    comparisons: int = 0


_checked: _CheckedGroup | None = None


def _is_lightnings(strategy: object, *methods: str) -> bool:
    """Whether the script's own subclass leaves all of `methods` alone. If not, we cannot know what they wait for."""
    owners = (next((base for base in type(strategy).__mro__ if name in vars(base)), None) for name in methods)
    return all(owner.__module__.partition(".")[0] in _KNOWN_PACKAGES for owner in owners if owner)


def plan_call(flavour: Flavour, strategy: Any, launch: Launch, settings: Settings) -> Call | None:
    """How this rank attends, or None if there is no roll call to hold."""
    if not (config.rollcall_enabled() and dist.is_available() and settings.distributed) or group_size() is not None:
        return None
    usual_start = _is_lightnings(strategy, "setup_environment", "setup_distributed", "_setup_distributed")
    # Unit tests replace init_process_group with a mock, and start no other rank.
    if settings.accelerator == "tpu" or not usual_start or not inspect.isfunction(dist.init_process_group):
        return None
    getattr(strategy, "set_world_ranks" if flavour.is_trainer else "_set_world_ranks")()
    environment, device = strategy.cluster_environment, strategy.root_device
    backend = active_backend(getattr(strategy, "_get_process_group_backend", str)(), device)
    if environment.world_size() < 2 or backend in _STORELESS_BACKENDS:
        return None

    address, port = environment.main_address, environment.main_port
    me = Member(
        rank=environment.global_rank(),
        world_size=environment.world_size(),
        node_rank=environment.node_rank(),
        local_rank=environment.local_rank(),
        devices=settings.devices,
        num_nodes=settings.num_nodes,
        lightning=getattr(sys.modules[flavour.package], "__version__", ""),
        precision=settings.precision,
    )
    own_timeout = getattr(strategy, "_timeout", None)
    # Lightning's own class, or a subclass with a port of its own, would not follow us to another.
    movable = port == launch.main_port and hasattr(environment, "launch")
    return Call(
        me=describe(me, launch, address, backend, device),
        launch=launch,
        address=address,
        ports=launch.shared_ports if movable and launch.shared_ports else (port,),
        timeout=config.rollcall_timeout() or (own_timeout.total_seconds() if own_timeout else DEFAULT_TIMEOUT_SECONDS),
        spawned=settings.processes is Processes.SPAWNED,
    )


def hold(call: Call, reporter: Reporter, start_group: Callable[[], None]) -> None:
    global _checked
    _checked = None
    verdict = Meeting(call, reporter).hold(start_group)
    if verdict.state == "passed" and group_size() == call.me.world_size:
        _checked = _CheckedGroup(weakref.ref(dist.group.WORLD), verdict.name)


def report_refusal(launch: Launch, finding: Finding) -> None:
    """Attend only to say that this rank stops."""
    lost = {bad.name for bad in launch.malformed} & {
        "SLURM_PROCID",
        "SLURM_STEP_NUM_TASKS",
        "SLURM_NTASKS",
        "MASTER_PORT",
    }
    if launch.starts is not Starts.RANKS or not (launch.several_hosts and launch.main_address and launch.main_port):
        return
    if config.rollcall_enabled() and group_size() is None and not lost and not finding.code.startswith("CG5"):
        me = Member(launch.rank, launch.world_size, socket.gethostname(), job=launch.job_id, faults=(finding,))
        call = Call(
            me, launch, launch.main_address, launch.shared_ports or (launch.main_port,), DEFAULT_TIMEOUT_SECONDS
        )
        with contextlib.suppress(ClusterConfigError):
            Meeting(call, Reporter()).hold(lambda: None)


def _compare(
    strategy: Any, launch: Launch, reporter: Reporter, value: object, judge: Callable[[Groups], Iterable[Finding]]
) -> None:
    if _checked is None or group_size() is None or _checked.group() is not dist.group.WORLD:
        return
    _checked.comparisons += 1
    prefix = f"clusterguard/{_checked.round_name}/{_checked.comparisons}"
    store = dist.PrefixStore(prefix, dist.distributed_c10d._get_default_store())
    me = Member(dist.get_rank(), dist.get_world_size())
    findings = compare(store, strategy.barrier, me, value, judge)
    rank, local_rank = position(launch)
    reporter.enforce(findings, (rank and me.rank, local_rank))


def compare_parameters(strategy: Any, launch: Launch, reporter: Reporter, module: torch.nn.Module) -> None:
    names = class_names(strategy)
    plain_ddp = "DDPStrategy" in names and "DeepSpeedStrategy" not in names
    if not plain_ddp or not _is_lightnings(strategy, "configure_ddp", "_setup_model", "setup_module"):
        return
    if "process_group" in getattr(strategy, "_ddp_kwargs", ()):
        return
    ignored = set(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))
    lazy = torch.nn.parameter.is_lazy
    shapes = {
        name: "not yet known" if lazy(parameter) else str(tuple(parameter.shape))
        for name, parameter in module.named_parameters()
        if name not in ignored
    }
    _compare(strategy, launch, reporter, list(shapes.values()), partial(unlike_parameters, own_names=list(shapes)))


def compare_batches(strategy: Any, launch: Launch, reporter: Reporter, trainer: Any) -> None:
    if not _is_lightnings(strategy, "setup_distributed", "configure_ddp") or strategy.world_size != group_size():
        return
    module, batches, accumulate = (
        trainer.lightning_module,
        trainer.num_training_batches,
        trainer.accumulate_grad_batches,
    )
    joined = getattr(getattr(strategy.model, "_join_config", None), "enable", False)
    known = math.isfinite(batches) and not joined
    value = {"batches": int(batches), "steps": math.ceil(batches / accumulate)} if known else None

    done = trainer.fit_loop.epoch_loop.batch_progress.current.completed if trainer.ckpt_path else 0
    epoch = Epoch(
        batches_to_step_limit=None,
        may_end_early=not module.automatic_optimization
        or not _is_lightnings(module, "on_train_batch_start")
        or any("Timer" in class_names(callback) for callback in trainer.callbacks),
    )
    if trainer.max_steps >= 0:
        to_go = (trainer.max_steps - trainer.global_step) * accumulate
        epoch = replace(epoch, batches_to_step_limit=to_go + (done if done < batches else 0))
    _compare(strategy, launch, reporter, value, partial(unlike_batch_counts, epoch=epoch))
