"""FedAvg over Opacus's DP-SGD, in one process that may use every core.

The batches are drawn straight from tensors, so Opacus is spared the time of its data loader.
As `opacus-ghost` it clips without forming each example's gradient.
"""

import math

import serving
import torch
import torch_models
from opacus import PrivacyEngine
from serving import CASE, OPTIONS, WEIGHTS
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
held = [(torch.tensor(c["x"]), torch.tensor(c["y"]).long()) for c in serving.clients()]
network = getattr(torch_models, CASE["model"])()
server = {k: torch.tensor(v) for k, v in torch_models.state_dict(CASE["model"], WEIGHTS).items()}
is_ghost, criterion = CASE["backend"] == "opacus-ghost", nn.CrossEntropyLoss()
private, optimizer, *rest = PrivacyEngine().make_private(
    module=network,
    optimizer=torch.optim.SGD(network.parameters(), OPTIONS["client_lr"]),
    data_loader=DataLoader(TensorDataset(*held[0]), OPTIONS["batch_size"]),
    noise_multiplier=OPTIONS["noise_multiplier"],
    max_grad_norm=OPTIONS["clip"],
    criterion=criterion,
    grad_sample_mode="ghost" if is_ghost else "hooks",
)
criterion = rest[0] if is_ghost else criterion


def train(x, y):
    network.load_state_dict(server)
    optimizer.expected_batch_size = expected = min(OPTIONS["batch_size"], len(y))
    for _ in range(math.ceil(len(y) / OPTIONS["batch_size"])):
        is_drawn = torch.rand(len(y)) < expected / len(y)
        optimizer.zero_grad()
        criterion(private(x[is_drawn]), y[is_drawn]).backward()
        optimizer.step()


def run(cohorts):
    for cohort in cohorts:
        total = {name: torch.zeros_like(value) for name, value in server.items()}
        rows = sum(len(held[client][1]) for client in cohort)
        for client in cohort:
            train(*held[client])
            for name, value in network.state_dict().items():
                total[name].add_(value, alpha=len(held[client][1]) / rows)
        server.update(total)


@torch.no_grad()
def predict(x):
    network.load_state_dict(server)
    return private.eval()(torch.tensor(x))


serving.serve(run, lambda: serving.accuracy(predict))
