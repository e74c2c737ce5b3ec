from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import fedreg
from fedreg.protocol import DataSpec
from fedreg_standard.models import LAYERED
from tests.toys import assert_close, examples, random_task, run, task_of


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("linear", 785 * 10),
        ("mlp", 785 * 200 + 201 * 200 + 201 * 10),
        ("cnn", 10 * 32 + 289 * 64 + 9217 * 128 + 129 * 10),
        ("lenet", 26 * 6 + 151 * 16 + 257 * 120 + 121 * 84 + 85 * 10),
    ],
)
def test_number_of_weights_on_28x28_images(name, count):
    weights = LAYERED[name]().init(DataSpec((28, 28), 10), np.random.default_rng(0))
    assert sum(weight.size for weight in weights.values()) == count


@pytest.mark.parametrize(("name", "count"), [("resnet8", 78_042), ("resnet18", 11_173_962)])
def test_the_resnets_have_as_many_weights_as_their_usual_forms_for_cifar(name, count):
    weights = LAYERED[name]().init(DataSpec((32, 32, 3), 10), np.random.default_rng(0))
    assert sum(weight.size for weight in weights.values()) == count


def numpy_logits(name, weights, x):
    for conv in ("conv0", "conv1"):
        kernel = weights[f"{conv}/kernel"]
        windows = sliding_window_view(x, kernel.shape[:2], axis=(1, 2))
        x = np.maximum(np.einsum("nhwcij,ijcf->nhwf", windows, kernel) + weights[f"{conv}/bias"], 0)
        if name == "lenet" or conv == "conv1":
            x = sliding_window_view(x, (2, 2), axis=(1, 2))[:, ::2, ::2].max(axis=(4, 5))
    x = x.reshape(len(x), -1)
    for index in range(len(weights) // 2 - 2):
        x = np.maximum(x, 0) @ weights[f"dense{index}/kernel"] + weights[f"dense{index}/bias"]
    return x


@pytest.mark.parametrize("name", ["cnn", "lenet"])
def test_convolutional_scores_match_numpy_on_odd_sized_colour_images(quickest, name):
    task = random_task([9, 6], shape=(19, 21, 3))
    process = fedreg.get("fedavg", quickest, model=name, batch_size=4, client_lr=0.01).build(task)
    state, _ = run(process)
    x, y = task.dataset.test.columns.values()
    logits = numpy_logits(name, {k: np.asarray(v, float) for k, v in state.weights.items()}, x)
    loss = np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(y)), y]
    expected = {"loss": loss.mean(), "accuracy": (logits.argmax(axis=1) == y).mean()}
    scores = process.evaluate(state)
    assert_close({name: scores[name] for name in expected}, expected)


def test_uint8_features_are_divided_by_255(quickest):
    floats = examples([[0, 51], [255, 102]], [0, 1], [0, 0])
    pixels = examples([[0, 0], [0, 0]], [0, 1], [0, 0])
    pixels.columns["x"] = floats.columns["x"].astype(np.uint8)
    floats.columns["x"] /= 255
    algorithm = fedreg.get("fedavg", quickest, model="linear")
    one, other = (run(algorithm.build(task_of(each)))[0].weights for each in (floats, pixels))
    assert_close(one, other, 1e-7)


@pytest.mark.parametrize(("shape", "cause"), [((64,), "needs images"), ((8, 8), "larger images")])
def test_lenet_refuses_data_that_it_cannot_take(shape, cause):
    with pytest.raises(fedreg.InputError, match=cause):
        LAYERED["lenet"]().init(DataSpec(shape, 2), np.random.default_rng(0))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("nets.py:mkae", "Did you mean 'make'"),
        ("nets.py", "must be FILE.py:FUNCTION"),
        ("none.py:make", "none.py: no such file"),
        ("typo.py:make", "line 1"),
    ],
)
def test_a_bad_reference_is_refused_before_any_run(cli, model, cause):
    Path("nets.py").write_text("def make(): ...")
    Path("typo.py").write_text("def make(")
    done = cli("bench", "-a", "fedavg", "--set", f"model={model}")
    assert (done.returncode, cause in done.stderr) == (2, True)
