"""Comparing one value across the ranks of a live process group, through its store."""

import hashlib
import socket
from collections.abc import Callable, Iterable

from torch.distributed import Store

from ..findings import Finding
from .messages import LARGE_MESSAGE, Groups, Member, Round, decode, encode


def compare(
    store: Store,
    barrier: Callable[[], object],
    me: Member,
    value: object,
    judge: Callable[[Groups], Iterable[Finding]],
) -> tuple[Finding, ...]:
    """Every rank calls this, with a store prefixed for this one comparison, and gets rank 0's judgement.

    All waiting is done in `barrier`, so a rank that dies meanwhile fails the others as it would without us.
    """
    message = encode(value)
    digest = hashlib.sha256(message.encode()).hexdigest()
    if store.add(f"{digest}/ranks", 1) == 1:
        store.set(digest, message if len(message) <= LARGE_MESSAGE else "null")
    barrier()
    if store.add(f"{digest}/ranks", 0) == me.world_size:
        return ()

    store.set(f"rank{me.rank}", Member(me.rank, me.world_size, socket.gethostname(), job=digest).encode())
    store.check([digest])  # `set` does not wait for the server, but the calls of one client are served in order
    barrier()
    if me.rank == 0:
        try:
            findings = tuple(judge(_read_groups(store, me.world_size)))
        except (LookupError, RecursionError, TypeError, ValueError):
            findings = ()
        store.set("verdict", Round("comparison", "failed", findings=findings).encode())
    verdict = Round.decode(store.get("verdict"))
    # Rank 0 takes the store with it when it stops.
    barrier()
    return verdict.findings


def _read_groups(store: Store, world_size: int) -> Groups:
    holders: dict[str, list[Member]] = {}
    for member in map(Member.decode, store.multi_get([f"rank{rank}" for rank in range(world_size)])):
        holders.setdefault(member.job, []).append(member)
    return [(decode(store.get(digest), LARGE_MESSAGE), members) for digest, members in holders.items()]
