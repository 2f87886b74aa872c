"""Whole launches on a real Slurm: a healthy job's start-up, and the time to a named cause where Lightning hangs."""

import re
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import PLAIN, pairs, show
from tests.support.shell import cluster_available
from tests.support.site import Site

PATIENCE = 30
TRAIN = "python train.py devices=2 num_nodes=2"
BY_HAND = "MASTER_ADDR=node1 MASTER_PORT=29500"
HANGS = {
    "num_nodes=2 and no launcher": TRAIN,
    "a stray LOCAL_RANK": "LOCAL_RANK=0 python train.py devices=2",
    "two nodes without srun": f"sbatch -N2 --ntasks-per-node=2 -o out --wrap '{TRAIN}'; sleep 1; "
    "while squeue -h | grep -q .; do sleep 0.1; done; cat out",
    "the same NODE_RANK twice": f"export {BY_HAND}; on node2 {TRAIN} devices=1 & on node1 {TRAIN} devices=1; wait",
}


def timed(command, variables):
    """The seconds that `command` ran, or None if it was still running at the limit, and its result."""
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder), cluster=True)
        site.write("launch.sh", command)
        result = site.run(f"TIMEFORMAT='took %R'; time timeout {PATIENCE} bash launch.sh", **variables)
    return (None if result.status == 124 else float(re.findall(r"took ([0-9.]+)", result.output)[-1])), result


def healthy(variables):
    seconds, result = timed(f"srun -N2 --ntasks-per-node=2 {TRAIN}", variables)
    assert result.status == 0, result.output
    return seconds


if __name__ == "__main__":
    if not cluster_available():
        sys.exit("these need root, and the packages that tests/support/install-packages names")
    ratio, guarded, plain = pairs(lambda: healthy({}), lambda: healthy(PLAIN), 9)
    show("a 4-rank job of four steps, from srun to exit", f"{ratio:.3f}", "<= 1.02", f"{guarded:.2f} s / {plain:.2f} s")
    for name, command in HANGS.items():
        (named, result), (waited, _) = timed(command, {}), timed(command, PLAIN)
        lightning = f"still waiting at {PATIENCE} s" if waited is None else f"ended after {waited:.1f} s"
        show(name, f"{named:.1f} s", "a named cause", f"{' '.join(result.codes)}; plain Lightning: {lightning}")
