"""Train a small model on Neuron, and compare each worker's weights with those of a plain loop on the CPU."""

import argparse
import sys

import lightning
import torch
from torch.utils.data import DataLoader, DistributedSampler

STEPS, BATCH = 8, 16
TOLERANCES = {"32-true": 1e-4, "bf16-mixed": 2e-2, "bf16-true": 2e-2}


def make_rows(workers):
    return torch.randn(STEPS * BATCH * workers, 16, generator=torch.Generator().manual_seed(1))


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))

    def training_step(self, rows):
        return (self.layers(rows) - rows.sum(1, keepdim=True)).pow(2).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.02)

    def train_dataloader(self):
        rows = make_rows(self.trainer.world_size)
        sampler = DistributedSampler(rows, self.trainer.world_size, self.global_rank, shuffle=False)
        return DataLoader(rows, batch_size=BATCH, sampler=sampler)


def train_on_the_cpu(workers):
    model = Model()
    optimizer = model.configure_optimizers()
    for rows in make_rows(workers).split(BATCH * workers):
        optimizer.zero_grad()
        model.training_step(rows).backward()
        optimizer.step()
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", default="auto", help="cores a node (default: all, or the launcher's count)")
    parser.add_argument("--precision", default="32-true", choices=TOLERANCES)
    options = parser.parse_args()

    trainer = lightning.Trainer(
        accelerator="neuron",
        devices=options.devices,
        num_nodes="auto",
        precision=options.precision,
        max_epochs=1,
        barebones=True,
    )
    model = Model()
    trainer.fit(model)

    pairs = zip(model.parameters(), train_on_the_cpu(trainer.world_size).parameters(), strict=True)
    error = torch.stack([(trained - expected).abs().max() for trained, expected in pairs]).max().item()
    passed = trainer.strategy.reduce_boolean_decision(error < TOLERANCES[options.precision], all=True)
    if trainer.is_global_zero:
        where = f"{trainer.world_size} x {trainer.strategy.root_device.type}, {options.precision}"
        print(f"{'PASS' if passed else 'FAIL'}: {where}, rank 0 is within {error:.0e} of the CPU's weights")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
