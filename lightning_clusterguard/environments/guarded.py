"""The one implementation behind every guarded environment: it answers Lightning's questions from a Launch."""

import os
from dataclasses import replace
from typing import Any, ClassVar

from lightning_utilities.core.rank_zero import rank_zero_only

from .. import config
from ..integration.attach import attach
from ..launch import Launch, Starts
from ..launchers import detect_launch, read_launcher
from ..launchers.variables import whole_number
from ..layout import as_meant
from ..report import Reporter, position
from ..rules import judge
from ..settings import Settings
from .stock import lightning, opted_out, pass_as_either


class GuardedEnvironment(lightning.ClusterEnvironment):
    """Follows the innermost launcher, and where there is none behaves as `LightningEnvironment` does."""

    launcher: ClassVar[str] = "none"
    wakes_clusterguard: ClassVar[bool] = True

    # Defaults on the class, since scripts' subclasses do not always call __init__.
    selected = False
    """Whether the registry chose this object. If so, it chooses again where the Trainer runs."""
    _settings: Settings | None = None
    _reporter: Reporter | None = None
    _launch: Launch | None = None
    _global_rank = 0
    _world_size = 1
    _free_port: int | None = None

    def __init__(self) -> None:
        # The constructors of Lightning's classes are left out: they raise, also for valid jobs.
        attach()

    def __init_subclass__(cls, launcher: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if launcher:
            cls.launcher = launcher
            if "is_of_cluster_type" not in vars(cls):
                cls.is_of_cluster_type = staticmethod(lambda: _started_by(launcher))  # type: ignore[method-assign]

    @staticmethod
    def is_of_cluster_type() -> bool:
        """Whether this class's launcher started the process."""
        return False

    @classmethod
    def detect(cls) -> bool:
        return cls.is_of_cluster_type()

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """Raise `ClusterConfigError` if this launch cannot run `num_devices` processes on each of `num_nodes`."""
        if config.mode() == "off":
            return
        settings = replace(self._settings or Settings(), devices=num_devices, num_nodes=num_nodes)
        reporter = self._reporter or Reporter()
        with reporter.stepping_aside():
            launch = self._launch = as_meant(self.read_launch(), settings)
            if not reporter.failed:
                reporter.enforce(judge(launch, settings), position(launch))

    def expect(self, settings: Settings, reporter: Reporter) -> None:
        """Take note of the settings that Lightning does not pass to `validate_settings`."""
        self._settings, self._reporter, self._launch = settings, reporter, None

    def read_launch(self) -> Launch:
        return detect_launch(os.environ, skip=opted_out() - {self.launcher})

    @property
    def launch(self) -> Launch:
        if self._launch is None:
            launch = self.read_launch()
            self._launch = as_meant(launch, self._settings) if self._settings else launch
        return self._launch

    def __getstate__(self) -> dict[str, Any]:
        # What was started is read again wherever the copy runs.
        return {**vars(self), "_launch": None}

    @property
    def _has_ranks(self) -> bool:
        return self.launch.starts is Starts.RANKS

    @property
    def creates_processes_externally(self) -> bool:
        return self._has_ranks or whole_number(os.environ.get("LOCAL_RANK")) is not None

    @property
    def main_address(self) -> str:
        exported = None if self._has_ranks else os.environ.get("MASTER_ADDR", "").strip()
        return exported or self.launch.main_address or "127.0.0.1"

    @property
    def main_port(self) -> int:
        port = whole_number(os.environ.get("MASTER_PORT")) or self.launch.main_port
        if not port and not self._free_port:
            self._free_port = lightning.lightning.find_free_network_port()
        return port or self._free_port or 0

    def world_size(self) -> int:
        return self.launch.world_size if self._has_ranks else self._world_size

    def set_world_size(self, size: int) -> None:
        self._world_size = size

    def global_rank(self) -> int:
        return self.launch.rank if self._has_ranks else self._global_rank

    def set_global_rank(self, rank: int) -> None:
        self._global_rank = rank
        rank_zero_only.rank = self.global_rank()  # type: ignore[attr-defined]

    def local_rank(self) -> int:
        return self.launch.local_rank if self._has_ranks else whole_number(os.environ.get("LOCAL_RANK")) or 0

    def node_rank(self) -> int:
        return self.launch.node_rank

    def teardown(self) -> None:
        if not self._has_ranks:
            os.environ.pop("WORLD_SIZE", None)


def _started_by(launcher: str) -> bool:
    return launcher not in opted_out() and read_launcher(launcher, os.environ) is not None


pass_as_either(GuardedEnvironment)
