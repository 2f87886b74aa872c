"""Whatever sets torch's own variables: for each process if LOCAL_RANK is among them, else for each machine."""

from ..launch import Launch, Starts
from .per_node import per_node
from .variables import Variables


def read(env: Variables) -> Launch | None:
    # Images and shell profiles hold some of these, or all of them for a world of one.
    if not all(name in env for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")):
        return None
    size, rank = env.hint("WORLD_SIZE"), env.hint("RANK")
    if size is None or rank is None or size < 2 or rank >= size:
        return None
    if "LOCAL_RANK" not in env:
        return per_node(env, Launch(launcher="generic", title="the platform", marker="WORLD_SIZE"), size, rank)
    local_size = env.hint("LOCAL_WORLD_SIZE", "LOCAL_SIZE") or None
    launch = Launch(
        launcher="generic",
        title="the platform",
        starts=Starts.RANKS,
        marker="LOCAL_RANK",
        world_size=size,
        num_nodes=1 if local_size == size else None,
        local_size=local_size,
        rank=rank,
        local_rank=env.need("LOCAL_RANK"),
        node_rank=env.hint("NODE_RANK", "GROUP_RANK", "CROSS_RANK") or (rank // local_size if local_size else 0),
        seen_by_lightning=True,
    )
    return env.finish(launch)
