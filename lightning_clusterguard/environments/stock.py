"""Lightning's own environment classes. They exist twice, and ours subclass whichever the program imported."""

import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

import wrapt

_MODULES = ("lightning.fabric.plugins.environments", "lightning_fabric.plugins.environments")
_LAUNCHERS = {
    "SLURMEnvironment": ("slurm",),
    "TorchElasticEnvironment": ("torchrun",),
    "LSFEnvironment": ("jsrun",),
    "MPIEnvironment": ("openmpi", "hydra"),
}


def loaded_modules() -> list[ModuleType]:
    return [sys.modules[name] for name in _MODULES if name in sys.modules]


if TYPE_CHECKING:
    from lightning.fabric.plugins import environments as lightning
else:
    lightning = next(iter(loaded_modules()), None) or import_module(_MODULES[0 if find_spec("lightning") else 1])

__all__ = ["is_stock", "lightning", "loaded_modules", "opted_out", "pass_as_either", "replaced_detect"]


def pass_as_either(environment: type) -> None:
    """Make `isinstance` and `issubclass` accept `environment` under the other import name as well."""
    bases = [base.__name__ for base in environment.__mro__ if base.__module__.startswith(_MODULES)]

    def register(module: ModuleType) -> None:
        for name in bases:
            if hasattr(module, name):
                getattr(module, name).register(environment)

    for name in _MODULES:
        wrapt.register_post_import_hook(register, name)


def is_stock(environment: object, name: str) -> bool:
    """Whether this is an instance of Lightning's class `name` that the script left as it was."""
    kind = type(environment)
    if kind.__name__ != name or not kind.__module__.startswith(_MODULES):
        return False
    return not vars(environment).keys() & {"world_size", "global_rank", "local_rank", "node_rank"}


def replaced_detect(name: str) -> bool | None:
    """What a `detect` says that the script put on Lightning's class `name`. None if it put none there."""
    for module in loaded_modules():
        detect = getattr(module, name).detect
        if not str(getattr(detect, "__module__", "")).startswith(_MODULES):
            return bool(detect())
    return None


def opted_out() -> set[str]:
    """The launchers that the script switched off, as with `SLURMEnvironment.detect = lambda: False`."""
    return {launcher for name, ours in _LAUNCHERS.items() if replaced_detect(name) is False for launcher in ours}
