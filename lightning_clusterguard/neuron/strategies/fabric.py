"""What Fabric's strategy does differently on Neuron."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import wrapt
from torch.nn import Module

from .. import xla
from ..checkpoints import on_the_cpu, skips_checkpoints
from ..replicas import Replicas
from .processes import ManyCores, OnCores


class OnNeuron(OnCores):
    def save_checkpoint(self, path: Any, state: Any, storage_options: Any = None, filter: Any = None) -> None:
        self.runtime.flush()
        if not skips_checkpoints(self.is_global_zero):
            # On every rank, since a sharded optimizer gathers its state here.
            state = self._convert_stateful_objects_in_state(state, filter=filter or {})
            if self.is_global_zero:
                super().save_checkpoint(path, on_the_cpu(state), storage_options)


class Distributed(ManyCores):
    all_reduce = ManyCores._reduce

    def _determine_ddp_device_ids(self) -> None:
        """With any, Lightning opens a CUDA stream."""


class _RunsEachBatch(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """A data loader. Without it a loop that takes no optimizer step would trace all its batches as one graph."""

    def __iter__(self) -> Iterator[Any]:
        for batch in self.__wrapped__:
            yield batch
            xla.flush()


class Lazy(OnCores):
    """torch-xla traces until it is told to run, and moving a module there makes new parameters."""

    def module_to_device(self, module: Module) -> None:
        # Swapping keeps the objects, which tied weights and the script's optimizer hold.
        before = torch.__future__.get_swap_module_params_on_conversion()
        arriving = any(parameter.device.type != "xla" for parameter in module.parameters())
        torch.__future__.set_swap_module_params_on_conversion(before or arriving)
        try:
            super().module_to_device(module)
        finally:
            torch.__future__.set_swap_module_params_on_conversion(before)

    def process_dataloader(self, dataloader: Any) -> Any:
        return _RunsEachBatch(dataloader)


class Replicated(ManyCores):
    def _configure_launcher(self) -> None:
        super()._configure_launcher()
        self._replicas = Replicas(self._ddp_kwargs.get("find_unused_parameters", False))
        self._backward_sync_control = self

    def setup_module(self, module: Module) -> Module:
        self._replicas.add(module)
        return module

    def no_backward_sync(self, module: Module, enabled: bool = True) -> AbstractContextManager[None]:
        return self._replicas.paused(module) if enabled else nullcontext()

    def backward(self, *args: Any, **kwargs: Any) -> None:
        super().backward(*args, **kwargs)
        self._replicas.average_gradients()
        xla.flush()
