"""Ranks that go before the others are done with them."""

from ...catalog import When, rule
from ...findings import Finding
from .. import wording
from ..causes import STOP_TOGETHER, UNKNOWN, cause
from ..snapshot import Exit, Snapshot, View
from .deadlock import crash

_SUSPECTS = ((Exit.EXCEPTION, Exit.CRASH, Exit.REFUSAL, Exit.SILENCE), (Exit.INTERRUPT,), (Exit.FINISH,))


def first_to_go(view: View) -> int | None:
    """A rank that has failed counts before one that had merely finished."""
    return next((rank for kinds in _SUSPECTS for rank, gone in view.departed.items() if gone.how in kinds), None)


@rule("CG702", When.RUNNING)
def death(view: View, rank: int) -> Finding:
    """A rank has failed, been killed or exited, and the others cannot go on without it.

    The finding names the first rank to go. Errors such as "connection closed by peer" on other ranks follow from it.
    A rank that ends without a word was killed from outside, most often for using too much memory, or crashed in
    native code.

    Ranks that wait for it are ended. One that is still at work, such as writing a checkpoint, is left to finish. A
    rank that finishes early is no fault as long as no other rank needs it.
    """
    gone = view.departed[rank]
    hit = {other: one.last for other, one in view.departed.items() if one.how is Exit.CONSEQUENCE and one.last}
    waiting = {other: snapshot for other, snapshot in view.answers.items() if snapshot.waiting}
    if gone.how is Exit.CRASH and gone.last and gone.last.pending:
        return crash(view, rank, waiting | hit)

    own = wording.places(view, {rank: gone.last}, past=True) if gone.last and gone.last.frames else []
    if gone.how is Exit.SILENCE:
        own = [f"when last heard from, {line}" for line in own]
    notes = [*own, *wording.places(view, hit, past=True)[:3], *wording.places(view, waiting)[:3]]
    headline = f"{wording.who(view, [rank])} {wording.how_it_went(gone)}, while other ranks still needed it"
    if gone.how is Exit.EXCEPTION:
        headline = f"{wording.who(view, [rank])} was the first to fail: {gone.error}"
    host = view.processes[rank].host if rank in view.processes else "its host"
    fixes: tuple[str, ...] = (f"mend that error: its traceback is in rank {rank}'s output",)
    if gone.how is Exit.SILENCE:
        notes.append("it was killed, as for using too much memory, or it crashed or called `os._exit`")
        fixes = (f"look for an out-of-memory kill or a crash in the scheduler's messages, and in `dmesg` on {host}",)
    elif gone.how is Exit.INTERRUPT:
        fixes = ("send a signal that is meant to stop the job to every rank",)
    elif gone.how is Exit.FINISH and (not gone.error or gone.error.startswith("SystemExit")):
        fixes = (STOP_TOGETHER,)
        if needing := next(iter((hit | waiting).values()), None):
            finished = gone.last or Snapshot()
            why = cause(needing, finished)
            if why is not UNKNOWN and not gone.error:
                notes.append(why.note)
                fixes = why.fixes
    return Finding("CG702", headline, notes, fixes)
