"""How fast `clusterguard check` starts, and how it grows with the number of scripts.

Usage: python benchmarks/check_speed.py
Prints elapsed and processor time. It exits with 1 if a ratio of processor times, which other load on the machine
hardly moves, misses its target.
"""

import compileall
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import lightning_clusterguard

ROUNDS = 5
TARGETS = (("1 script", "import lightning", 1 / 20), ("1,000 scripts", "100 scripts", 10))
JOB = """\
#!/bin/bash
#SBATCH --job-name=run-{index}
#SBATCH --nodes={nodes}
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
set -euo pipefail
source ~/.bashrc
export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n1)
SEED=${{SEED:-{index}}}
srun python train{index}.py fit --config config{index}.yaml \\
    --seed_everything=$SEED --trainer.num_nodes=$SLURM_NNODES
"""
PROGRAM = """\
from lightning.pytorch.cli import LightningCLI

def main():
    LightningCLI(trainer_defaults={"accelerator": "gpu"})

if __name__ == "__main__":
    main()
"""
CONFIG = "trainer:\n  devices: 4\n  strategy: ddp\n  max_epochs: 10\nmodel:\n  width: 512\n"


def write_jobs(folder, count):
    for index in range(count):
        (folder / f"job{index}.sh").write_text(JOB.format(index=index, nodes=index % 8 + 1))
        (folder / f"train{index}.py").write_text(PROGRAM)
        (folder / f"config{index}.yaml").write_text(CONFIG)
    return [f"job{index}.sh" for index in range(count)]


def clocks():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {"elapsed": time.perf_counter(), "processor": usage.ru_utime + usage.ru_stime}


def seconds(command, folder):
    start = clocks()
    output = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
    taken = {clock: now - start[clock] for clock, now in clocks().items()}
    if output.count(" ranks\n") != sum(word.endswith(".sh") for word in command):
        sys.exit(f"not every script was checked to the end:\n{output[:2000]}")
    return taken


def main():
    # pip compiles what it installs, Lightning included. An editable install has not had that yet.
    compileall.compile_dir(Path(lightning_clusterguard.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        jobs = write_jobs(Path(folder), 1000)
        check = [sys.executable, "-m", "lightning_clusterguard", "check"]
        commands = {
            "import lightning": [sys.executable, "-c", "import lightning"],
            "1 script": [*check, *jobs[:1]],
            "100 scripts": [*check, *jobs[:100]],
            "1,000 scripts": [*check, *jobs],
        }
        rounds = [{name: seconds(command, folder) for name, command in commands.items()} for _ in range(ROUNDS)]
    missed = False
    for clock in ("elapsed", "processor"):
        median = {name: statistics.median(times[name][clock] for times in rounds) for name in commands}
        print(f"{clock} time, median of {ROUNDS}")
        for name, value in median.items():
            print(f"  {name:17} {value:7.3f} s")
        for above, below, target in TARGETS:
            ratio = median[above] / median[below]
            missed |= clock == "processor" and ratio > target
            print(f"  {above} / {below} = {ratio:.3f} (target: at most {target:g})")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
