"""The listeners of optimizer steps, on a real Fabric in this process."""

import gc
import weakref

import pytest
import torch

from lightning_clusterguard.integration.steps import Each
from tests.connector.conftest import PRESENT, api_named


@pytest.fixture
def fabric():
    return api_named(next(name for name in PRESENT if name.endswith("fabric"))).build(devices=1)


def listen(fabric, pause):
    events, heard = fabric.strategy.setup_optimizer.around.__self__.guard.steps, []
    events.listen(Each.STEP, lambda optimizer: heard.append(events.count) or pause)
    return events, heard


def an_optimizer(fabric):
    return fabric.setup_optimizers(torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=0.1))


def test_steps_that_nobody_wants_to_hear_of_are_counted_all_the_same(fabric):
    (events, rarely), (_, often) = listen(fabric, 100), listen(fabric, 4)
    optimizer = an_optimizer(fabric)
    for _ in range(10):
        optimizer.step()
    assert (events.count, rarely, often) == (10, [1, 5, 9], [1, 5, 9])


def test_a_new_optimizer_is_told_of_at_once_and_the_old_one_is_not_kept(fabric):
    _, heard = listen(fabric, 100)
    for _ in range(3):
        optimizer = an_optimizer(fabric)
        optimizer.step()
        optimizer.step()
        inner = weakref.ref(optimizer.optimizer)
        del optimizer
        gc.collect()
        assert inner() is None
    assert heard == [1, 3, 5]
