"""What was asked for."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

DEFAULTS: dict[str, object] = {"devices": "auto", "num_nodes": 1, "accelerator": "auto", "strategy": "auto"}
"""The arguments of Trainer and Fabric that decide the layout, with Lightning's defaults."""


class Processes(Enum):
    """How a strategy gets its processes. Pickles hold the values, so they stay."""

    ONE = "runs in one process"
    RANKS = "takes the launcher's processes, or runs the script again for each device"
    SPAWNED = "always starts one child a device"
    UNKNOWN = "has its own way"


@dataclass(frozen=True)
class Requeue:
    """The signal that the job asked Slurm for, and what would become of it."""

    option: str
    """The value of `--signal`, such as `B:USR1@60`."""
    signal: str
    to_batch_shell: bool
    in_batch_shell: bool
    """Whether this process replaced the batch shell through `exec`."""
    script_traps: bool
    handled: bool
    lightning_signal: str | None
    """The signal on which Lightning requeues, or None if it does not."""
    scontrol_found: bool
    forbidden: bool = False
    """Whether the job has `--no-requeue`."""


@dataclass(frozen=True)
class Settings:
    """The arguments of a Trainer or Fabric, and what they met on this machine. None stands for not known (yet)."""

    devices: int = 1
    """How many per node."""
    num_nodes: int = 1
    devices_given: str = ""
    """`devices` as it was written, if not as that count."""
    auto_layout: bool = False
    """Whether `num_nodes="auto"` was passed."""
    auto_devices: bool = False
    """Whether `devices` then came from the launcher too."""
    accelerator: str = ""
    auto_accelerator: bool = False
    strategy: str = "ddp"
    processes: Processes = Processes.RANKS
    precision: str = "32-true"
    plugin: str = ""
    """The class name, if the script passed Lightning's own Slurm or torchrun environment."""
    notebook: bool = False

    starting: bool = True
    """False while the Trainer is only being built."""
    fitting: bool = False
    group_size: int | None = None
    """The size of a process group that this process has already joined."""
    visible_gpus: int | None = None
    native_bf16: bool | None = None
    requeue: Requeue | None = None
    resumed_hpc_checkpoint: str = ""
    """The `hpc_ckpt` file that Lightning picked up without being asked to."""
    neuron: Any = None
    """A `NeuronRequest` with this host's chips and software, if Neuron was asked for or `"auto"` met some."""
    own_start: bool = False
    """Whether the script has its own way to meet, in which MASTER_ADDR and MASTER_PORT may not count."""
    any_shape: bool = False
    """Whether plain Lightning leaves this strategy's `devices` and `num_nodes` unchecked under Slurm."""
    own_split: bool = False
    """Whether such a strategy also splits the data by something other than those two."""
    may_never_run: bool = False
    """Whether it was built by `LightningCLI(run=False)`, which builds one for any script that wants the model."""
    rejected: bool = False
    """Whether Lightning has just refused these arguments."""
    restarted_afresh: bool = False
    """Whether Slurm has restarted the job, and its first fit begins without a checkpoint."""
    each_host_judges: bool = False
    """Whether the other hosts judge their own variables, as in a running job. If not, this host's stand for all."""

    @property
    def world_size(self) -> int:
        return self.devices * self.num_nodes

    @property
    def distributed(self) -> bool:
        return self.processes in (Processes.RANKS, Processes.SPAWNED)
