"""The "neuron" process group. It starts the runtime, and takes neuron tensors only."""

import os
import socket

import neuron_hardware
import torch
import torch.distributed as dist

from . import runtime
from .tensors import NeuronTensor


def _start_runtime(store, rank, size):
    if runtime.is_neuron_runtime_initialized():
        raise AssertionError("the Neuron runtime started before init_process_group")
    # Without both, the real backend falls back on guessing by address.
    local_rank, local_size = int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"])
    assert local_rank < local_size <= size

    visible = os.environ.get("NEURON_RT_VISIBLE_CORES") or str(local_rank)
    if "," in visible:
        visible = visible.split(",")[local_rank]
    elif "-" in visible:
        first, last = map(int, visible.split("-"))
        visible = str(range(first, last + 1)[local_rank])
    os.environ["NEURON_RT_VISIBLE_CORES"] = visible

    if "NEURON_RT_ROOT_COMM_ID" not in os.environ:
        if rank == 0:
            with socket.socket() as probe:
                probe.bind(("", 0))
                store.set("port", str(probe.getsockname()[1]))
        os.environ["NEURON_RT_ROOT_COMM_ID"] = f"{os.environ['MASTER_ADDR']}:{store.get('port').decode()}"
    runtime.first_index = local_rank
    runtime.start()
    return neuron_hardware.interconnect(rank, size)


def _host(tensor):
    if not isinstance(tensor, NeuronTensor):
        raise RuntimeError(f"the neuron backend takes no {tensor.device.type} tensors")
    return tensor.host


def _done(result):
    future = torch.futures.Future()
    future.set_result(result)
    return torch._C._distributed_c10d._create_work_from_future(future)


class NeuronGroup(dist.ProcessGroup):
    def __init__(self, store, rank, size, timeout):
        super().__init__(rank, size)
        self.link = _start_runtime(store, rank, size)

    def getBackendName(self):
        return "neuron"

    def _set_group_name(self, name):
        self._name = name

    @property
    def group_name(self):
        return self._name

    def allreduce(self, tensors, opts=None):
        for tensor in tensors:
            neuron_hardware.all_reduce(self.link, _host(tensor), opts.reduceOp if opts else dist.ReduceOp.SUM)
        return _done(tensors)

    def broadcast(self, tensors, opts):
        self.link.broadcast([_host(tensor) for tensor in tensors], opts).wait()
        return _done(tensors)

    def allgather(self, outputs, inputs, opts=None):
        for output, part in zip(outputs[0], neuron_hardware.all_gather(self.link, _host(inputs[0])), strict=True):
            _host(output).copy_(part)
        return _done(outputs[0])

    def barrier(self, opts=None):
        neuron_hardware.all_reduce(self.link, torch.zeros(1), dist.ReduceOp.SUM)
        return _done([])


dist.Backend.register_backend("neuron", NeuronGroup, devices=["neuron"])
dist.Backend.default_device_backend_map["neuron"] = "neuron"
