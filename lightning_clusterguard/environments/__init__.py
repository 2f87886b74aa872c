"""The ClusterEnvironment classes, and the registry that picks one."""

from .classes import GuardedLightningEnvironment, GuardedSLURMEnvironment, GuardedTorchElasticEnvironment
from .guarded import GuardedEnvironment
from .registry import register_environment, select_cluster_environment

__all__ = [
    "GuardedEnvironment",
    "GuardedLightningEnvironment",
    "GuardedSLURMEnvironment",
    "GuardedTorchElasticEnvironment",
    "register_environment",
    "select_cluster_environment",
]
