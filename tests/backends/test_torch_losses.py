"""A user's loss, and modules that return more or less than a logit for each class."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import fedreg
from fedreg.engine import NotOnBackend
from fedreg.protocol import Dataset, DataSpec, Examples, Loss, Task
from tests.toys import assert_close, random_task, run, token_task


class Net(nn.Module):
    def __init__(self, outputs=3, returns=lambda scores, features: scores):
        super().__init__()
        self.body, self.head, self.returns = nn.Linear(4, 5), nn.Linear(5, outputs), returns

    def forward(self, x):
        features = self.body(x).tanh()
        return self.returns(self.head(features), features)


def focal(logits, labels, gamma=2):
    entropy = functional.cross_entropy(logits, labels, reduction="none")
    return ((1 - torch.exp(-entropy)) ** gamma * entropy).mean()


def with_features(outputs, labels):
    features, logits = outputs
    return functional.cross_entropy(logits, labels) + features.square().mean()


def with_spread(outputs, labels):
    return functional.cross_entropy(outputs["out"], labels) + outputs["centred"].abs().mean()


WEIGHTED = nn.CrossEntropyLoss(torch.tensor([1.0, 1.0, 5.0]))
CASES = {
    "focal": (Net(), focal, 3),
    "weighted": (Net(), WEIGHTED, 3),
    "tuple": (Net(3, lambda s, f: (f, s)), with_features, 3),
    "rows-mix": (Net(3, lambda s, f: {"out": s, "centred": f - f.mean(0)}), with_spread, 3),
    "sum": (Net(), nn.CrossEntropyLoss(reduction="sum"), 3),
    "log-softmax": (Net(3, lambda s, f: s.log_softmax(1)), nn.NLLLoss(), 3),
    "one-logit": (Net(1, lambda s, f: s[:, 0]), nn.BCEWithLogitsLoss(), 2),
    "sigmoid": (Net(1, lambda s, f: s.sigmoid()[:, 0]), nn.BCELoss(), 2),
}


@pytest.mark.parametrize(
    ("name", "backend", "execution"),
    [
        *((name, "torch", "lanes") for name in CASES),
        *((name, "torch", "vectorized") for name in ("focal", "weighted", "tuple", "rows-mix")),
        ("tuple", "jax", "lanes"),
        pytest.param("focal", "jax", "vectorized", marks=pytest.mark.slow),
        pytest.param("weighted", "jax", "lanes", marks=pytest.mark.slow),
    ],
)
def test_a_client_trains_as_pytorch_does_and_padding_never_counts(name, backend, execution):
    module, loss, classes = CASES[name]
    module, task = copy.deepcopy(module), random_task([7], classes=classes)
    options = {"batch_size": 5, "shuffle": False, "client_lr": 0.3, "execution": execution}
    process = fedreg.get(
        "fedavg", backend, model=lambda: copy.deepcopy(module), loss=loss, **options
    ).build(task)
    assert process._simulation.config.backend == backend
    state, _ = run(process)
    x, y = (torch.tensor(task.dataset.train.columns[k]) for k in "xy")
    for rows in slice(5), slice(5, 7):
        module.zero_grad()
        loss(module(x[rows]), y[rows].long() if classes == 3 else y[rows].float()).backward()
        torch.optim.SGD(module.parameters(), 0.3).step()
    assert_close(state.weights, module.state_dict())
    logits = module.head(module.body(x).tanh())
    logits = logits if classes == 3 else functional.pad(logits, (1, 0))
    usual = functional.cross_entropy(logits, y.long()).item()
    assert process.evaluate(state)["loss"] == pytest.approx(usual, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("fedlc", {"model": lambda: Net(3, lambda s, f: s.log_softmax(1)), "loss": nn.NLLLoss}),
        ("moon", {"model": lambda: Net(3, lambda s, f: (s, f)), "class_weight": "balanced"}),
        ("dp-sgd", {"noise_seed": 0}),
        ("scaffold", {"task": token_task([5, 3]), "model": "transformer"}),
    ],
)
def test_cross_entropy_as_ones_own_loss_changes_no_algorithm(name, options):
    options = {"model": "linear", "batch_size": 4, "loss": functional.cross_entropy} | options
    task = options.pop("task", random_task([6, 7]))
    ours, usual = (
        fedreg.get(name, "torch", **options | more).build(task) for more in ({}, {"loss": None})
    )
    assert_close(run(ours, 2)[0].weights, run(usual, 2)[0].weights)


def test_a_portable_loss_and_a_regressions_labels(backend):
    class Absolute(Loss):
        def apply(self, ctx, outputs, batch):
            return ctx.xp.abs(
                outputs[:, 0] - (batch["y"] - ctx.data.label_mean) / ctx.data.label_scale
            )

    class Numbers(Task):
        kind, holdout = "regression", "none"

        def read(self):
            columns = {"x": np.float32([[1], [2], [4]]), "y": np.float32([10, 20, 90])}
            return Dataset(DataSpec((1,)), Examples(columns, np.zeros(3)))

    # The standardized labels are below, below and above 0, where the weights start.
    init, expected = {"dense0/kernel": [[0]]}, {"dense0/kernel": [[0.1]], "dense0/bias": [-0.1]}
    for loss in [Absolute(), nn.L1Loss()][: 1 + (backend in ("jax", "torch"))]:
        process = fedreg.get("fedavg", backend, model="linear", loss=loss, init=init, client_lr=0.3)
        assert_close(run(process.build(Numbers()))[0].weights, expected)


def test_a_loss_that_leaves_out_one_of_the_labels_keeps_its_own_mean():
    def masked(outputs, labels):
        return ((outputs - labels).abs() * (labels != -999)).sum() / (labels != -999).sum()

    data = {"x_train": np.ones((3, 1)), "y_train": np.array([5, 7, -999]), "client_train": [0] * 3}
    task = fedreg.task("regression", data=data, scaling="none", holdout="none")
    options = {"model": "linear", "init": {"dense0/kernel": [[0]]}, "execution": "vectorized"}
    state, _ = run(fedreg.get("fedavg", "torch", loss=masked, client_lr=0.3, **options).build(task))
    assert_close(state.weights, {"dense0/kernel": [[0.3]], "dense0/bias": [0.3]})


def test_a_loss_that_jax_cannot_run_moves_to_pytorch():
    def choosy(logits, labels):
        return focal(logits, labels) * (2 if labels.sum() > 3 else 1)

    process = fedreg.get("fedavg", "jax", model="linear", loss=choosy).build(random_task([6]))
    assert "loss=choosy runs on torch, and not on jax, since it chooses" in " ".join(process.notes)


OUTSIDE = nn.Parameter(torch.ones(()))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"loss": lambda s, y: OUTSIDE * focal(s, y)}, "has or reads weights of its own"),
        ({"loss": lambda s, y: torch.rand(()) * focal(s, y)}, "draws random numbers"),
        ({"loss": lambda s, y: (s.argmax(1) != y).float()}, "has no gradient"),
        ({"loss": WEIGHTED, "class_weight": "balanced"}, "isn't a plain mean"),
        (
            {"loss": lambda s, y: focal(s[:, -1], y[:, -1]), "model": "lstm"},
            "a plain mean over them",
        ),
        ({"model": lambda: Net(3, lambda s, f: (f[:, :3], s))}, "2 tensors that could each be"),
    ],
)
def test_what_would_give_a_wrong_number_is_refused(options, cause):
    with pytest.raises((fedreg.InputError, NotOnBackend), match=cause):
        fedreg.get("fedavg", "torch", **{"model": "linear"} | options).build(
            token_task([6]) if "mean over" in cause else random_task([6])
        )


@pytest.mark.parametrize(
    ("training", "scoring"),
    [(lambda s, x: (x[:, :3], s), lambda s: s), (lambda s, x: s, lambda s: s.softmax(1))],
)
def test_a_module_may_return_something_else_in_training(training, scoring):
    class Twofold(Net):
        def forward(self, x):
            scores = super().forward(x)
            return training(scores, x) if self.training else scoring(scores)

    def trained(module):
        process = fedreg.get("fedavg", "torch", model=lambda: nn.Sequential(module()))
        process = process.build(random_task([6]))
        return process.evaluate(run(process)[0])["loss"]

    assert trained(Twofold) == pytest.approx(trained(Net))


class LastToken(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding.from_pretrained(2 * torch.eye(7), freeze=False)

    def forward(self, x):
        return self.table(x[:, -1])


def test_a_model_of_the_last_token_suits_texts_with_one_label():
    rows = Examples(
        {"x": np.array([[1, 2], [3, 4]]), "y": np.array([[-1, 2], [-1, 5]])}, np.zeros(2)
    )

    class Given(Task):
        keep_copies = True

        def read(self):
            return Dataset(DataSpec((2,), 7, vocab_size=7, has_token_labels=True), rows, rows)

    algorithm = fedreg.get("fedavg", "torch", model=LastToken)
    scores = (process := algorithm.build(Given())).evaluate(process.initialize())
    assert (scores["accuracy"], scores["loss"]) == (0.5, pytest.approx(np.log(6 + np.e**2) - 1))
    with pytest.raises(fedreg.InputError, match="the texts have a label at each token"):
        algorithm.build(token_task([5]))
