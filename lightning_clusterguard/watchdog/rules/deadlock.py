"""Ranks that wait for each other."""

from dataclasses import replace

from ...catalog import When, rule
from ...findings import Finding, count
from ...peers.ranks import numbers
from .. import wording
from ..causes import cause, cause_seen_alone, oddness
from ..proof import Mismatch
from ..snapshot import Collective, Snapshot, View


def operation(one: Collective) -> str:
    """`a barrier`, `an all-reduce`."""
    kind = one.kind or "collective"
    return f"{'an' if kind.startswith('a') else 'a'} {kind}"


@rule("CG701", When.RUNNING)
def deadlock(view: View, proof: Mismatch) -> Finding:
    """The ranks wait in different collectives, so that neither can ever complete.

    Every rank has to call the same collectives in the same order. Many of Lightning's calls hide one:
    `save_checkpoint`, `trainer.log_dir`, `trainer.test`, `self.log(sync_dist=True)`, a metric's `compute`, and the
    backward pass. The notes say where each rank is, and the help names the usual cause of that picture.

    The job is ended once the same mismatch has been seen twice, some seconds apart. Where gloo aborts a rank over
    two collectives of different sizes, this finding names the cause too.
    """
    view = _at_the_origins(view, proof)
    sides = sorted(proof.sides, key=lambda side: (-oddness(view.answers[side[1][0]]), len(side[1])))
    (collective, odd), (_, usual) = sides[0], sides[-1]
    others = [rank for _, ranks in sides[1:] for rank in ranks]
    subject, rest = wording.who(view, odd), numbers("rank", others)
    headline = f"{subject} {wording.verb(odd, 'waits', 'wait')} in {operation(collective)} that {rest} will never join"
    notes = wording.everyone(view)
    if collective.kind == sides[-1][0].kind == "all-reduce":
        notes.append(f"it has {count(collective.elements, 'element')}, and theirs has {sides[-1][0].elements}")
    why = cause(view.answers[odd[0]], view.answers[usual[0]])
    return Finding("CG701", headline, [*notes, why.note], why.fixes)


def _at_the_origins(view: View, proof: Mismatch) -> View:
    """Where a side was asked which line issued its operation, that line stands for all its ranks."""
    answers = dict(view.answers)
    for _, ranks in proof.sides:
        if origin := answers[ranks[0]].origin:
            answers |= {rank: replace(answers[rank], activity=origin[0], frames=origin[1]) for rank in ranks}
    return replace(view, answers=answers)


def crash(view: View, rank: int, others: dict[int, Snapshot]) -> Finding:
    """gloo has aborted `rank`, because what arrived did not fit its operation."""
    last = view.departed[rank].last or Snapshot()
    headline = f"gloo aborted {wording.who(view, [rank])} in {operation(last.pending[0])}"
    met_by, why = "another rank", cause_seen_alone(last)
    if others:
        odd = max(others, key=lambda other: oddness(others[other]))
        pair = sorted([last, others[odd]], key=oddness, reverse=True)
        # gloo aborts whichever rank gets the message, which need not be the one that has strayed.
        met_by, why = met_by if pair[0] is last else wording.who(view, [odd]), cause(*pair)
    notes = [*wording.places(view, {rank: last} | others, past=True), why.note]
    return Finding("CG701", f"{headline}, which {met_by} met with one of another size", notes, why.fixes)
