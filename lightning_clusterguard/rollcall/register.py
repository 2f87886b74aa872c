"""The roll call's keys in a store, and the few calls on them. A follower makes six, whatever the size of the job."""

import os
from dataclasses import replace

from torch.distributed import Store

from ..findings import Finding
from .messages import Member, Round, State

_LATEST = "clusterguard/latest"
_BATCH = 1000


def latest_round(store: Store) -> Round | None:
    # `get` alone would wait for the key. `compare_set` would save a call, but crashes torch 2.3.
    return Round.decode(store.get(_LATEST)) if store.check([_LATEST]) else None


def is_torchs_own(store: Store) -> bool:
    """Whether it holds keys but no roll call. The invitation is rank 0's first key, so the order of asking matters."""
    return store.num_keys() > 0 and latest_round(store) is None


def _key(round_: Round, *parts: object) -> str:
    return "/".join(map(str, ("clusterguard", round_.name, *parts)))


def sign_in(store: Store, round_: Round, me: Member) -> int:
    """Add this rank to the register, and return its line."""
    line = store.add(_key(round_, "arrived"), 1)
    store.set(_key(round_, line), me.encode())
    return line


def await_verdict(store: Store, round_: Round, line: int) -> Round:
    verdict = Round.decode(store.get(_key(round_, "verdict")))
    store.set(_key(round_, line, "informed"), "1")
    return verdict


class Register:
    """Rank 0's side."""

    def __init__(self, store: Store, me: Member) -> None:
        self.store, self.members = store, [me]
        # torchrun's store outlives restarts, and rank 0's own can outlive a destroyed process group.
        self.previous = latest_round(store)
        if self.previous and self.previous.state == "open":
            store.set(_key(self.previous, "verdict"), replace(self.previous, state="superseded").encode())
        self.round = Round(os.urandom(6).hex(), "open", me.job, me.host)
        self._informed = 0
        store.set(_LATEST, self.round.encode())

    def arrivals(self) -> int:
        return self.store.add(_key(self.round, "arrived"), 0)

    def read_new_lines(self) -> bool:
        """Whether any were added to `members`."""
        before, arrived = len(self.members), self.arrivals()
        while len(self.members) <= arrived:
            lines = range(len(self.members), min(len(self.members) + _BATCH, arrived + 1))
            keys = [_key(self.round, line) for line in lines]
            if not self.store.check(keys):
                break
            self.members += map(Member.decode, self.store.multi_get(keys))
        return len(self.members) > before

    def has_outsiders(self) -> bool:
        """Whether a rank has gone straight to torch's own start-up, which leaves a key of its own."""
        return self.previous is None and self.store.num_keys() > 2 + self.arrivals()

    def close(self, state: State, findings: tuple[Finding, ...] = ()) -> Round:
        self.round = replace(self.round, state=state, counted=len(self.members) - 1)
        verdict = replace(self.round, findings=findings[:8])
        self.store.set(_LATEST, self.round.encode())
        self.store.set(_key(self.round, "verdict"), verdict.encode())
        return verdict

    def all_informed(self, followers: int) -> bool:
        while self._informed < followers:
            lines = range(self._informed + 1, min(self._informed + _BATCH, followers) + 1)
            if not self.store.check([_key(self.round, line, "informed") for line in lines]):
                return False
            self._informed = lines[-1]
        return True

    def informed_members(self) -> list[Member]:
        lines = enumerate(self.members)
        return [member for line, member in lines if not line or self.store.check([_key(self.round, line, "informed")])]
