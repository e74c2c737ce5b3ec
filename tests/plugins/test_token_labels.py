"""Scores and weights by token, with the padding left out."""

import numpy as np
import pytest

import fedreg
from fedreg.protocol import Dataset, DataSpec, Examples, Model, Task
from tests.toys import assert_close, run, token_task


class Table(Model):
    """A row of logits for each token."""

    def init(self, data, rng):
        return {"logits": np.log(np.tile([1.0, 2, 1], (3, 1)))}

    def apply(self, ctx, weights, batch, training):
        return ctx.xp.take(weights["logits"], batch["x"], axis=0), {}


def texts(train, test):
    def rows(y, clients):
        return Examples({"x": np.where(np.array(y) < 0, 0, [1, 2, 1]), "y": np.array(y)}, clients)

    class Given(Task):
        keep_copies = True

        def read(self):
            spec = DataSpec((3,), 3, vocab_size=3, has_token_labels=True)
            return Dataset(spec, rows(train, np.arange(len(train))), rows(test, None))

    return Given()


TASK = texts([[2, 1, 2], [2, -1, -1]], [[2, 1, 1], [1, -1, -1], [2, 1, -1]])


@pytest.mark.parametrize("evaluation", ["test-set", "personal"])
def test_the_scores_are_by_token(quickest, evaluation):
    process = fedreg.get("fedavg", quickest, model=Table(), evaluation=evaluation).build(TASK)
    scores = process.evaluate(process.initialize())
    # Four of six labels are 1, at 1/2, and the others have 1/4. Training has three 2s and a 1.
    expected = {
        "accuracy": 4 / 6,
        "perplexity": (2**4 * 4**2) ** (1 / 6),
        "baseline_accuracy": 2 / 6,
    }
    # In training a 1 leads to 2 three times, and a 2 to 1 once. Overall 1 has 2/7, and 2 has 4/7.
    chances = [(3 + 4 / 7) / 4, (1 + 2 / 7) / 2, 2 / 7 / 4] * 2
    expected |= {"bigram_accuracy": 4 / 6, "bigram_perplexity": np.prod(chances) ** (-1 / 6)}
    assert_close({name: scores[name] for name in expected}, expected)
    assert scores["loss"] == pytest.approx(np.log(scores["perplexity"]))


@pytest.mark.parametrize("name", ["fedavg", "fedsgd"])
def test_a_round_of_single_steps_is_a_step_on_all_the_tokens(quickest, name):
    state, _ = run(fedreg.get(name, quickest, model=Table(), client_lr=1).build(TASK))
    chances = np.array([1, 2, 1]) / 4
    gradient = np.array([[0, 0, 0], 3 * (chances - [0, 0, 1]), chances - [0, 1, 0]]) / 4
    assert_close(state.weights, {"logits": np.log([1, 2, 1]) - gradient})


def test_flars_sends_the_mean_gradient_of_a_token(quickest):
    options = {"model": Table(), "server_momentum": 0, "eeta": 1e9, "client_lr": 1}
    flars, _ = run(fedreg.get("flars", quickest, **options).build(TASK))
    fedavg, _ = run(fedreg.get("fedavg", quickest, model=Table(), client_lr=1).build(TASK))
    assert_close(flars.weights, fedavg.weights)


def test_flipped_labels_leave_the_padding_unlabelled(quickest):
    attacked = fedreg.get("fedavg", quickest, model=Table(), attack="label-flip", attackers=1)
    flipped = texts([[0, 1, 0], [0, -1, -1]], [[0, 0, 0]])
    expected, _ = run(fedreg.get("fedavg", quickest, model=Table()).build(flipped))
    assert_close(run(attacked.build(TASK))[0].weights, expected.weights)


@pytest.mark.parametrize(
    ("options", "task", "cause"),
    [
        ({"model": "mlp"}, token_task([2]), "numbers, not text"),
        ({"model": "lstm"}, "digits", "takes text"),
        ({"model": "transformer", "heads": 3}, token_task([2]), "must divide"),
        ({"model": "lstm", "metric": "auroc"}, token_task([2]), "one label a row"),
        ({"model": "lstm", "class_weight": "balanced"}, token_task([2]), "one label a row"),
    ],
)
def test_what_does_not_fit_is_refused(options, task, cause):
    with pytest.raises(fedreg.InputError, match=cause):
        fedreg.get("fedavg", **options).build(task)


def test_a_row_without_a_label_is_refused():
    with pytest.raises(fedreg.PartError, match="needs a token with a label"):
        fedreg.get("fedavg", model=Table()).build(texts([[-1, -1, -1]], [[0, 0, 0]]))
