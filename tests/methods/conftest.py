from dataclasses import dataclass

import pytest
import torch
from torch import nn

from sewa.methods import Objective
from sewa.methods.core.pool import MemoryPool


def squared_error(model, batch):
    return (model(batch[0]) - batch[1]).square().mean()


@dataclass
class Run:
    """A small network's last checkpoints, in float64."""

    model: nn.Module
    states: list
    data: tuple
    loss = staticmethod(squared_error)

    @property
    def pool(self):
        rows = [torch.cat([t.flatten() for t in state.values()]) for state in self.states]
        return MemoryPool(torch.stack(rows))

    @property
    def objective(self):
        return Objective(self.model, squared_error, [self.data])

    @property
    def arguments(self):
        return {"model": self.model, "batches": [self.data], "loss": squared_error}

    def loss_of(self, selection):
        return self.objective.loss(self.pool.exact_mix(selection.coefficients), [self.data])


@pytest.fixture
def trained():
    def train(k, seed=0, warm_up=150):
        torch.manual_seed(seed)
        inputs = torch.randn(256, 6, dtype=torch.float64)
        targets = inputs[:, :2].sin() + 0.3 * torch.randn(256, 2, dtype=torch.float64)
        model = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 2)).double()
        optimizer, states = torch.optim.Adam(model.parameters(), 0.02), []
        for _ in range(warm_up + k):
            rows = torch.randint(256, (16,))
            optimizer.zero_grad()
            squared_error(model, (inputs[rows], targets[rows])).backward()
            optimizer.step()
            states.append({name: t.clone() for name, t in model.state_dict().items()})
        return Run(model, states[-k:], (inputs, targets))

    return train
