"""torchrun, and what builds on it: `fabric run`, `accelerate launch`, `python -m torch.distributed.launch`."""

from ..findings import Fix
from ..launch import Launch, Starts
from .addresses import FALLBACK_PORT
from .asking import ask_for
from .variables import Variables


def read(env: Variables) -> Launch | None:
    if "TORCHELASTIC_RUN_ID" not in env:  # "none" by default
        return None
    world_size = env.need("WORLD_SIZE", least=1)
    local_size = env.hint("LOCAL_WORLD_SIZE") or None
    launch = Launch(
        launcher="torchrun",
        title="torchrun",
        starts=Starts.RANKS,
        marker="TORCHELASTIC_RUN_ID",
        world_size=world_size,
        num_nodes=env.hint("GROUP_WORLD_SIZE") or (1 if local_size == world_size else None),
        local_size=local_size,
        rank=env.need("RANK", below=world_size),
        local_rank=env.need("LOCAL_RANK"),
        node_rank=env.hint("GROUP_RANK") or 0,
        main_address="127.0.0.1",
        address_source="Lightning's default",
        main_port=FALLBACK_PORT,
        seen_by_lightning=True,
    )
    return env.finish(launch)


def ask(launch: Launch, per_node: int, nodes: int, gpus: int | None) -> Fix | None:
    # More nodes or more GPUs are not torchrun's to give.
    if gpus or nodes != (launch.num_nodes or nodes):
        return None
    return ask_for("torchrun", {"--nproc-per-node": str(per_node)})
