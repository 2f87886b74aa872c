"""Stands in for AWS's PJRT plugin under the real torch-xla, which computes on its CPU runtime.

That runtime knows one process, so the calls that concern others are answered here, from the variables that the real
plugin reads. All of torch-xla's Python is real, with its own handling of those variables.
"""

import os
import sys

import _XLAC
import neuron_hardware
import torch
import torch.distributed as dist

_READ_AT_START = ("NEURON_RT_VISIBLE", "NEURON_RT_ROOT", "NEURON_PJRT_", "PJRT_LOCAL_")
_OPERATIONS = {"sum": dist.ReduceOp.SUM, "max": dist.ReduceOp.MAX, "min": dist.ReduceOp.MIN}


class Plugin:
    rank = size = link = None
    replicas = 0

    def start(self):
        if self.size is None:
            layout = os.environ.get("NEURON_PJRT_PROCESSES_NUM_DEVICES")
            self.size = len(layout.split(",")) if layout else int(os.environ.get("NEURON_PJRT_WORLD_SIZE", 1))
            self.rank = int(os.environ.get("NEURON_PJRT_PROCESS_INDEX", 0))
            neuron_hardware.take_cores()
            self.link = neuron_hardware.interconnect(self.rank, self.size)
        return self

    def starting(self, function):
        def call(*args, **kwargs):
            self.start()
            return function(*args, **kwargs)

        return call

    def set_replication(self, devices):
        self.replicas = len(devices)

    @torch.no_grad()
    def all_reduce(self, operation, tensors, scale, groups, pin_layout):
        assert self.replicas == self.size, "without replication an all-reduce would return its input"
        for tensor in tensors:
            assert tensor.device.type == "xla"
            on_host = tensor.cpu().contiguous()
            neuron_hardware.all_reduce(self.link, on_host, _OPERATIONS[operation])
            tensor.copy_((on_host if scale == 1 else on_host * scale).to(tensor.device))

    def all_gather(self, tensor, dim, *options):
        assert tensor.device.type == "xla"
        return torch.cat(neuron_hardware.all_gather(self.link, tensor.detach().cpu()), dim).to(tensor.device)


def _refuse_late_variables(event, args):
    if event == "os.putenv" and (name := os.fsdecode(args[0])).startswith(_READ_AT_START):
        if _XLAC._xla_runtime_is_initialized() and os.environ.get(name) != os.fsdecode(args[1]):
            raise RuntimeError(f"{name} was changed after the runtime had read it")


def configure_environment():
    """torch-xla calls this while it is imported."""
    os.environ.setdefault("PJRT_DEVICE", "NEURON")
    # Past os.environ, so that only torch-xla's C++ sees it.
    os.putenv("PJRT_DEVICE", "CPU")
    sys.addaudithook(_refuse_late_variables)

    plugin = Plugin()
    for name in ("_xla_get_default_device", "_xla_get_devices"):
        setattr(_XLAC, name, plugin.starting(getattr(_XLAC, name)))
    _XLAC._xla_get_all_devices = lambda: [f"CPU:{rank}" for rank in range(plugin.start().size)]
    _XLAC._xla_get_default_device_ordinal = lambda: plugin.start().rank
    _XLAC._xla_set_replication_devices = plugin.set_replication
    _XLAC._xla_get_replication_devices_count = lambda: plugin.replicas
    _XLAC._xla_all_reduce_inplace = plugin.all_reduce
    _XLAC._xla_all_gather = plugin.all_gather
    _XLAC._xla_memory_info = lambda device: {"bytes_used": 0, "bytes_limit": 16 << 30}
