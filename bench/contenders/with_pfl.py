"""pfl's own FedAvg and SCAFFOLD, on a PyTorch model, in one process that may use every core."""

import os

import numpy as np
import serving
import torch
import torch_models
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.algorithm.scaffold import SCAFFOLD, SCAFFOLDParams
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.data.user_state import InMemoryUserStateStorage
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.model.pytorch import PyTorchModel
from serving import CASE, OPTIONS, WEIGHTS
from torch import nn

DEVICE = os.environ["PFL_PYTORCH_DEVICE"] = {"cpu": "cpu", "gpu": "cuda"}[CASE["device"]]
IS_SCAFFOLD = CASE["algorithm"] == "scaffold"
IS_TF32 = OPTIONS.get("precision") == "tf32"
# Left alone, cuDNN would convolve in TF32 where fedreg does so in float32.
torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = IS_TF32
torch.manual_seed(0)
np.random.seed(0)  # noqa: NPY002  pfl draws from NumPy's global generator.


def images(x):
    return torch.tensor(x, device=DEVICE).permute(0, 3, 1, 2)


class Network(nn.Sequential):
    def loss(self, x, y):
        return nn.functional.cross_entropy(self(x), y)

    def metrics(self, x, y):
        return {}


def dataset_of(client):
    x, y = held[client]
    order = torch.randperm(len(y), device=DEVICE)
    return Dataset((x[order], y[order]), user_id=client)


held = [(images(c["x"]), torch.tensor(c["y"], device=DEVICE).long()) for c in serving.clients()]
network, waiting, rounds = Network(*getattr(torch_models, CASE["model"])()).to(DEVICE), [], 0
initial = torch_models.state_dict(CASE["model"], WEIGHTS)
network.load_state_dict({name: torch.tensor(value) for name, value in initial.items()})
model = PyTorchModel(network, torch.optim.SGD, torch.optim.SGD(network.parameters(), lr=1.0))
weighting = [] if IS_SCAFFOLD else [WeightByDatapoints()]
backend = SimulatedBackend(FederatedDataset(dataset_of, waiting.pop), None, weighting)
algorithm, states = SCAFFOLD() if IS_SCAFFOLD else FederatedAveraging(), InMemoryUserStateStorage()
training = NNTrainHyperParams(OPTIONS["batch_size"], OPTIONS["epochs"], OPTIONS["client_lr"])


def run(cohorts):
    global rounds
    rounds += len(cohorts)
    waiting[:] = [client for cohort in reversed(cohorts) for client in cohort]
    # It evaluates only in its first round, which is not timed.
    plan = rounds, 10**9, len(cohorts[0]), None
    plan = (
        SCAFFOLDParams(*plan, len(held), False, states) if IS_SCAFFOLD else NNAlgorithmParams(*plan)
    )
    algorithm.run(
        plan, backend, model, training, NNEvalHyperParams(None), send_metrics_to_platform=False
    )
    assert not waiting
    if DEVICE == "cuda":
        torch.cuda.synchronize()


@torch.no_grad()
def predict(x):
    return network(images(x)).cpu()


def runtime():
    found = {"device": "cpu", "versions": {"torch": torch.__version__}}
    found["precision"] = "tf32" if torch.backends.cudnn.allow_tf32 else "float32"
    found["is_finite"] = all(each.isfinite().all() for each in network.parameters())
    if next(network.parameters()).is_cuda:
        found |= {"device": "gpu", "peak_mb": torch.cuda.max_memory_allocated() / 2**20}
    return found


serving.serve(run, lambda: serving.accuracy(predict), runtime)
