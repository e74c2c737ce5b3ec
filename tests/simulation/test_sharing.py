"""Runs that share a compiled program must give the bits that each gives alone."""

import gc
import pickle
import types
import weakref

import pytest

from fedreg.engine.executors.base import ChunkEngine
from fedreg.engine.program import parts
from fedreg.protocol import (
    Attack,
    Combined,
    ServerOutput,
    ServerUpdate,
    StreamingAggregator,
    option,
)
from fedreg.simulation.setup.sharing import run_time_options
from fedreg_standard.algorithms.fedavg import ServerSGD
from tests.backends.runs import Worker, outcome
from tests.toys import Quadratic, examples, holding, run, task_of


@pytest.fixture
def worker():
    return Worker("jax")


@pytest.mark.parametrize(
    ("name", "fixed", "varied"),
    [
        ("fedadam", {"aggregator": "clip"}, {"server_lr": 0.3, "clip": 0.01}),
        ("flars", {}, {"eeta": 0.5, "server_momentum": 0.0}),
    ],
)
def test_another_seed_or_rate_compiles_nothing(worker, name, fixed, varied):
    assert worker.compilations(name, **fixed) > 0
    assert worker.compilations(name, seed=1, **fixed | varied) == 0


def test_any_other_option_compiles_again(worker):
    worker.compilations()
    assert worker.compilations(client_momentum=0.5) > 0


@pytest.mark.slow
def test_a_shared_compilation_counts_for_each_run_and_keeps_no_run_alive(worker):
    first, _ = worker.build()
    outcome(first)
    engine = weakref.ref(first.training.engine)
    assert isinstance(engine(), ChunkEngine)
    assert first.shared_compile_s == 0
    del first
    gc.collect()
    assert engine() is None
    assert worker.build(seed=1)[0].shared_compile_s > 0


class Branching(ServerSGD):
    """It was written when server_lr was a number."""

    def apply(self, ctx, weights, state, aggregate):
        return ServerOutput({"w": weights["w"] + (1.0 if self.server_lr > 1 else -1.0)}, state)


class Declaring(ServerUpdate):
    stride: float = option(1.0, "What is added in each round.", run_time=True)

    def apply(self, ctx, weights, state, aggregate):
        return ServerOutput({"w": weights["w"] + self.stride}, state)


class Deriving(Declaring):
    stride: float = option(1.0, "Twice what is added in each round.", run_time=True)

    def __post_init__(self):
        object.__setattr__(self, "half", self.stride / 2)

    def apply(self, ctx, weights, state, aggregate):
        return ServerOutput({"w": weights["w"] + self.half}, state)


class Outside(StreamingAggregator):
    """Its result is a number that it finds in Python."""

    def finish(self, ctx, state, total, weight):
        return Combined({"w": 0 * total["w"] + FOUND[0]}, state)


FOUND = [0.0]


def last_weight(worker, **options):
    sharing, _ = worker.build(task=holding(a=[1], b=[2]), model=Quadratic(), **options)
    return float(run(sharing, 2)[0].weights["w"]), sharing.shared_compile_s > 0


def test_anothers_part_shares_only_if_it_declares_a_run_time_option(worker):
    found = [last_weight(worker, server_update=Branching(), server_lr=rate) for rate in (0.5, 2)]
    assert found == [(-2, False), (2, False)]
    found = [last_weight(worker, server_update=Declaring(), stride=each) for each in (0.5, 2)]
    assert found == [(1, False), (4, True)]
    found = [last_weight(worker, server_update=Deriving(), stride=each) for each in (0.5, 2)]
    assert found == [(0.5, False), (2, False)]
    for FOUND[0] in (1.0, 3.0):
        assert last_weight(worker, aggregator=Outside()) == (2 * FOUND[0], False)


class Shifting(Attack):
    nudge: float = option(0.0, "What its trigger adds.", run_time=True)

    def trigger(self, ctx, batch):
        return {"x": batch["x"] + self.nudge, "y": ctx.xp.ones_like(batch["y"])}


def test_an_attacks_success_is_that_of_its_own_trigger(worker):
    rows = examples([-4, -3, -2, -1], clients=[0, 0, 1, 1])
    one_if_positive = {"dense0/kernel": [[0, 1]], "dense0/bias": [0, 0]}
    options = {"task": task_of(rows, rows), "init": one_if_positive, "attackers": 0.5}
    for nudge, share in (1.5, 1 / 4), (3.5, 3 / 4):
        sharing, _ = worker.build(attack=Shifting(), nudge=nudge, **options)
        assert sharing.measure(sharing.initialize(), 0, {}).metrics["attack_success"] == share
    assert sharing.shared_compile_s > 0


def test_a_plugins_part_stays_a_plugins_when_fedreg_subclasses_it():
    def wrapped(part):
        return {"server": type("Watched", (part,), {"__module__": "fedreg.testing.case"})()}

    assert run_time_options(wrapped(Branching)) == []
    assert run_time_options(wrapped(Declaring)) == [("server", "stride")]


def test_a_subclass_from_a_notebook_inherits_no_run_time_option():
    cloudpickle = pytest.importorskip("cloudpickle")

    class Local(ServerSGD):
        server_lr = 0.5
        stride: float = option(1.0, "Its own.", run_time=True)

    pickled = cloudpickle.dumps(Local)
    # As in another process, which has never seen the class.
    cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.clear()
    assert run_time_options({"server": pickle.loads(pickled)()}) == [("server", "stride")]


class Doubled(Quadratic):
    def loss(self, ctx, outputs, batch):
        return outputs * outputs


def test_two_models_with_one_declaration_share_nothing(worker, install_plugin):
    install_plugin(
        "two_models",
        f"""
        import fedreg
        from {__name__} import Doubled, Quadratic

        MODELS = ("single", Quadratic), ("double", Doubled)

        @fedreg.hookimpl
        def fedreg_entries():
            return [fedreg.Entry(name, model, declaration=Quadratic) for name, model in MODELS]
        """,
    )
    for model in ("single", "double"):
        assert worker.compilations(task=holding(a=[1], b=[2]), model=model) > 0


def test_what_is_built_on_the_way_is_charged_once(monkeypatch):
    def saved_s(own):
        own.once("outer", (), lambda: own.once("inner", (), list))
        own.once("inner", (), list)
        return own.saved_s

    kept = {}
    monkeypatch.setattr(parts, "time", types.SimpleNamespace(perf_counter=[7, 5, 1, 0].pop))
    assert [saved_s(parts.Builds(kept)), saved_s(parts.Builds(kept))] == [0, 7]
