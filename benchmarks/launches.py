"""Whole launches on a real Slurm: a healthy job's start-up, and the time to a named cause where Lightning hangs."""

import re
import statistics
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
# Whole jobs differ by a second from run to run, nearly all of it in importing. So the ranks first import, wait for each
# other, and only then start the clock and load this package.
AFTER_IMPORTS = """
import os, pathlib, time, train
train.Line().configure_optimizers()
pathlib.Path("ready" + os.environ["SLURM_PROCID"]).touch()
while len(list(pathlib.Path().glob("ready*"))) < 4:
    time.sleep(0.01)
start = time.perf_counter()
if os.environ["CLUSTERGUARD"] == "on":
    from lightning_clusterguard.autoload import Tripwire, on_torch_import
    on_torch_import()
    Tripwire.find_spec("lightning")
runner = train.trainer()
runner.fit(train.Line())
assert ("setup_environment" in vars(runner.strategy)) == (os.environ["CLUSTERGUARD"] == "on")
print("trained after", time.perf_counter() - start)
"""


def timed(command, variables):
    """The seconds that `command` ran, or None if it was still running at the limit, and its result."""
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder), cluster=True)
        site.write("launch.sh", command)
        site.write("after_imports.py", AFTER_IMPORTS)
        result = site.run(f"TIMEFORMAT='took %R'; time timeout {PATIENCE} bash launch.sh", **variables)
    return (None if result.status == 124 else float(re.findall(r"took ([0-9.]+)", result.output)[-1])), result


def healthy(mode, whole_jobs):
    """The seconds from the end of the imports until the last rank has trained."""
    command = "srun -N2 --ntasks-per-node=2 python after_imports.py devices=2 num_nodes=2"
    seconds, result = timed(command, {**PLAIN, "CLUSTERGUARD": mode})
    assert result.status == 0, result.output
    whole_jobs.append(seconds)
    return max(map(float, re.findall(r"trained after ([0-9.]+)", result.output)))


if __name__ == "__main__":
    if not cluster_available():
        sys.exit("these need root, and the packages that tests/support/install-packages names")
    plain_jobs = []
    _, guarded, plain = pairs(lambda: healthy("on", []), lambda: healthy("off", plain_jobs), 9)
    added, whole = guarded - plain, statistics.median(plain_jobs)
    detail = f"{added:.2f} s on top of {whole:.1f} s"
    show("a 4-rank job of four steps, from srun to exit", f"{1 + added / whole:.3f}", "<= 1.02", detail)
    for name, command in HANGS.items():
        (named, result), (waited, _) = timed(command, {}), timed(command, PLAIN)
        lightning = f"still waiting at {PATIENCE} s" if waited is None else f"ended after {waited:.1f} s"
        show(name, f"{named:.1f} s", "a named cause", f"{' '.join(result.codes)}; plain Lightning: {lightning}")
