"""A user's network is verified when it is adopted."""

import random

import numpy as np
import pytest

import fedreg
from tests.toys import assert_close, random_task, run, token_task

torch = pytest.importorskip("torch")
nn = torch.nn
TEXTS = token_task([4, 3], by_token=False)


def built(make, task=None, name="fedavg", backend="torch", **options):
    return fedreg.get(name, backend, model=make, **options).build(task or random_task([4, 3]))


def hooked():
    layer = nn.Linear(4, 3)
    layer.weight.register_hook(lambda gradient: gradient * torch.tensor([1.0, 0, 0, 1]))
    return layer


class Scaled(nn.Linear):
    def __init__(self, factor):
        super().__init__(4, 3)
        self.factor, self.calls = factor, 0

    def forward(self, x):
        return super().forward(x) * self.factor(self)


def warming_up(module):
    module.calls += module.training
    return 1 + (module.calls > 1000)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (hooked, "The gradient of weight differs from plain PyTorch's"),
        (lambda: Scaled(warming_up), "attribute calls changes with each step"),
        (lambda: Scaled(lambda module: random.random()), "must depend only on the weights"),
    ],
)
def test_a_step_that_is_not_plain_pytorchs_or_does_not_repeat_is_refused(make, message):
    with pytest.raises(fedreg.InputError, match=message):
        built(make)


@pytest.mark.slow
def test_a_flax_module_that_does_not_repeat_is_refused():
    linen = pytest.importorskip("flax.linen")

    class Shaky(linen.Module):
        @linen.compact
        def __call__(self, x):
            return linen.Dense(3)(x) * random.random()

    with pytest.raises(fedreg.InputError, match="other outputs when a training step is repeated"):
        built(lambda: Shaky(), backend="jax")


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(7, 7)

    def forward(self, ids, attention_mask=None):
        mask = torch.ones_like(ids) if attention_mask is None else attention_mask
        return (self.embed(ids) * mask[..., None]).sum(1)


class Wrapper(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Bag()

    def forward(self, *arguments, **keywords):
        return self.inner(*arguments, **keywords)


class LastToken(nn.Embedding):
    """It finds a text's end by its own padding id, as GPT-2 does."""

    config = type("Config", (), {"pad_token_id": 7})

    def __init__(self):
        super().__init__(8, 7)

    def forward(self, ids):
        return super().forward(
            ids.gather(1, (ids != 7).sum(1, keepdim=True).clamp(min=1) - 1)[:, 0]
        )


@pytest.mark.parametrize(("make", "used"), [(Wrapper, slice(None)), (LastToken, slice(-1, None))])
def test_a_text_scores_as_it_would_alone(make, used):
    process, rows = built(make, TEXTS), TEXTS.dataset.test.columns
    (table,) = map(np.asarray, (state := process.initialize()).weights.values())
    logits = torch.tensor(np.array([table[ids[ids > 0][used]].sum(0) for ids in rows["x"]]))
    expected = nn.functional.cross_entropy(logits, torch.tensor(rows["y"]).long())
    assert process.evaluate(state)["loss"] == pytest.approx(float(expected), rel=1e-5)


def test_a_model_that_reads_its_padding_is_refused():
    class Mean(nn.Embedding):
        def forward(self, ids):
            return super().forward(ids).mean(1)

    with pytest.raises(fedreg.InputError, match="scores a text otherwise when it is padded"):
        built(lambda: Mean(7, 7), TEXTS)


class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.base = nn.Linear(5, 3).requires_grad_(False)
        self.down, self.up = nn.Linear(5, 2, bias=False), nn.Linear(2, 3, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x))


class WithSideLayer(nn.Module):
    def __init__(self, head):
        super().__init__()
        self.body, self.head, self.side = nn.Linear(4, 5), head, nn.Linear(5, 2)

    def forward(self, x):
        features = self.body(x).tanh()
        return (self.head(features), self.side(features))[0]


@pytest.mark.parametrize(
    ("head", "local"),
    [
        (lambda: nn.Linear(5, 3), "head.weight, head.bias"),
        (Adapted, "head.down.weight, head.up.weight"),
    ],
)
def test_the_head_is_the_last_layer_that_the_output_depends_on_with_its_adapters(head, local):
    notes = built(lambda: WithSideLayer(head()), name="fedper").notes
    assert f"The local weights are {local}." in notes


def test_long_texts_are_scored_in_batches_no_larger_than_trainings():
    sizes = []

    class Watched(Bag):
        def forward(self, ids, attention_mask):
            sizes.append(len(ids))
            return super().forward(ids, attention_mask)

    process = built(Watched, token_task([20, 20], by_token=False), batch_size=8)
    process.evaluate(process.initialize())
    assert max(sizes) == 8


def test_a_network_that_mixes_rows_without_statistics_gets_no_padding():
    def make():
        return nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3, track_running_stats=False))

    asked, plain = (built(make, execution=each) for each in ("vectorized", "lanes"))
    assert "its batches can't be padded" in asked.notes[0]
    assert_close(run(asked)[0].weights, run(plain)[0].weights, 0)
