"""A user's `torch.nn.Module`, against PyTorch's own training of it."""

import copy
import functools
import inspect
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.utils.checkpoint
from torch import nn
from torch.nn import functional

import fedreg
from fedreg_torch.randomness import SeededDropout
from tests.toys import assert_close, examples, random_task, run, small_npz, task_of, token_task

IMAGES = random_task([8, 5], shape=(6, 5, 3))


class Net(nn.Module):
    """It has batch norm, a frozen layer, two layers that are tied, and a `view`."""

    def __init__(self, input_shape=(3, 6, 5), classes=3):
        super().__init__()
        self.head = nn.Linear(4, classes)
        self.conv, self.norm = nn.Conv2d(input_shape[0], 2, 3), nn.BatchNorm2d(2)
        self.fixed = nn.Linear(24, 4).requires_grad_(False)
        self.one, self.other = nn.Linear(4, 4), nn.Linear(4, 4)
        self.other.weight = self.one.weight
        self.register_buffer("is_used", torch.tensor([True, True, False, True]))

    def forward(self, x):
        x = self.fixed(functional.relu(self.norm(self.conv(x)), inplace=True).view(len(x), -1))
        y = self.other(torch.tanh(self.one(x)))
        y += x.masked_fill(~self.is_used, 0)
        return self.head(y)


def built(make, task=IMAGES, name="fedavg", seed=0, **options):
    options = {"batch_size": 4, "shuffle": False} | options
    return fedreg.get(name, "torch", model=make, **options).build(task, seed=seed)


@pytest.mark.parametrize(
    ("options", "optimizer"),
    [
        ({}, torch.optim.SGD),
        ({"client_momentum": 0.9, "weight_decay": 0.1, "gradient_clip": 0.3}, torch.optim.SGD),
        (
            {"client_optimizer": "nesterov", "client_momentum": 0.9, "weight_decay": 0.1},
            functools.partial(torch.optim.SGD, nesterov=True),
        ),
        ({"client_optimizer": "adam", "weight_decay": 0.1}, torch.optim.Adam),
        (
            {"client_optimizer": "adamw", "weight_decay": 0.1, "gradient_clip": 0.3},
            torch.optim.AdamW,
        ),
    ],
)
def test_a_client_trains_as_pytorch_does(options, optimizer):
    torch.manual_seed(0)
    module = Net()
    module.conv.bias.requires_grad_(False)  # Before batch norm, its gradient is only rounding.
    process = built(lambda: copy.deepcopy(module), client_lr=0.01, epochs=2, **options)
    state, _ = process.next(process.initialize(), [0])
    x, y = (torch.tensor(each[:8]) for each in IMAGES.dataset.train.columns.values())
    how = {"momentum": 0.9} if "client_momentum" in options else {}
    stepper = optimizer(
        module.parameters(), 0.01, weight_decay=options.get("weight_decay", 0), **how
    )
    for rows in [slice(4), slice(4, 8)] * 2:
        stepper.zero_grad()
        logits = module(x[rows].permute(0, 3, 1, 2).contiguous())
        functional.cross_entropy(logits, y[rows].long()).backward()
        nn.utils.clip_grad_norm_(module.parameters(), options.get("gradient_clip", np.inf))
        stepper.step()
    expected = {k: v.numpy() for k, v in module.state_dict().items() if k != "other.weight"}
    assert_close(state.weights, {k: v.astype(float) for k, v in expected.items()})
    assert int(state.weights["norm.num_batches_tracked"]) == 4
    x, y = map(torch.tensor, IMAGES.dataset.test.columns.values())
    loss = functional.cross_entropy(module.eval()(x.permute(0, 3, 1, 2).contiguous()), y.long())
    assert process.evaluate(state)["loss"] == pytest.approx(loss.item(), abs=1e-5)


def test_the_seed_settles_the_initial_weights_and_leaves_the_users_generator_alone():
    before = torch.get_rng_state()
    one, again, other = (built(Net, seed=s).initialize().weights["head.weight"] for s in (0, 0, 1))
    assert one.equal(again) and not one.equal(other)
    assert torch.get_rng_state().equal(before)


def test_its_head_batch_norm_and_features_are_found():
    assert {*run(built(Net, name="fedper"))[0].clients["0"]} == {"head.weight", "head.bias"}
    assert {k.split(".")[0] for k in run(built(Net, name="fedbn"))[0].clients["0"]} == {"norm"}
    assert run(built(Net, name="moon"))[1]["updates"] == 2


class Noisy(nn.Module):
    """Its gradient for `w` is half of what `drop` makes of ones."""

    def __init__(self, drop):
        super().__init__()
        self.drop, self.w = drop, nn.Parameter(torch.zeros(2000, 2))

    def forward(self, x):
        return self.drop(x.expand(-1, 2000), self.training) @ self.w


DROPS = {
    "dropout": lambda x, training: functional.dropout(x, 0.25, training),
    "dropout2d": lambda x, training: functional.dropout2d(x[..., None, None], 0.25, training)[
        ..., 0, 0
    ],
    "own": lambda x, training: x * (torch.rand_like(x) > 0.25) / 0.75 if training else x,
}


@pytest.mark.parametrize("drop", DROPS)
def test_random_numbers_follow_the_client_and_the_round_in_every_mode(drop):
    def mask(process, state, client):
        return np.asarray(process.next(state, [client])[0].weights["w"])[:, 0]

    task = task_of(examples([1, 1], clients=[0, 1]))
    lanes, vectorized = (
        built(lambda: Noisy(DROPS[drop]), task, client_lr=2, execution=each)
        for each in ("lanes", "vectorized")
    )
    start = lanes.initialize()
    first, second = mask(lanes, start, 0), mask(lanes, start, 1)
    assert np.unique(first) == pytest.approx([0, 1 / 0.75])
    assert (mask(vectorized, start, 0) == first).all()
    np.testing.assert_allclose(lanes.next(start)[0].weights["w"][:, 0], (first + second) / 2)
    for other in (second, mask(lanes, lanes.next(start, [])[0], 0)):
        assert (first == other).mean() == pytest.approx(0.75**2 + 0.25**2, abs=0.05)
    assert vectorized.runtime["execution"] == ("lanes" if drop == "own" else "vectorized")


@pytest.mark.parametrize(
    "how",
    [
        {"is_causal": True},
        {"attn_mask": torch.tensor([[False] * 3, [True, False, True], [True] * 3]), "scale": 2},
    ],
)
def test_attention_with_next_to_no_dropout_is_pytorchs(how):
    inputs = torch.randn(3, 2, 2, 3, 4, generator=torch.Generator().manual_seed(0))
    with SeededDropout(torch.zeros(2).int()) as mode:
        found = functional.scaled_dot_product_attention(*inputs, dropout_p=1e-9, **how)
    assert mode.draws == 1
    np.testing.assert_allclose(
        found, functional.scaled_dot_product_attention(*inputs, **how), atol=1e-6
    )


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


class Checkpointed(nn.Linear):
    def forward(self, x):
        return torch.utils.checkpoint.checkpoint(super().forward, x, use_reentrant=False)


def test_a_module_that_draws_while_it_is_scored_gets_the_same_score_each_time():
    task = task_of(*[examples([1, 1], clients=[0, 1])] * 2)
    process = built(lambda: Noisy(lambda x, _: functional.dropout(x)), task, client_lr=0.001)
    state, _ = run(process)
    assert process.evaluate(state) == process.evaluate(state)


class Clamping(nn.Linear):
    def forward(self, x):
        self.weight.data.clamp_(-1, 1)
        return super().forward(x)


class Listing(nn.Linear):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.listed = [self.bias]

    def forward(self, x):
        return x @ self.weight.T + self.listed[0]


class Pooling(nn.Module):
    """It takes a sequence, changes its input, squeezes, and has a buffer that is seldom moved."""

    def __init__(self, in_place):
        super().__init__()
        self.attend, self.head, self.in_place = (
            nn.Linear(4, 1, bias=False),
            nn.Linear(4, 3),
            in_place,
        )
        self.register_buffer("peak", torch.ones(()))

    def forward(self, x):
        self.peak = torch.maximum(self.peak, x.max())
        x = x.sub_(0.5) if self.in_place else x - 0.5
        return self.head((self.attend(x).softmax(1) * x).sum(1)).squeeze()


def test_a_module_for_sequences_with_some_common_habits():
    task = random_task([9, 5], shape=(5, 4))
    one, other = (built(lambda p=p: Pooling(p), task, "moon") for p in (True, False))
    start, (state, _) = one.initialize(), run(one, 2)
    assert_close(state.weights, run(other, 2)[0].weights, 0)
    assert not any(state.weights[name].equal(w) for name, w in start.weights.items())


class Seldom(nn.Linear):
    def __init__(self):
        super().__init__(4, 3)
        self.register_buffer("low", torch.zeros(()))

    def forward(self, x):
        if x.min() < self.low:
            self.low.copy_(x.min())
        return super().forward(x)


def test_a_buffer_that_was_taken_for_a_constant_may_not_change():
    with pytest.raises(fedreg.InputError, match="buffer low in only some steps"):
        run(built(Seldom, random_task([5])))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(7, 4, sparse=True), nn.Linear(4, 7)
        self.body = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1)

    def forward(self, ids):
        return self.head(self.body(self.embed(ids), src_key_padding_mask=ids == 0)[:, 0])


def test_pytorchs_encoder_on_a_sparse_embedding_is_scored_alike_each_time():
    process = built(Encoder, token_task([5, 3], by_token=False), "ditto")
    state, _ = run(process)
    assert process.evaluate(state) == pytest.approx(process.evaluate(state), abs=1e-6)


class Closing(nn.Module):
    """A deep copy of it would still call the first one's layer."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 3)
        self.call = lambda x: self.layer(x)

    def forward(self, x):
        return self.call(x)


def test_what_branches_on_a_value_runs_in_a_loop_with_a_note():
    process = built(lambda: Branching(4, 3), random_task([5, 6]), execution="vectorized")
    assert process.notes[0].startswith("It is not vectorized, but runs as lanes")
    assert run(process)[1]["updates"] == 2


def test_a_module_that_cannot_be_copied_trains_all_the_same():
    task = random_task([5, 6, 7])
    closing, plain = (run(built(m, task))[0].weights for m in (Closing, lambda: nn.Linear(4, 3)))
    assert_close({k.removeprefix("layer."): v for k, v in closing.items()}, plain, 0)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm = nn.Embedding(5, 3), nn.LSTM(3, 4, 2, batch_first=True, dropout=0.5)
        self.out = nn.LazyLinear(2)

    def forward(self, ids):
        return self.out(self.lstm(self.embed(ids))[0][:, -1])


def test_ids_arrive_as_whole_numbers_and_every_weight_of_an_lstm_trains():
    task = task_of(examples(np.arange(24).reshape(8, 3) % 5, [0, 1] * 4, [0, 1] * 4))
    process = built(Recurrent, task, batch_size=2)
    start, (one, _), (again, _) = process.initialize(), run(process, 2), run(process, 2)
    assert not any(one.weights[name].equal(w) for name, w in start.weights.items())
    assert_close(one.weights, again.weights, 0)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: nn.Conv2d(1, 2, 3), r"fails on a batch of the shape \(5, 3, 6, 5\).*1 channels"),
        (lambda: Checkpointed(90, 3), "gradient checkpointing"),
        (lambda: Clamping(90, 3), "changes weight"),
        (lambda: Listing(90, 3), "ParameterList"),
        (lambda: nn.Linear(90, 10), "each of the 3 classes"),
        (lambda: nn.Linear(90, 3).requires_grad_(False), "no trainable"),
    ],
)
def test_a_module_that_does_not_fit_is_refused(make, cause):
    with pytest.raises(fedreg.InputError, match=cause):
        built(make)


@pytest.mark.slow
def test_saved_weights_load_back_predict_alike_and_start_another_run():
    x, y = IMAGES.dataset.train.columns.values()
    imports = "import torch\nfrom torch import nn\nfrom torch.nn import functional\n"
    Path("net.py").write_text(imports + inspect.getsource(Net))
    options = {"model": "net.py:Net", "rounds": 1, "clients": 2}
    results = fedreg.bench("fedavg", "torch", data=small_npz(x_train=x, y_train=y), **options)
    module = Net()
    path = results.directory / results.runs[0]["weights"]
    module.load_state_dict(safetensors.torch.load_file(path))
    expected = module.eval()(torch.tensor(x).permute(0, 3, 1, 2).contiguous()).softmax(1).detach()
    np.testing.assert_allclose(results.model().predict_proba(x), expected, atol=1e-6)
    assert built(Net, init=path).initialize().weights["one.weight"].equal(module.other.weight)
    untied = module.state_dict() | {"other.weight": torch.zeros(4, 4)}
    with pytest.raises(fedreg.InputError, match="tied to another weight"):
        built(Net, init=untied)
