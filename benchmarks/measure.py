"""Pairs of measurements, taken in turns so that a busy moment hits both sides."""

import statistics

PLAIN = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}


def pairs(guarded, plain, repeats):
    """The median of the pairs' ratios, and the median of each side."""
    taken = []
    for turn in range(repeats):
        order = (guarded, plain) if turn % 2 else (plain, guarded)
        seconds = {side: side() for side in order}
        taken.append((seconds[guarded] / seconds[plain], seconds[guarded], seconds[plain]))
    return [statistics.median(column) for column in zip(*taken, strict=True)]


def show(what, figure, target, detail=""):
    print(f"{what:52} {figure:>9}   target {target:14} {detail}", flush=True)
