"""FedAvg as a script would do it: the user's loop for each client in turn, on all the cores.

`for` gives the loop a DataLoader. `for-sliced` cuts the batches from tensors, which is faster.
"""

import serving
import torch
import torch_models
from serving import CASE, OPTIONS, WEIGHTS
from torch.utils.data import DataLoader, TensorDataset


def images(x):
    return torch.from_numpy(x).permute(0, 3, 1, 2)


def loader_of(x, y):
    if CASE["backend"] == "for":
        return DataLoader(TensorDataset(x, y), OPTIONS["batch_size"], shuffle=True)
    return ((x[rows], y[rows]) for rows in torch.randperm(len(y)).split(OPTIONS["batch_size"]))


def run(cohorts):
    global weights
    for cohort in cohorts:
        total = {name: torch.zeros_like(each) for name, each in weights.items()}
        examples = sum(len(clients[index][1]) for index in cohort)
        for x, y in (clients[index] for index in cohort):
            model.load_state_dict(weights)
            torch_models.train(model, loader_of(x, y), OPTIONS["client_lr"])
            for name, each in model.state_dict().items():
                total[name].add_(each, alpha=len(y) / examples)
        weights = total


@torch.no_grad()
def result():
    model.load_state_dict(weights)
    return serving.accuracy(lambda x: model(images(x)))


torch.manual_seed(0)
model = getattr(torch_models, CASE["model"])()
weights = {
    k: torch.from_numpy(v) for k, v in torch_models.state_dict(CASE["model"], WEIGHTS).items()
}
clients = [(images(each["x"]), torch.from_numpy(each["y"]).long()) for each in serving.clients()]
serving.serve(run, result)
