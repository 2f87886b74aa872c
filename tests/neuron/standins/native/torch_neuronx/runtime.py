"""It starts once a process. Where the real one may or may not start, this one does."""

import os

import neuron_hardware

_process = None
first_index = 0
allocated = 0


def start():
    global _process
    if _process is None:
        neuron_hardware.take_cores()
        _process = os.getpid()
    elif _process != os.getpid():
        raise RuntimeError("the Neuron runtime cannot be used in a forked child")


def is_neuron_runtime_initialized():
    return _process is not None


def device_count():
    start()
    return first_index + len(neuron_hardware.cores)


def current_device():
    start()
    return first_index


def checked(index):
    if not current_device() <= index < device_count():
        raise ValueError(f"this process has no neuron:{index}, its first device is neuron:{first_index}")
    return index


def set_device(index):
    # The real one compares its argument with numbers, so a torch.device fails.
    checked(index)


def memory_stats(device):
    checked(device.index)
    return {"allocated_bytes": {"allocated": allocated}, "num_ooms": 0}
