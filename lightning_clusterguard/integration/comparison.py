"""Compares the ranks' models and batch counts, once their roll call has passed."""

import math
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from ..findings import Finding
from ..launch import Launch
from ..report import Reporter, position_in_group
from ..rollcall.comparison import compare
from ..rollcall.messages import Groups, Member
from ..rules.unlike import Epoch, unlike_batch_counts, unlike_parameters
from .inspection import class_names, group_size, is_lightnings


@dataclass
class _CheckedGroup:
    """A process group whose ranks all answered the roll call, and so will all take part in a comparison."""

    group: "weakref.ref[Any]"
    round_name: str
    comparisons: int = 0


_checked: _CheckedGroup | None = None


def remember_group(round_name: str) -> None:
    global _checked
    _checked = _CheckedGroup(weakref.ref(dist.group.WORLD), round_name)


def forget_group() -> None:
    global _checked
    _checked = None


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
    reporter.enforce(findings, position_in_group(launch, me.rank))


def compare_parameters(strategy: Any, launch: Launch, reporter: Reporter, module: torch.nn.Module) -> None:
    names = class_names(strategy)
    plain_ddp = "DDPStrategy" in names and "DeepSpeedStrategy" not in names
    if not plain_ddp or not is_lightnings(strategy, "configure_ddp", "_setup_model", "setup_module"):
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
    if not is_lightnings(strategy, "setup_distributed", "configure_ddp") or strategy.world_size != group_size():
        return
    module = trainer.lightning_module
    batches, accumulate = trainer.num_training_batches, trainer.accumulate_grad_batches
    joined = getattr(getattr(strategy.model, "_join_config", None), "enable", False)
    known = math.isfinite(batches) and not joined
    value = {"batches": int(batches), "steps": math.ceil(batches / accumulate)} if known else None

    done = trainer.fit_loop.epoch_loop.batch_progress.current.completed if trainer.ckpt_path else 0
    epoch = Epoch(
        batches_to_step_limit=None,
        may_end_early=not module.automatic_optimization
        or not is_lightnings(module, "on_train_batch_start")
        or any("Timer" in class_names(callback) for callback in trainer.callbacks),
    )
    if trainer.max_steps >= 0:
        to_go = (trainer.max_steps - trainer.global_step) * accumulate
        epoch = replace(epoch, batches_to_step_limit=to_go + (done if done < batches else 0))
    _compare(strategy, launch, reporter, value, partial(unlike_batch_counts, epoch=epoch))
