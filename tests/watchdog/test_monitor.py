"""When the monitor speaks and ends a job, at its real times. Pictures under NCCL are built from torch's source."""

import os
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_clusterguard.watchdog.causes import cause
from lightning_clusterguard.watchdog.recorder import read_entries
from lightning_clusterguard.watchdog.rules.deadlock import crash
from lightning_clusterguard.watchdog.snapshot import (
    Activity,
    Collective,
    Departure,
    Exit,
    Process,
    Progress,
    Samples,
    Snapshot,
    View,
)
from tests.watchdog.job import TRAINING, Job, waits, works

REDUCING = waits("all-reduce")
SAVING = waits("barrier", activity=Activity.SAVE_CHECKPOINT, frames=("train.py:88 in on_train_batch_end",))
DONE = Progress("", 3, 1407, 1407, data_ended=True)
NCCL = {"group": "nccl 0"}


def test_a_deadlock_is_seen_twice_and_then_ended():
    job = Job([SAVING, *[REDUCING] * 3]).run(60)
    assert 9 < job.ended_at < 20
    assert str(job.said[0][1]).splitlines()[:3] == [
        "error[CG701]: rank 0 on node1 waits in a barrier that ranks 1-3 will never join",
        "  note: rank 0 on node1 is in `trainer.save_checkpoint`, at train.py:88 in on_train_batch_end "
        "(epoch 2, step 1407)",
        "  note: ranks 1-3 on node1,node2 are in the backward pass (epoch 2, step 1407)",
    ]


def test_a_rank_that_comes_to_the_wrong_operation_after_an_hour_is_found_within_a_minute():
    job = Job([REDUCING, works(), REDUCING, REDUCING]).run(3600)
    job.ranks[1] = SAVING
    assert job.run(60).ended_at


def test_a_picture_that_is_gone_at_the_second_look_ends_nothing():
    job = Job([SAVING, *[REDUCING] * 3]).run(7)
    job.ranks[0] = works()
    assert (job.run(200).said, job.ended_at) == ([], None)


@pytest.mark.parametrize(
    ("odd", "usual"),
    [
        (waits("all-reduce", elements=1, **NCCL), waits("all-reduce", **NCCL)),
        (waits("broadcast", **NCCL), waits("all-reduce", **NCCL)),
        (replace(waits("all-reduce", number=10), passed=waits("broadcast").pending), REDUCING),
        (waits("barrier", number=0, group=""), REDUCING),
    ],
    ids=["a barrier under NCCL", "other kinds", "one side has passed", "Lightning's own barrier"],
)
def test_other_proofs(odd, usual):
    assert Job([usual, usual, odd, usual]).run(60).codes == ["CG701"]


@pytest.mark.parametrize(
    "ranks",
    [
        [waits("barrier", number=10), *[waits("broadcast")] * 3],
        [waits("barrier", group="gloo 1", members=(0, 1)), works(), REDUCING, REDUCING],
        [waits("barrier", members=(0, 1)), works(), waits("all-reduce", members=(2, 3)), works()],
        [waits("barrier", members=()), works(), waits("all-reduce", members=()), works()],
        [waits("barrier"), works(), *[waits("all-reduce", **NCCL)] * 2],
        [waits("gather", elements=9), works(), *[waits("gather")] * 2],
        [waits("", **NCCL), works(), *[waits("all-reduce", **NCCL)] * 2],
        [waits("barrier", number=0, group=""), works(), *[waits("gather")] * 2],
    ],
    ids=["root is ahead", "two groups", "one name", "unlisted", "two backends", "sizes", "coalesced", "gather"],
)
def test_pictures_that_prove_nothing_only_stall(ranks):
    job = Job(ranks).run(400)
    assert (job.codes, job.ended_at) == (["CG703"], None)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from(["barrier", "all-reduce", "broadcast", "gather"]), min_size=1, max_size=5), st.data())
def test_ranks_that_follow_one_program_are_never_ended(program, data):
    """Each is anywhere in it that the others allow, or has finished it."""
    slowest = data.draw(st.integers(0, len(program) - 1))
    wall = next((at for at in range(slowest, len(program)) if program[at] in ("barrier", "all-reduce")), len(program))
    places = [data.draw(st.integers(slowest, wall)) for _ in range(3)]
    job = Job([works(progress=DONE)] * 4)
    for rank, at in zip((0, 2, 3), places, strict=True):
        if at < len(program):
            passed = tuple(waits(kind, number=number + 1).pending[0] for number, kind in enumerate(program[:at]))
            job.ranks[rank] = replace(waits(program[at], number=at + 1, progress=DONE), passed=passed)
        elif rank:
            job.monitor.went(rank, Departure(data.draw(st.sampled_from([Exit.FINISH, Exit.SILENCE]))))
    assert (job.run(40).said, job.ended_at) == ([], None)


def test_a_deadlock_in_lightnings_signal_handler_is_left_to_the_scheduler():
    job = Job([replace(SAVING, in_signal_handler=True), *[REDUCING] * 3]).run(100)
    assert ([finding.severity for _, finding in job.said], job.ended_at) == (["warning"], None)


@pytest.mark.parametrize("me", [0, 1])
@pytest.mark.parametrize("kind", ["all-reduce", "broadcast"])
def test_under_nccl_a_killed_rank_leaves_the_others_waiting(me, kind):
    job = Job([waits(kind, **NCCL)] * 4, me)
    job.monitor.went(0 if me else 3, Departure(Exit.SILENCE))
    assert (job.run(40).codes, job.ended_at is None) == (["CG702"], False)


def test_a_script_that_has_ended_may_have_work_left_on_its_gpu():
    job = Job([waits("all-reduce", progress=DONE, **NCCL)] * 4)
    job.monitor.went(3, Departure(Exit.FINISH, "", Snapshot(DONE, waiting=True)))
    assert job.run(100).said == []
    job.monitor.went(3, Departure(Exit.SILENCE))
    assert "rank 3 on node2 finished its script" in job.run(40).said[0][1].headline


def test_a_rank_that_connects_again_was_not_dead():
    job = Job([REDUCING, works(), REDUCING, REDUCING]).run(20)
    job.monitor.went(1, Departure(Exit.SILENCE))
    job.run(2).monitor.joined(1, job.monitor.processes[1])
    assert job.run(100).said == []


def test_a_rank_that_still_works_outlives_a_failed_one():
    job = Job([works(), REDUCING])
    job.monitor.went(1, Departure(Exit.EXCEPTION, "OSError: no", Snapshot(TRAINING)))
    assert (job.run(1000).codes, job.ended_at) == (["CG702"], None)
    job.ranks[0] = waits("barrier", 2)
    assert job.run(5).ended_at


def test_an_error_that_all_ranks_meet_and_a_refusal_need_no_word():
    for how, error in ((Exit.EXCEPTION, "KeyError: 'x'"), (Exit.REFUSAL, "")):
        job = Job([works()] * 2)
        for rank in (1, 0):
            job.monitor.went(rank, Departure(how, error))
        assert job.run(10).said == []


def test_a_stall_is_reported_at_each_doubling_and_anew_after_progress():
    os.environ["CLUSTERGUARD"] = "strict"
    job = Job([REDUCING, works(), REDUCING, REDUCING]).run(2500)
    job.since = job.now
    job.run(400)
    assert [round(time, -1) for time, _ in job.said] == [300, 600, 1200, 2400, 2800]
    assert job.ended_at is None


def test_a_limit_ends_a_stall():
    os.environ["CLUSTERGUARD_STALL_LIMIT"] = "100"
    assert 100 <= Job([REDUCING, works(), REDUCING, REDUCING]).run(200).ended_at < 105


@pytest.mark.parametrize(
    ("ranks", "codes"),
    [
        ([works(still=1)] * 2, ["CG703"]),
        ([works(still=1), works()], []),
        ([works(still=1, progress=DONE)] * 2, []),
        ([works(progress=DONE), None], []),
        ([waits("barrier", 2), None], ["CG703"]),
    ],
    ids=["frozen", "one computes", "between fits", "silent, and not waited for", "silent"],
)
def test_when_no_rank_moves(ranks, codes):
    assert Job(ranks).run(400).codes == codes


def sampled(shares, loading=0, stepping=(0, 1, 2, 3), seconds=100, per_second=4):
    job, waited = Job([works()] * 4), [0] * 4

    def tick():
        job.since, taken = job.now, int(job.now * per_second)
        for rank, share in enumerate(shares(job.now)):
            waited[rank] += share * per_second / 4
            samples = Samples(taken, int(waited[rank]), int(taken * loading) if rank == 2 else 0)
            job.ranks[rank] = works(progress=Progress("fit", 0, taken if rank in stepping else 0), samples=samples)

    return job.run(seconds, tick)


@pytest.mark.parametrize(("loading", "goes_to"), [(0.6, "data loading"), (0, "compute")])
def test_a_slow_rank_is_named_once_after_a_minute(loading, goes_to):
    ((time, finding),) = sampled(lambda _: (0.7, 0.7, 0.1, 0.7), loading, seconds=300).said
    assert 60 <= time < 70
    assert finding.headline == "rank 2 on node2 keeps the other ranks waiting for 60% of each step"
    assert finding.notes[0].startswith("that costs 0.15 s of a step of 0.25 s")
    assert f"goes to {goes_to}" in finding.notes[1]


def test_no_slow_rank():
    assert sampled(lambda _: (0.7, 0.6, 0.7, 0.5)).said == []
    assert sampled(lambda now: (0.9, 0.9, 0 if 20 < now < 55 else 0.9, 0.9)).said == []
    assert sampled(lambda _: (1, 1, 0, 1), stepping=(0, 2)).said == []


@pytest.mark.parametrize(("its", "per_second", "codes"), [(0.3, 4, ["CG704"]), (0.3, 1.5, []), (0.1, 1.5, ["CG704"])])
def test_a_gap_that_so_few_looks_could_show_by_chance_names_no_rank(its, per_second, codes):
    assert sampled(lambda _: (0.66, 0.66, its, 0.66), per_second=per_second).codes == codes


def test_a_report_on_many_ranks_in_many_places_fits_a_screen():
    ranks = [
        replace(waits("all-reduce", 2000), frames=(f"train.py:{rank % 300} in f",)) if rank % 7 else None
        for rank in range(1, 2001)
    ]
    ranks[0] = waits("barrier", 2000)
    lines = str(Job(ranks).run(60).said[0][1]).splitlines()
    assert len(lines) < 20
    assert max(map(len, lines)) < 300


def entry(number, name, *, retired=False, p2p=False, state="scheduled"):
    return {
        **{"collective_seq_id": number, "profiling_name": f"nccl:{name}", "process_group": ["0", "default_pg"]},
        **{"is_p2p": p2p, "retired": retired, "state": state, "input_sizes": [[2, 3]]},
    }


def test_nccls_record():
    entries = [
        entry(1, "_broadcast_oop"),
        entry(1, "ALLGATHER_coalesced", retired=True),
        entry(2, "broadcast", state="completed"),
        entry(2, "send 0->1", p2p=True),
        entry(3, "all_reduce_barrier"),
    ]
    pending, passed = read_entries(entries, {"0": range(2)})
    assert pending == (Collective("nccl 0", range(2), 3, "all-reduce", 6),)
    assert [(one.number, one.kind) for one in passed] == [(1, ""), (2, "broadcast")]


@pytest.mark.parametrize(
    ("odd", "other", "last_fix"),
    [
        (Snapshot(activity=Activity.ALL_REDUCE), Snapshot(activity=Activity.BACKWARD), "skipped its backward pass"),
        (Snapshot(activity=Activity.SAVE_CHECKPOINT), Snapshot(activity=Activity.BACKWARD), "rank test around it"),
        (
            Snapshot(Progress(evaluated=3), Activity.SYNC_DIST, ("train.py:9 in validation_step",)),
            Snapshot(Progress(evaluated=3), Activity.SYNC_DIST),
            "`on_step=False`",
        ),
        (
            Snapshot(Progress(evaluated=1), Activity.SYNC_DIST, ("train.py:9 in validation_step",)),
            Snapshot(Progress(evaluated=3), Activity.SYNC_DIST),
            "one rank alone",
        ),
    ],
)
def test_a_second_reading_is_offered_only_where_it_fits(odd, other, last_fix):
    assert last_fix in cause(odd, other).fixes[-1]


def test_a_crash_is_judged_with_the_last_look_at_ranks_that_have_yet_to_fail():
    gathering = waits("all-gather", elements=3, activity=Activity.ALL_GATHER, frames=("train.py:9 in step",))
    metric = waits("all-gather", elements=50, activity=Activity.METRIC, frames=("train.py:7 in step",))
    job = Job([replace(gathering, activity=Activity.OTHER_COLLECTIVE)] * 3 + [metric]).run(20)
    assert job.said == []
    job.monitor.went(1, Departure(Exit.CRASH, "", job.ranks[1]))
    assert "which rank 3 on node2 met" in job.run(1).said[0][1].headline


def test_ranks_in_one_call_are_not_told_to_make_it_on_every_rank():
    here = Snapshot(TRAINING, Activity.ALL_REDUCE, ("train.py:9 in step",))
    assert "one shape" in cause(here, here).fixes[0]
    assert "on every rank: remove" in cause(here, replace(here, frames=("train.py:12 in step",))).fixes[0]


def test_a_crash_that_is_judged_before_another_rank_is_seen_offers_both_readings():
    last = waits("all-gather", 3, activity=Activity.ALL_GATHER, frames=("train.py:9 in step",))
    view = View({rank: Process(f"node{rank + 1}") for rank in range(3)}, {}, {}, {0: Departure(Exit.CRASH, "", last)})
    first, second = crash(view, 0, {}).help
    assert "call `all_gather` on every rank" in first.text
    assert "pad it to the largest" in second.text


def test_a_crash_names_the_rank_that_strayed_although_gloo_aborted_another():
    usual = waits("all-reduce", 3, activity=Activity.BACKWARD)
    view = View({rank: Process(f"node{rank + 1}") for rank in range(3)}, {}, {}, {0: Departure(Exit.CRASH, "", usual)})
    finding = crash(view, 0, {1: usual, 2: Snapshot(activity=Activity.ALL_GATHER)})
    assert "which rank 2 on node3 met" in finding.headline
    assert "`all_gather` on every rank" in finding.help[0].text
