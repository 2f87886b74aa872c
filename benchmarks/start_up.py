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
FIRST_TRAINER = """
import os, time
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
import lightning
trainer = lightning.Trainer(accelerator="cpu", logger=False)
guarded = "TORCH_DEVICE_BACKEND_AUTOLOAD" not in os.environ
assert ("setup_environment" in vars(trainer.strategy)) == guarded
if not guarded:  # Where this package is absent, torch still looks for backends.
    import importlib.metadata
    importlib.metadata.entry_points(group="torch.backends")
print(time.process_time())
"""


def python(code, variables):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([sys.executable, "-c", code], env={**os.environ, **variables}, **pipes)


def printed(process):
    return float(process.communicate()[0])


def first_trainer_ratio():
    """Imports differ by a tenth from run to run. Two that share one core at the same time meet the same noise."""
    guarded, plain = python(FIRST_TRAINER, {}), python(FIRST_TRAINER, PLAIN)
    return printed(guarded) / printed(plain)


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
    share = statistics.median(printed(python(HOOK, PLAIN)) for _ in range(7))
    show("our hook's share of `import torch`", f"{share:.3%}", "<= 0.5%")
    low, ratio, high = statistics.quantiles(first_trainer_ratio() for _ in range(15))
    show("`import lightning` and a first Trainer()", f"{ratio:.3f}", "<= 1.02", f"quartiles {low:.3f} and {high:.3f}")

    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    os.environ.update(srun(1), SLURM_NTASKS_PER_NODE="1", MASTER_ADDR="127.0.0.1")
    ratio, guarded, plain = pairs(lambda: step_seconds("on"), lambda: step_seconds("off"), 61)
    show("a training step (DDP, Slurm)", f"{ratio:.3f}", "1.00", f"{guarded * 1e6:.0f} us / {plain * 1e6:.0f} us")
    del os.environ["MASTER_ADDR"], os.environ["SLURM_NTASKS_PER_NODE"]
    validation()
