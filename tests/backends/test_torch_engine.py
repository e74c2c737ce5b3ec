"""What is particular to PyTorch: its operators, its gradients and its devices."""

import functools
import operator
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fedreg
from fedreg.protocol import ServerOutput, ServerUpdate
from fedreg_standard import LocalSGD
from fedreg_torch import autodiff, executors, operators, precision, randomness
from fedreg_torch.backend import OnDevice, TorchBackend, find_gpu
from tests.references import assert_matches
from tests.toys import Quadratic, assert_close, holding, random_task, run, toy


class InPlaceClient(LocalSGD):
    def step(self, ctx, broadcast, carry, batch):
        gradients, _ = self.gradients(ctx, broadcast, carry, batch)
        w = carry.trained["w"]  # In the first step this is the server's own array.
        w -= 0.5 * gradients["w"]
        return super().step(ctx, broadcast, carry, batch)._replace(trained={"w": w})


class InPlaceServer(ServerUpdate):
    def init(self, ctx, weights):
        w = weights["w"]
        w += 7
        return w

    def apply(self, ctx, weights, state, aggregate):
        w = weights["w"]
        w += aggregate.delta["w"]
        return ServerOutput({"w": w}, state)


@pytest.mark.parametrize("execution", ["sequential", "vectorized", "eager"])
def test_a_portable_part_that_writes_plus_equals_changes_nothing_in_place(execution):
    parts = {"client_update": InPlaceClient(), "server_update": InPlaceServer()}
    process = toy("torch", holding(a=[4], b=[8]), model=Quadratic(), execution=execution, **parts)
    start = process.initialize()
    state, _ = process.run(start, 2)
    # Each round goes half of the way to the mean, which is 6.
    assert [float(each) for each in (start.weights["w"], state.weights["w"], state.server)] == [
        0,
        4.5,
        7,
    ]


@pytest.mark.parametrize(
    "name", "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()
)
def test_an_augmented_assignment_makes_a_new_tensor_only_in_a_portable_part(name):
    assign, start = getattr(operator, f"i{name}"), 6.0 if name == "truediv" else 6
    x, expected = torch.tensor(start), assign(start, 4)
    with operators.Portable():
        assert (assign(x, 4), x) == (expected, start)
        with operators.natively():
            in_module = torch.tensor(start)
            assign(in_module, 4)
    assign(x, 4)
    assert (in_module, x) == (expected, expected)


def test_pytorchs_in_place_methods_and_a_backward_pass_still_change_their_tensor():
    def double_the_first(gradient):
        gradient = gradient.clone()
        view = gradient[:1]
        view *= 2
        return gradient

    x = torch.ones(2)
    with operators.Portable():
        x.add_(1)
        y = x.requires_grad_() * 1
        y.register_hook(double_the_first)
        (gradient,) = torch.autograd.grad(y.sum(), x)
    assert (x.tolist(), gradient.tolist()) == ([2, 2], [2, 1])


@given(st.tuples(st.slices(4), st.sampled_from([..., None, 1]), st.slices(5)))
def test_a_slice_may_run_backward(index):
    x = np.arange(60).reshape(4, 3, 5)
    with operators.Portable():
        assert torch.tensor(x)[index].tolist() == x[index].tolist()


@pytest.mark.parametrize("is_vectorizing", [False, True])
def test_a_gradient_of_a_gradient_follows_only_its_own_arguments(is_vectorizing):
    def outer(at):
        slope, _ = autodiff.grad(lambda inner: (inner["x"] ** 3 * at["x"], 1.0), at)
        return slope["x"], {"slope": slope["x"], "count": 2}

    token = autodiff.is_vectorizing.set(is_vectorizing)
    gradients, rest = autodiff.grad(outer, {"x": torch.tensor(2.0), "unused": torch.ones(1)})
    autodiff.is_vectorizing.reset(token)
    # The inner slope is 3 x^3, and that has the slope 9 x^2.
    assert (gradients["x"], gradients["unused"], rest) == (36, 0, {"slope": 24, "count": 2})
    assert not rest["slope"].requires_grad


def test_the_sign_of_nan_is_nan():
    assert np.isnan(TorchBackend.xp.sign(torch.tensor([np.nan])).numpy()).all()


def test_hashed_numbers_are_independent_between_seeds_and_draws():
    keys = [((0, 0), 0), ((1, 0), 0), ((0, 1), 0), ((0, 0), 1), ((1, 1), 0)]
    drawn = np.array([randomness.uniform([9000], torch.tensor(s).int(), d) for s, d in keys])
    np.testing.assert_allclose(np.corrcoef(drawn), np.eye(len(keys)), atol=0.04)
    assert len(np.unique(drawn)) > 0.99 * drawn.size


def test_a_round_leaves_the_users_number_of_threads_as_it_was(request, one_torch_thread):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)
    for execution in ("lanes", "sequential"):
        algorithm = fedreg.get("fedavg", "torch", model="linear", execution=execution)
        run(algorithm.build(random_task([3, 4, 5])))
        assert torch.get_num_threads() == 3


@pytest.fixture
def as_on_a_gpu(monkeypatch, one_torch_thread):
    """The CPU stands in. A tensor that is made without a device, or that NumPy reads, fails."""

    def numpy(self, *_, original=torch.Tensor.numpy):
        assert isinstance(self, OnDevice) or getattr(self, "is_fetched", False)
        return original(self)

    def cpu(self):
        fetched = self.view_as(self)
        fetched.is_fetched = True
        return fetched

    monkeypatch.setattr("fedreg_torch.backend.find_gpu", lambda: (torch.device("cpu"), None))
    monkeypatch.setattr(torch.Tensor, "numpy", numpy)
    monkeypatch.setattr(torch.Tensor, "cpu", cpu)
    with torch.device("meta"):
        yield


@pytest.mark.parametrize("execution", ["vectorized", "sequential"])
@pytest.mark.parametrize("name", ["ditto", "fedavg-dp-clip", "fedavg-finetune", "reconstruction"])
def test_on_a_gpu_arrays_are_made_there_and_fetched_from_there(as_on_a_gpu, name, execution):
    assert assert_matches(name, "torch", execution=execution).runtime["device"] == "gpu"


@pytest.mark.parametrize("part", [{"aggregator": "krum"}, {"compressor": "quantize"}])
def test_on_a_gpu_states_cohorts_and_noise_stay_there(as_on_a_gpu, part):
    options = {**part, "hidden": 300, "dropout": 0.1, "augment": "flip"}
    task = random_task([3, 4, 5, 6, 7], shape=(2, 2))
    one, other = (
        run(fedreg.get("scaffold", "torch", execution=each, **options).build(task), 2)[0]
        for each in ("auto", "sequential")
    )
    assert_close(one.weights, other.weights, 1e-3)
    assert np.shape(one.clients["0"]["control"]["dense0/bias"]) == (300,)


def test_a_gpu_that_fails_to_start_is_reported_with_its_cause(monkeypatch):
    monkeypatch.setattr(
        torch.cuda, "is_available", lambda: warnings.warn("old driver", stacklevel=1)
    )
    assert find_gpu() == (None, "PyTorch could not start a GPU: old driver.")
    assert "old driver" in TorchBackend("auto", False).start_notes[0]
    with pytest.raises(fedreg.InputError, match="old driver"):
        TorchBackend("gpu", False)


def test_a_recurrent_layer_can_be_kept_out_of_autocast():
    lstm, x = torch.nn.LSTM(3, 4), torch.randn(5, 2, 3).bfloat16()
    with torch.autocast("cpu", torch.bfloat16), precision.RecurrentInFloat32():
        found, projected = lstm(x)[0], torch.nn.Linear(3, 4)(x.float())
    assert found.equal(lstm(x.float())[0])
    assert projected.dtype is torch.bfloat16


@pytest.mark.parametrize(
    ("text", "is_shortage"),
    [
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("CUDA error: device-side assert triggered", False),
    ],
)
def test_the_libraries_own_words_for_a_shortage_of_memory_are_known(text, is_shortage):
    assert executors.TorchVectorEngine.is_out_of_memory(None, RuntimeError(text)) == is_shortage
