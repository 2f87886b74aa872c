"""What one process pays: at `import torch`, at its first Trainer, at each step, and in a job of 10,000 nodes."""

import logging
import os
import statistics
import subprocess
import sys
import time
import warnings

from benchmarks.measure import PLAIN, pairs, show
from tests.support.variables import srun

HOOK = """
import time
start = time.perf_counter()
import torch
imported = time.perf_counter()
from lightning_clusterguard.autoload import on_torch_import
on_torch_import()
print((time.perf_counter() - imported) / (imported - start))
"""
# Whole imports differ by a tenth from run to run, which would drown the 1% in question. So Lightning is imported
# once, and forks of that process build their first Trainer with and without everything of ours.
FIRST_TRAINER = """
import os, statistics, time
start = time.perf_counter()
import lightning
imported = time.perf_counter() - start

def rest(guarded):
    reader, writer = os.pipe()
    if os.fork() == 0:
        start = time.perf_counter()
        if guarded:
            from lightning_clusterguard.autoload import Tripwire, on_torch_import
            on_torch_import()
            Tripwire.find_spec("lightning")
        trainer = lightning.Trainer(accelerator="cpu", logger=False)
        assert ("setup_environment" in vars(trainer.strategy)) == guarded
        os.write(writer, str(time.perf_counter() - start).encode())
        os._exit(0)
    os.close(writer)
    os.wait()
    return float(os.read(reader, 100))

guarded, plain = map(statistics.median, zip(*[(rest(True), rest(False)) for _ in range(15)]))
print((imported + guarded) / (imported + plain))
"""


def python(code, variables):
    run = subprocess.run([sys.executable, "-c", code], env={**os.environ, **variables}, capture_output=True, check=True)
    return float(run.stdout)


def step_seconds(mode):
    import lightning
    import torch

    class Timed(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.times = torch.nn.Linear(4, 1), []

        def training_step(self, batch, _):
            self.times.append(time.perf_counter())
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0)

    os.environ["CLUSTERGUARD"] = mode
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    model = Timed()
    lightning.Trainer(accelerator="cpu", strategy="ddp", max_epochs=1, **quiet).fit(model, torch.ones(200, 1, 4))
    return statistics.median(later - earlier for earlier, later in zip(model.times, model.times[1:], strict=False))


def validation():
    from lightning_clusterguard import GuardedSLURMEnvironment

    os.environ.update(srun(*[8] * 10_000, rank=79_999), CLUSTERGUARD="on", SLURM_STEP_TASKS_PER_NODE="8(x10000)")
    started, times = [], []
    sys.addaudithook(
        lambda event, _: event.startswith(("subprocess.", "os.exec", "os.fork", "os.system")) and started.append(event)
    )
    for _ in range(50):
        start = time.perf_counter()
        GuardedSLURMEnvironment().validate_settings(num_devices=8, num_nodes=10_000)
        times.append(time.perf_counter() - start)
    show(
        "validation, job of 10,000 nodes",
        f"{statistics.median(times) * 1e3:.2f} ms",
        "< 5 ms",
        f"{len(started)} subprocesses",
    )


if __name__ == "__main__":
    share = statistics.median(python(HOOK, PLAIN) for _ in range(7))
    show("our hook's share of `import torch`", f"{share:.3%}", "<= 0.5%")
    ratio = statistics.median(python(FIRST_TRAINER, PLAIN) for _ in range(5))
    show("`import lightning` and a first Trainer()", f"{ratio:.3f}", "<= 1.02")

    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    os.environ.update(srun(1), SLURM_NTASKS_PER_NODE="1", MASTER_ADDR="127.0.0.1")
    ratio, guarded, plain = pairs(lambda: step_seconds("on"), lambda: step_seconds("off"), 61)
    show("a training step (DDP, Slurm)", f"{ratio:.3f}", "1.00", f"{guarded * 1e6:.0f} us / {plain * 1e6:.0f} us")
    del os.environ["MASTER_ADDR"], os.environ["SLURM_NTASKS_PER_NODE"]
    validation()
