"""Decides when to look at the job, what to say and when to end it. It has no socket, thread or clock of its own.

Rank 0 looks at everyone. Any other rank sees only itself and rank 0, and judges once rank 0 is gone or silent.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from .. import config
from ..findings import Finding
from . import proof
from .rules.deadlock import deadlock
from .rules.death import death, first_to_go
from .rules.slow_rank import PERIODS, Tally, slow_rank
from .rules.stall import stall
from .snapshot import NEED_EVERY_RANK, Departure, Exit, Process, Snapshot, View

ROUTINE_SECONDS = 10.0
SHORTEST_PAUSE_SECONDS = 2.0
SECOND_LOOK_SECONDS = 5.0
ANSWER_SECONDS = 3.0
SILENCE_SECONDS = 5.0
"""Rank 0 speaks to its deputy more often than this."""
SETTLE_SECONDS = 0.25
"""For the ranks that meet one bug at the same time, and for those that a death takes along, to say so."""
LAST_GRACE_SECONDS = 15.0


class Actions(Protocol):
    def snapshot(self, trace: tuple[str, int] | None = None) -> Snapshot:
        """Of this rank."""

    def ask(self, look: int, trace: dict[int, tuple[str, int]]) -> None:
        """Have every other rank send its snapshot."""

    def report(self, finding: Finding) -> bool:
        """Whether it counts as an error."""

    def give_up(self, finding: Finding, gone: int, needed: bool) -> None:
        """Have `doom` called on every rank."""

    def end(self, finding: Finding, *, everyone: bool, silent_ranks: bool = False) -> None: ...


class Monitor:
    def __init__(self, rank: int, size: int, actions: Actions) -> None:
        self.rank, self.size, self.actions = rank, size, actions
        self.processes: dict[int, Process] = {}
        self.departed: dict[int, Departure] = {}
        self.verdict: Finding | None = None
        """After it, nothing more is said."""
        self.interrupted = False
        self.now = 0.0
        self._last: dict[int, Snapshot] = {}
        self._answers: dict[int, Snapshot] | None = None
        self._look, self._looked_at, self._next_look = 0, 0.0, 1.0
        self._watchers: list[Callable[[View], None]] = []
        self._rank_zero_heard_at: float | None = None
        self._seen: tuple[object, float] | None = None
        self._trace: dict[int, tuple[str, int]] = {}
        self._judge_death_at: float | None = None
        self._stalls_reported, self._limit_reported = 0, False
        self._tallies: list[Tally] | None = []
        self._doom: tuple[Finding, int, bool] | None = None

    def joined(self, rank: int, process: Process) -> None:
        self.processes[rank] = process
        if rank in self.departed and self.departed[rank].how is Exit.SILENCE:
            del self.departed[rank]  # Only its connection had been cut.

    def left(self, rank: int) -> None:
        """It is no longer watched."""
        if rank not in self.departed:
            self.processes.pop(rank, None)

    def answered(self, rank: int, look: int, snapshot: Snapshot) -> None:
        self._last[rank] = snapshot
        if rank == 0:
            self._rank_zero_heard_at = self.now
        elif self._answers is not None and look == self._look:
            self._answers[rank] = snapshot

    def went(self, rank: int, departure: Departure) -> None:
        known = self.departed.get(rank)
        if known and departure.how is Exit.SILENCE:
            # Its process has ended too, so nothing that it had issued is still under way.
            self.departed[rank] = replace(known, last=known.last and replace(known.last, waiting=False))
            return
        self.departed[rank] = replace(departure, last=departure.last or self._last.get(rank))
        if departure.how is not Exit.FINISH and self._judge_death_at is None:
            self._judge_death_at = self.now + SETTLE_SECONDS

    def recovered(self, rank: int) -> None:
        """The script has caught the error of which it told."""
        self.departed.pop(rank, None)

    def watch(self, watcher: Callable[[View], None]) -> None:
        """Hand the next view to `watcher` too."""
        self._watchers = [*self._watchers[-15:], watcher]
        self._next_look = min(self._next_look, self._looked_at + 1 + self.size * 0.0005)

    def doom(self, finding: Finding, gone: int, needed: bool) -> None:
        """A rank has died. This one goes on for as long as it has anything of its own to do."""
        self.verdict, self._doom = finding, (finding, gone, needed)

    def tick(self, now: float, quiet: float) -> None:
        """`quiet` is this rank's own."""
        self.now = now
        if self._doom:
            return self._end_if_stuck(*self._doom) if quiet >= 1 else None
        if self._judge_death_at is not None and now >= self._judge_death_at:
            self.judge_death()
        if self._answers is None and self._is_time_to_look(quiet):
            self._look, self._looked_at = self._look + 1, now
            if self.rank == 0:
                self.actions.ask(self._look, self._trace)
            self._answers = {self.rank: self.actions.snapshot(self._trace.get(self.rank))}
        if self._answers is not None:
            missing = self.processes.keys() - self._answers.keys() - self.departed.keys()
            if self.rank or not missing or now - self._looked_at > ANSWER_SECONDS + self.size * 0.0005:
                answers, self._answers = self._answers, None
                self._judge(self._view(answers, {rank: self._last.get(rank) for rank in missing}))

    def _is_time_to_look(self, quiet: float) -> bool:
        patience = config.first_stall_seconds()
        if self.rank:
            heard = self._rank_zero_heard_at
            silent = heard is not None and self.now - heard >= max(patience, SILENCE_SECONDS) and 0 in self.processes
            return (
                (silent or 0 in self.departed) and quiet >= 1 and self.now >= self._looked_at + SHORTEST_PAUSE_SECONDS
            )
        stuck = quiet >= min(SECOND_LOOK_SECONDS, patience)
        pause = min(max(quiet / 4, SHORTEST_PAUSE_SECONDS), ROUTINE_SECONDS) + self.size * 0.001
        return self.now >= self._next_look or (stuck and self.now >= self._looked_at + pause)

    def _view(self, answers: dict[int, Snapshot], silent: dict[int, Snapshot | None]) -> View:
        # A rank that has told of an error may still be there, and wait in a collective as it cleans up.
        return View(self.processes, answers, silent, {r: one for r, one in self.departed.items() if r not in answers})

    def _judge(self, view: View) -> None:
        self._next_look = self._looked_at + ROUTINE_SECONDS + self.size * 0.02
        for watcher in self._watchers:
            watcher(view)
        self._watchers = []
        if self.verdict is None:
            self._judge_proof(view)
        # A rank that sees only itself cannot tell whether the others make progress.
        if not self._doom and (self.rank == 0 or view.silent or self.size == 2):
            self._judge_stall(view)
            self._judge_speed(view)

    def _judge_proof(self, view: View) -> None:
        found = proof.mismatch(view) or proof.abandoned(view)
        self._trace = proof.to_trace(view, found) if isinstance(found, proof.Mismatch) else {}
        seen = found and proof.fingerprint(view, found)
        if found is None or self._seen is None or self._seen[0] != seen:
            self._seen = found and (seen, self.now)
        if found is None or self._seen is None or self.now - self._seen[1] < SECOND_LOOK_SECONDS:
            if found:
                self._next_look = self.now + SECOND_LOOK_SECONDS
            return
        if isinstance(found, proof.Abandoned):
            self._name_the_dead(view, first_to_go(view), found.gone, needed=True)
            return
        self.verdict = deadlock(view, found)
        if self.interrupted or any(snapshot.in_signal_handler for snapshot in view.answers.values()):
            # The scheduler is about to end or requeue the job, which an exit status of ours could upset.
            self.verdict = replace(self.verdict, severity="warning")
        if self.actions.report(self.verdict):
            self.actions.end(self.verdict, everyone=True, silent_ranks=bool(view.silent))

    def judge_death(self) -> None:
        """On what the ranks said as they went, without a look."""
        self._judge_death_at = None
        view = View(self.processes, {}, {}, self.departed)
        first = first_to_go(view)
        if self.verdict or first is None or (self.rank and first) or (self.rank == first == 0):
            return
        gone, own = self.departed[first], self.departed.get(self.rank)
        if gone.how is Exit.CRASH:  # It has been held for long enough that the last look shows where the others wait.
            view = self._view({rank: one for rank, one in self._last.items() if rank not in self.departed}, {})
        needed = any(one.how is Exit.CONSEQUENCE for one in self.departed.values())
        # An error that every rank meets needs no rank named.
        shared = own and own.error.partition(":")[0] == gone.error.partition(":")[0] and not needed
        if needed or (gone.how in (Exit.EXCEPTION, Exit.CRASH) and not shared):
            self._name_the_dead(view, first, first, needed or bool(gone.last and gone.last.progress.training))

    def _name_the_dead(self, view: View, first: int | None, gone: int, needed: bool) -> None:
        if self.interrupted:
            return
        rank = gone if first is None else first
        self.verdict = finding = death(view, rank)
        # A refusal has been reported by whoever raised it.
        if view.departed[rank].how is Exit.REFUSAL or self.actions.report(finding):
            self.actions.give_up(finding, rank, needed)

    def _end_if_stuck(self, finding: Finding, gone: int, needed: bool) -> None:
        own = self.actions.snapshot()
        hopeless = any(one.kind in NEED_EVERY_RANK and gone in one.members for one in own.pending)
        frozen = own.progress.stage == "fit" and own.still >= LAST_GRACE_SECONDS and self.rank not in self.departed
        if hopeless or (needed and (frozen or (own.waiting and own.quiet >= LAST_GRACE_SECONDS))):
            if not (self.interrupted or own.in_signal_handler):
                self.actions.end(finding, everyone=False)

    def _judge_stall(self, view: View) -> None:
        first, patience, quiet = config.stall_seconds(), config.first_stall_seconds(), view.quiet
        if quiet < patience:
            self._stalls_reported, self._limit_reported = 0, False
        due, limit = first * 2**self._stalls_reported, None if self._limit_reported else config.stall_limit()
        if quiet > 1:
            soonest = max(min(due, limit or due) - quiet, SHORTEST_PAUSE_SECONDS + self.size * 0.001)
            self._next_look = min(self._next_look, self.now + soonest)
        if quiet >= min(due, limit or due):
            for finding in stall(view, patience, limit):
                self._stalls_reported = max(int(math.log2(quiet / first) + 1), 0)
                self._limit_reported |= finding.severity == "error"
                if self.actions.report(finding):
                    self.actions.end(finding, everyone=True, silent_ranks=bool(view.silent))

    def _judge_speed(self, view: View) -> None:
        if self.rank or self._tallies is None or view.silent:
            return
        tally = Tally.of(view, self._looked_at)
        if not self._tallies or tally.follows(self._tallies[-1]):
            self._tallies = [*self._tallies[-PERIODS:], tally]
            for finding in slow_rank(view, self._tallies):
                self._tallies = None
                self.actions.report(finding)
