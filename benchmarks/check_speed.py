"""How fast `clusterguard check` starts, and how it grows with the number of scripts."""

import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.measure import pairs, show

TARGETS = (("1 script", "import lightning", 1 / 20, 15), ("1,000 scripts", "100 scripts", 10, 5))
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


def processor_seconds(command, folder):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if output.count(" ranks\n") != sum(word.endswith(".sh") for word in command):
        sys.exit(f"not every script was checked to the end:\n{output[:2000]}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        jobs = write_jobs(Path(folder), 1000)
        check = [sys.executable, "-m", "lightning_clusterguard", "check"]
        commands = {
            "import lightning": [sys.executable, "-c", "import lightning"],
            "1 script": [*check, *jobs[:1]],
            "100 scripts": [*check, *jobs[:100]],
            "1,000 scripts": [*check, *jobs],
        }
        for above, below, target, repeats in TARGETS:
            sides = (partial(processor_seconds, commands[name], folder) for name in (above, below))
            ratio, one, other = pairs(*sides, repeats)
            show(f"check of {above} / {below}", f"{ratio:.3g}", f"<= {target:g}", f"{one:.2f} s / {other:.2f} s")
