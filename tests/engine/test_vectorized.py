"""What the vectorized engine decides on the host. The back ends' contract has the rest."""

import threading

import numpy as np
import pytest

from fedreg.config.core_options import BenchOptions
from fedreg.engine.executors.vectorized import Launched
from fedreg.harness.workers.training import Listeners, Progress, Scored, train
from fedreg.testing.runner import examine
from fedreg.testing.toys import WithStatistic
from tests.backends.runs import assert_as_sequential, build, engine_of, wide
from tests.toys import assert_close, holding, random_task, run, toy


def test_a_private_round_without_clients_gets_its_noise(quickest):
    options = {"model": "linear", "aggregator": "dp", "noise_seed": 0}
    found, expected = (
        process.next(process.initialize(), [])[0].weights
        for process in (build(quickest, execution=e, **options) for e in ("vectorized", "lanes"))
    )
    assert_close(found, expected, 1e-7)
    assert np.asarray(found["dense0/bias"]).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fedavg", "flars", "reconstruction", "gan"])
def test_the_four_algorithms_pass_their_checks(quickest, name):
    (report,) = examine(name, [quickest], {"execution": "vectorized"})
    assert report.failures() == []
    assert "determinism" in report.problems[quickest]


def test_data_that_does_not_fit_the_device_goes_by_chunk(quickest, monkeypatch):
    engine = type(build(quickest, model="linear")._simulation.training.engine)
    monkeypatch.setattr(engine, "memory", lambda self: 14_000)
    process = build(quickest, model="linear")
    assert (process.runtime["data_on_device"], process.runtime["chunk"]) == (False, 2)
    assert_as_sequential(process, quickest, model="linear")


def test_the_harness_runs_ahead_between_evaluations_with_the_same_history(quickest):
    def history(execution):
        process, progress, saved = (
            build(quickest, model="linear", execution=execution),
            Progress(),
            [],
        )
        tell = Listeners(
            on_round=started.append,
            measure=process.evaluate,
            score=lambda state, measured, rest: Scored(measured, 0),
            save=lambda state, _: saved.append(state.round),
        )
        options = BenchOptions(rounds=11, eval_every=4, checkpoint_every=6)
        train(process._simulation, options, process.initialize, progress, tell)
        assert saved == [6, 11]
        return {row["round"]: row["loss"] for row in progress.history}

    started = []
    ahead = history("vectorized")
    assert {1, 5, 7, 9} <= set(started) and list(ahead) == [4, 8, 11]
    assert ahead == pytest.approx(history("sequential"), rel=1e-5)


def test_the_host_fetches_nothing_until_it_is_well_ahead_and_compiles_once(quickest, monkeypatch):
    process, events = build(quickest, model="linear"), []
    state, _ = process.next(process.initialize())
    engine, compiled = process._simulation.training.engine, process.compile_s

    def launch(*arguments, launch=engine.launch):
        events.append("launch")
        state, settle = launch(*arguments)
        return Launched(state, lambda: (events.append("wait"), settle())[1])

    monkeypatch.setattr(engine, "launch", launch)
    monkeypatch.setattr(engine, "wait", None)
    process.run(state, 6)
    assert (events, process.compile_s) == (["launch"] * 6 + ["wait"] * 6, compiled)


def test_what_cannot_be_vectorized_runs_in_lanes_and_says_so(quickest):
    process = build(quickest, model=WithStatistic())
    assert process.runtime["execution"] == "lanes"
    in_lanes, _ = process.notes
    assert in_lanes == "It is not vectorized, but runs as lanes: its batches can't be padded."


def test_unequal_clients_waste_few_steps_and_the_run_records_it(quickest):
    sizes = np.ceil(20 * np.random.default_rng(0).lognormal(sigma=0.6, size=600)).astype(int)
    process = build(quickest, task=random_task(sizes), model="linear", clients_per_round=100)
    _, metrics = process.run(process.initialize(), 10)
    assert process.runtime["useful_step_share"] >= 0.8
    assert process.runtime["slots"][0] >= 24
    assert {each["updates"] for each in metrics} == {100}


def test_the_useful_share_counts_idle_slots(quickest):
    task = holding(a=[1] * 10, b=[2] * 8)
    process = toy(quickest, task, batch_size=1, execution="vectorized")
    assert float(run(process)[0].weights["w"]) == pytest.approx(26 / 18)
    assert (process.runtime["slots"], process.runtime["useful_step_share"]) == ([2], 18 / 20)


def test_the_next_round_is_planned_while_this_one_trains(quickest, monkeypatch):
    process, planned = wide(quickest), [threading.Event() for _ in range(5)]
    engine = engine_of(process)

    def pack_ahead(plan, original=engine.pack_ahead):
        planned[plan.round].set()
        return original(plan)

    def launch(state, states, plan, original=engine.launch):
        assert plan.round == 4 or planned[plan.round + 1].wait(120)
        return original(state, states, plan)

    monkeypatch.setattr(engine, "pack_ahead", pack_ahead)
    monkeypatch.setattr(engine, "launch", launch)
    ahead, _ = process.run(process.initialize(), 4)
    monkeypatch.undo()
    assert_close(ahead.weights, run(process, 4)[0].weights, 0)


def test_a_chunk_is_sized_from_its_compiled_program(quickest, monkeypatch):
    kind = type(engine_of(wide(quickest)))
    monkeypatch.setattr(kind, "memory", lambda self: 10**8)
    monkeypatch.setattr(kind, "chunk_memory", lambda self, _: 2 * 10**7 * self._packer.capacity)
    # Three clients would fit, and ten then make four chunks.
    assert wide(quickest, clients_per_round=10).runtime["chunk"] == 3
