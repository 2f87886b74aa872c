"""No launcher: Lightning starts the processes, and the user may tie several nodes together by hand."""

from ..launch import Launch
from .variables import Variables


def read(env: Variables) -> Launch:
    node_rank = env.hint("NODE_RANK", "GROUP_RANK") or 0
    return env.finish(Launch(node_rank=node_rank, local_rank=env.hint("LOCAL_RANK") or 0))
