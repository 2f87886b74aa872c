"""The model and data of the test launches, and the weights that a plain loop gives them."""

import torch

ROWS, GLOBAL_BATCH = 48, 12


def data(rows=ROWS):
    return torch.randn(rows, 4, generator=torch.Generator().manual_seed(1))


def layer(outputs=1):
    torch.manual_seed(0)
    return torch.nn.Linear(4, outputs)


def loss(model, inputs):
    return (model(inputs) - inputs.sum(1, keepdim=True)).pow(2).mean()


def optimizer(model):
    return torch.optim.SGD(model.parameters(), lr=0.05)


def weights(shares):
    """`shares` holds the rows that each rank saw, in order. Lightning shuffles them for a group."""
    model = layer()
    stepper = optimizer(model)
    for rows in torch.tensor(shares).split(GLOBAL_BATCH // len(shares), dim=1):
        inputs = data()[rows.flatten()]
        stepper.zero_grad()
        loss(model, inputs).backward()
        stepper.step()
    return model.weight.flatten().tolist()
