import itertools
import types

import pytest

from fedreg.config.core_options import BenchOptions
from fedreg.harness.workers import training

GOOD = {"updates": 2, "dropped": 0, "rejected": 0}
OUTCOMES = {
    ".": GOOD,
    "x": GOOD | {"updates": 0, "dropped": 2},
    "r": GOOD | {"rejected": 1},
    " ": GOOD | {"updates": 0},
}


class Scripted:
    """A process on a clock of its own. A round takes 1 s, an evaluation 100, a save 1,000."""

    plans_ahead, shared_compile_s = False, 3

    def __init__(self, script, losses):
        self.script, self.losses, self.now, self.compile_s = script, iter(losses), 0, 4

    def initialize(self):
        return types.SimpleNamespace(round=0, counters={"bytes_up": 0, "bytes_down": 0})

    def advance(self, state, rounds):
        late_compilation = 10 * (state.round == 2)
        self.now += 1 + late_compilation
        self.compile_s += late_compilation
        new = types.SimpleNamespace(round=state.round + 1, counters=state.counters)
        yield new, OUTCOMES[self.script[state.round]]

    def save(self, state, progress):
        self.now += 1000

    def measure(self, state):
        self.now += 60
        return {"loss": next(self.losses)}

    def score(self, state, measured, rest):
        self.now += 10_000  # Such as a user's callback, which counts as nothing.
        return training.Scored(measured, 40)


@pytest.fixture
def train(monkeypatch):
    def run(script, losses=None, eval_every=2):
        process = Scripted(script, losses or itertools.repeat(1.0))
        monkeypatch.setattr(
            training, "time", types.SimpleNamespace(perf_counter=lambda: process.now)
        )
        options = BenchOptions(rounds=len(script), eval_every=eval_every)
        tell = training.Listeners(lambda _: None, process.measure, process.score, process.save)
        progress = training.Progress()
        _, outcome = training.train(process, options, process.initialize, progress, tell)
        return outcome, progress.history

    return run


def test_round_time_leaves_out_compilation_evaluation_and_checkpoints(train):
    fields, _ = train(".....")
    expected = {"compile_s": 17, "round_ms": 1000, "train_s": 22, "eval_s": 400}
    assert fields["timing"] == expected | {"contended": False}


def test_metrics_are_the_last_rounds_and_not_the_best(train):
    fields, history = train(".....", [9.0, 3.0, 1.0, 2.0])
    assert [(row["round"], row["loss"]) for row in history] == [(2, 3), (4, 1), (5, 2)]
    assert fields["metrics"] == {"loss": 2}
    assert (fields["initial"]["round"], fields["initial"]["loss"]) == (0, 9)
    assert [row["round"] for row in train(".....", eval_every=0)[1]] == [5]


@pytest.mark.parametrize("script", ["..xxx", "..rxr", "x", "..xx x ", " rr"])
def test_updates_that_stay_non_finite_are_divergence(train, script):
    assert train(script)[0]["status"] == "diverged"


@pytest.mark.parametrize("script", ["xxxx.", "....x", ".    "])
def test_a_passing_fault_or_an_empty_round_is_not(train, script):
    assert train(script)[0]["status"] == "ok"


def test_a_final_loss_that_is_not_finite_is_divergence(train):
    assert train("....", [1.0, 1.0, float("inf")])[0]["status"] == "diverged"
