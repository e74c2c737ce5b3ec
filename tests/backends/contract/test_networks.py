"""The built-in networks, against the same networks in PyTorch's own layers."""

import numpy as np
import pytest

import fedreg
from tests.toys import assert_close, random_task, token_task

torch = pytest.importorskip("torch")  # TFF's environment lacks it.
nn, functional = torch.nn, torch.nn.functional
pytestmark = pytest.mark.slow


def convolutional(w, x, pooled):
    """`pooled` names the convolutions that a pool follows."""
    x = x.double().reshape(*x.shape[:3], -1).permute(0, 3, 1, 2)
    for name in ("conv0", "conv1"):
        x = functional.conv2d(x, w[f"{name}/kernel"].permute(3, 2, 0, 1), w[f"{name}/bias"]).relu()
        x = functional.max_pool2d(x, 2) if name in pooled else x
    x = x.permute(0, 2, 3, 1).flatten(1)
    for index in range(len(w) // 2 - 3):
        x = (x @ w[f"dense{index}/kernel"] + w[f"dense{index}/bias"]).relu()
    return x


def resnet(w, x):
    def normed(name, x, stride=1):
        kernel = w[f"{name}/kernel"].permute(3, 2, 0, 1)
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[2] // 2)
        return functional.group_norm(x, 2, w[f"{name}_norm/scale"], w[f"{name}_norm/bias"])

    x = normed("stem", x.permute(0, 3, 1, 2)).relu()
    for block in sorted({name[:6] for name in w if name.startswith("block")}):
        stride = 2 if f"{block}skip/kernel" in w else 1
        y = normed(f"{block}b", normed(f"{block}a", x, stride).relu())
        x = (y + (normed(f"{block}skip", x, 2) if stride == 2 else x)).relu()
    return x.mean((2, 3))


def lstm(w, ids, is_causal):
    values = {}
    for n in range(2):
        values |= {
            f"weight_ih_l{n}": w[f"lstm{n}/kernel"].T,
            f"weight_hh_l{n}": w[f"lstm{n}/recurrent"].T,
        }
        values |= {f"bias_ih_l{n}": w[f"lstm{n}/bias"], f"bias_hh_l{n}": torch.zeros(20).double()}
    layers = nn.LSTM(8, 5, 2, batch_first=True).double()
    return torch.func.functional_call(layers, values, w["tokens/embedding"][ids])[0]


def transformer(w, ids, is_causal):
    x, names = w["tokens/embedding"][ids] + w["places/embedding"], ("query", "key", "value")
    layer = nn.TransformerEncoderLayer(8, 2, 32, 0.0, batch_first=True, norm_first=True).double()
    for block in ("block0/", "block1/"):
        own = {"key/bias": torch.zeros(8).double()} | {
            k.removeprefix(block): v for k, v in w.items()
        }
        values = {
            "self_attn.in_proj_weight": torch.cat([own[f"{n}/kernel"].T for n in names]),
            "self_attn.in_proj_bias": torch.cat([own[f"{n}/bias"] for n in names]),
        }
        for theirs, ours in {
            "self_attn.out_proj": "attended",
            "linear1": "up",
            "linear2": "down",
        }.items():
            values |= {
                f"{theirs}.weight": own[f"{ours}/kernel"].T,
                f"{theirs}.bias": own[f"{ours}/bias"],
            }
        for n in range(2):
            values |= {
                f"norm{n + 1}.weight": own[f"norm{n}/scale"],
                f"norm{n + 1}.bias": own[f"norm{n}/bias"],
            }
        ahead = torch.ones(6, 6).triu(1).bool()
        masks = {"src_mask": ahead} if is_causal else {"src_key_padding_mask": ids == 0}
        x = torch.func.functional_call(layer, values, x, masks)
    return functional.layer_norm(x, (8,), w["norm/scale"], w["norm/bias"])


def assert_one_step(process, task, features_of):
    """The first client's rows are one batch, so a round is one step of gradient descent."""
    start, train = process.initialize(), task.dataset.train
    w = {
        k: torch.tensor(np.asarray(v, float), requires_grad=True) for k, v in start.weights.items()
    }
    x, y = (torch.tensor(each[train.clients == 0]) for each in train.columns.values())
    head = max(name for name in w if name.startswith("dense")).partition("/")[0]
    logits = features_of(w, x) @ w[f"{head}/kernel"] + w[f"{head}/bias"]
    loss = functional.cross_entropy(logits.flatten(0, -2), y.flatten().long(), ignore_index=-1)
    loss.backward()
    state, metrics = process.next(start, [0])
    assert metrics["train_loss"] == pytest.approx(loss.item(), abs=1e-5)
    assert_close(state.weights, {k: (v - 0.1 * v.grad).detach() for k, v in w.items()})


@pytest.mark.parametrize(
    ("name", "pooled", "execution"),
    [("cnn", ["conv1"], "vectorized"), ("lenet", ["conv0", "conv1"], "lanes")],
)
def test_the_plain_convolutional_ones_on_odd_sized_images(backend, name, pooled, execution):
    task = random_task([3, 4], shape=(19, 21, 3))
    x = task.dataset.train.columns["x"]
    x[:, :9] = x[:, :, 13:] = 0  # On a black background, ReLU and the pool have ties.
    process = fedreg.get("fedavg", backend, model=name, execution=execution).build(task)
    assert_one_step(process, task, lambda w, x: convolutional(w, x, pooled))
    assert process.runtime["execution"] == execution


@pytest.mark.parametrize("execution", ["lanes", "vectorized"])
def test_resnet8(backend, execution):
    task = random_task([3, 4], shape=(9, 8, 3))
    process = fedreg.get("fedavg", backend, model="resnet8", execution=execution).build(task)
    assert_one_step(process, task, lambda w, x: resnet(w, x.double()))
    assert process.runtime["execution"] == execution


def test_resnet18(backend):
    task = random_task([2], shape=(8, 8, 3))
    process = fedreg.get("fedavg", backend, model="resnet18").build(task)
    assert_one_step(process, task, lambda w, x: resnet(w, x.double()))


@pytest.mark.parametrize(("by_token", "execution"), [(True, "vectorized"), (False, "lanes")])
@pytest.mark.parametrize(
    ("encode", "options"), [(lstm, {"hidden": "5x5"}), (transformer, {"width": 8, "heads": 2})]
)
def test_the_models_for_text(backend, encode, options, by_token, execution):
    def features_of(w, ids):
        states, is_real = encode(w, ids, by_token), (ids != 0)[..., None]
        return states if by_token else (states * is_real).sum(1) / is_real.sum(1)

    task = token_task([3, 4], by_token)
    algorithm = fedreg.get("fedavg", backend, model=encode.__name__, execution=execution, **options)
    assert_one_step(algorithm.build(task), task, features_of)
