"""A `torch.nn.Module` on the back end `jax`, against the same module on `torch`."""

from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn import functional

import fedreg
from fedreg_jax.exported.operations import OPERATIONS
from tests.backends import modules
from tests.backends.runs import assert_alike, figures
from tests.toys import assert_close, examples, random_task, run, small_npz, task_of, token_task

pytestmark = pytest.mark.slow
IMAGES = random_task([13, 6], shape=(16, 16, 3), classes=modules.CLASSES)
TEXTS, ROWS = token_task([13, 6], by_token=False), random_task([13, 6])


def built(make, task=ROWS, backend="jax", name="fedavg", **options):
    options = {"batch_size": 8, "client_lr": 0.01} | options
    return fedreg.get(name, backend, model=make, **options).build(task)


@pytest.mark.parametrize(
    ("make", "task", "execution"),
    [
        (modules.mlp, IMAGES, "vectorized"),
        (modules.resnet, IMAGES, "lanes"),
        (modules.mobilenet, IMAGES, "lanes"),
        (modules.ViT, IMAGES, "lanes"),
        (modules.Lstm, token_task([13, 6]), "lanes"),
        (modules.bert, TEXTS, "lanes"),
        (modules.gpt2, TEXTS, "vectorized"),
    ],
)
def test_a_round_of_short_and_full_batches_is_that_of_pytorch(make, task, execution):
    ours, theirs = built(make, task, execution=execution), built(make, task, "torch")
    assert (ours.runtime["home"], ours.runtime["execution"]) == ("torch", execution)
    assert ours.runtime.get("loop", "compiled") == "compiled"
    (found, _), (expected, _) = run(ours), run(theirs)
    assert_close(found.weights, expected.weights, 1e-4)
    assert_close(ours.evaluate(found), theirs.evaluate(expected), 1e-4)


def normed():
    body = nn.Linear(4, 5, bias=False), nn.BatchNorm1d(5), nn.Tanh(), nn.Dropout(0.3)
    return nn.Sequential(*body, nn.Linear(5, 3))


@pytest.mark.parametrize("name", ["moon", "fedbn", "fedrep"])
def test_features_groups_of_weights_and_even_dropout_are_as_on_torch(name):
    assert_alike(*(figures(built(normed, ROWS, each, name)) for each in ("jax", "torch")))


class Through(nn.Linear):
    def __init__(self, change):
        super().__init__(4, 3)
        self.change = change

    def forward(self, x):
        return self.change(super().forward(x))


class Clipping(torch.autograd.Function):
    """Its gradient is the usual one for all but large inputs."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.clone()

    @staticmethod
    def backward(ctx, slopes):
        return slopes * (ctx.saved_tensors[0].abs() < 100)


def hooked(x):
    if x.requires_grad:
        x.register_hook(lambda slopes: slopes.clamp(-100, 100))
    return x


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (torch.digamma, "uses aten.digamma.default, which fedreg lacks on JAX"),
        (lambda x: x if x.sum() > 0 else -x, "by the values in a batch"),
        (lambda x: x - x.mean(0), "mixes a batch's rows"),
        (Clipping.apply, "a backward pass of its own, ClippingBackward"),
        (hooked, "a hook on a gradient"),
        (lambda x: x / (x.norm() / 99).clamp(min=1), "mixes a batch's rows"),
        (lambda x: x.softmax(0), "mixes a batch's rows"),
        (lambda x: x.tanh() if len(x) > 7 else x, "other steps for another size of batch"),
        (lambda x: x.tanh() if len(x) > 1 else x, "other steps for a batch of one row"),
        (lambda x: x + x.long() * 1000003 % 97, "computes in torch.int64"),
        (lambda x: x.double().sin().float(), "computes in torch.float64"),
    ],
)
def test_what_would_be_another_model_runs_on_torch_with_the_reason(change, reason):
    process, expected = (built(lambda: Through(change), ROWS, each) for each in ("jax", "torch"))
    (note,) = process.notes
    assert "runs on torch, and not on jax, since it" in note
    assert reason in note
    assert_close(run(process)[0].weights, run(expected)[0].weights, 0)


@pytest.mark.parametrize(
    ("operation", "spoil", "result"),
    [
        ("tanh", lambda y: y.at[0].set(y[0] * 1.01), "outputs for scoring"),
        ("tanh", lambda y: y + 0.01 * (y - jax.lax.stop_gradient(y)), "gradient"),
        (
            "_native_batch_norm_legit_functional",
            lambda y: (*y[:4], 1.01 * y[4]),
            "buffer 1.running_var",
        ),
    ],
)
def test_an_operation_that_is_a_hundredth_off_is_found(monkeypatch, operation, spoil, result):
    right = OPERATIONS[name := f"aten.{operation}.default"]
    monkeypatch.setitem(OPERATIONS, name, lambda *arguments: spoil(right(*arguments)))
    assert f"differs from PyTorch's in the {result}" in built(normed).notes[0]


def test_a_branch_on_just_the_runs_size_of_batch_is_refused():
    with pytest.raises(fedreg.InputError, match=r"take batches of 8, since it takes other steps"):
        built(lambda: Through(lambda x: x.tanh() if len(x) == 8 else x))


def test_what_is_computed_without_gradients_has_none():
    def make():
        return nn.Sequential(nn.utils.spectral_norm(nn.Linear(4, 3)), Rescaling())

    ours, theirs = (built(make, ROWS, each, client_lr=0.3) for each in ("jax", "torch"))
    assert "home" in ours.runtime
    assert_close(run(ours)[0].weights, run(theirs)[0].weights)


class Rescaling(nn.Module):
    def forward(self, x):
        with torch.no_grad():
            scale = x.abs().amax(1, keepdim=True)
        return x / (1 + scale)


def test_an_id_beyond_an_embedding_is_refused_before_training():
    class Lookup(nn.Embedding):
        def forward(self, ids):
            return super().forward(ids).sum(1)

    task = task_of(examples([[0, 1]] * 30 + [[2, 3]], [0] * 31, [0] * 31))
    with pytest.raises(fedreg.InputError, match=r"values from 0 to 3.*a row for every id"):
        built(lambda: Lookup(3, 2), task)


NETS = """
import fedreg


def plain(input_shape, classes, last="Identity"):
    from torch import nn

    assert input_shape == (3, 6, 5)
    head = nn.Flatten(), nn.Linear(24, classes), getattr(nn, last)()
    return nn.Sequential(nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), *head)


@fedreg.register("odd", backend="torch")
def odd(input_shape, classes):
    return plain(input_shape, classes, "RReLU")
"""


@pytest.fixture
def bench():
    Path("nets.py").write_text(NETS)
    x = np.random.default_rng(0).random((30, 6, 5, 3), np.float32)
    data = small_npz(x_train=x, y_train=np.arange(30) % 3)
    options = {"data": data, "rounds": 1, "clients": 2, "plugins": "nets.py"}
    return lambda backends, **more: fedreg.bench("fedavg", backends, **options, **more)


def test_without_a_back_end_each_module_runs_once_where_it_can_and_loads_back(bench):
    results = bench(None, model=["nets.py:plain", "odd"], tune={"client_lr": [0.01, 0.1]})
    plain, odd = results.runs
    assert [(r["backend"], r["status"]) for r in (plain, odd)] == [("jax", "ok"), ("torch", "ok")]
    assert [trial["backend"] for trial in results.trials] == ["jax", "jax", "torch", "torch"]
    assert "rrelu" in results.table()
    namespace = {}
    exec(NETS.partition("@")[0], namespace)
    module, x = namespace["plain"]((3, 6, 5), 3), torch.rand(4, 3, 6, 5)
    module.load_state_dict(safetensors.torch.load_file(results.directory / plain["weights"]))
    found = results.model(0).predict_proba(x.permute(0, 2, 3, 1).numpy())
    np.testing.assert_allclose(found, functional.softmax(module.eval()(x), 1).detach(), atol=1e-6)


@pytest.mark.parametrize(
    ("backends", "statuses"),
    [("jax", {"torch": "ok"}), (["jax", "torch"], {"jax": "skipped", "torch": "ok"})],
)
def test_a_module_that_jax_lacks_runs_once_on_torch(bench, backends, statuses):
    results = bench(backends, model="odd")
    assert {run["backend"]: run["status"] for run in results.runs} == statuses
    assert "since it uses aten.rrelu" in " ".join(results.table().split())


def test_a_module_that_pytorch_trains_faster_runs_there_unless_jax_is_named(bench, monkeypatch):
    monkeypatch.setattr("fedreg_jax.exported.network.MOST_PRODUCTS", 600)  # It has 648.
    monkeypatch.setattr("fedreg_jax.convolution_rules.FEW_PIXELS", 1)
    found = [bench(each, model="nets.py:plain").runs for each in ("jax", None)]
    assert [[run["backend"] for run in runs] for runs in found] == [["jax"], ["torch"]]


def test_a_module_that_jax_lacks_is_checked_on_torch(cli):
    Path("nets.py").write_text(NETS)
    done = cli("check", "nets.py", "-b", "jax", "--set", "input_shape=6x5x3")
    assert done.returncode == 0, done.stdout
    assert "torch" in done.stdout.partition("rrelu")[0]


@pytest.mark.slow
def test_a_module_that_a_file_registers_for_torch_loads_back_from_jax():
    Path("tiny.py").write_text(
        "import fedreg, torch\n"
        "@fedreg.register('tiny', backend='torch')\n"
        "def tiny(classes): return torch.nn.Linear(1, classes, bias=False)"
    )
    rows = {"x_train": np.arange(-20.0, 20)[:, None], "y_train": np.arange(40) // 20}
    options = {"plugins": "tiny.py", "model": "tiny", "rounds": 1, "clients": 2}
    model = fedreg.bench("fedavg", "jax", data=rows, **options).model()
    expected = torch.softmax(torch.tensor(model.weights["weight"].T), 1)
    np.testing.assert_allclose(model.predict_proba(np.ones((1, 1))), expected, atol=1e-6)
