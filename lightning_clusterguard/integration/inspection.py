"""Reads Lightning's arguments and objects, under either import name and without touching a device."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch

from ..autoload import LIGHTNING_PACKAGES
from ..settings import Processes
from .flavours import Flavour

_KNOWN_PACKAGES = (*LIGHTNING_PACKAGES, "lightning_clusterguard")
_ACCELERATORS = {
    "NeuronAccelerator": "neuron",
    "XLAAccelerator": "tpu",
    "MPSAccelerator": "mps",
    "CUDAAccelerator": "cuda",
    "CPUAccelerator": "cpu",
}


def named_arguments(init: Callable[..., None], args: Any, kwargs: Any) -> dict[str, Any]:
    """Every argument of a call, with its default where the call leaves it out."""
    bound = inspect.signature(init).bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


def class_names(value: object) -> list[str]:
    return [base.__name__ for base in (value if isinstance(value, type) else type(value)).__mro__]


def is_lightnings(value: object, *methods: str) -> bool:
    """Whether the script's own subclass leaves all of `methods` alone. If not, we cannot know what they wait for."""
    owners = (next((base for base in type(value).__mro__ if name in vars(base)), None) for name in methods)
    return all(owner.__module__.partition(".")[0] in _KNOWN_PACKAGES for owner in owners if owner)


def accelerator_class(flavour: Flavour, accelerator: object) -> Any:
    """The class that Lightning will use, or None for a name that it will reject."""
    if not isinstance(accelerator, str):
        return type(accelerator) if hasattr(accelerator, "auto_device_count") else None
    registry = flavour.accelerator_registry
    choices = {"auto": ("tpu", "mps", "cuda", "cpu"), "gpu": ("mps", "cuda")}.get(accelerator)
    if choices is None:
        return registry[accelerator]["accelerator"] if accelerator in registry else None
    classes = (registry[name]["accelerator"] for name in choices)
    return next((cls for cls in classes if cls.is_available()), None)


def accelerator_name(accelerator: object) -> str:
    return next((_ACCELERATORS[name] for name in class_names(accelerator) if name in _ACCELERATORS), "")


def processes_of_instance(strategy: object) -> Processes:
    names = class_names(strategy)
    if "SingleDeviceStrategy" in names or "DataParallelStrategy" in names:
        return Processes.ONE
    if getattr(strategy, "_start_method", "popen") != "popen" or {"XLAStrategy", "XLAFSDPStrategy"} & set(names):
        return Processes.SPAWNED
    return Processes.RANKS if "ParallelStrategy" in names and hasattr(strategy, "num_nodes") else Processes.UNKNOWN


def in_a_notebook() -> bool:
    """As Lightning tells, which then forks in place of running the script again."""
    return hasattr(sys, "ps1") or bool(sys.flags.interactive)


def group_size() -> int | None:
    live = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_world_size() if live else None


def has_native_bf16() -> bool:
    """Of the current GPU. This starts CUDA."""
    if torch.__version__ < "2.3":
        return bool(torch.version.hip) or torch.cuda.get_device_capability()[0] >= 8
    return bool(torch.cuda.is_bf16_supported(including_emulation=False))


def trainer_of(strategy: object) -> Any:
    return getattr(getattr(strategy, "lightning_module", None), "_trainer", None)


def is_fitting(trainer: Any) -> bool:
    return trainer is not None and trainer.state.fn == "fit"
