"""The vectorized engine, on a CPU. The reference files are matched in each algorithm's tests."""

import os
import subprocess
import sys

import numpy as np
import pytest

import fedreg
from fedreg.config.core_options import BenchOptions
from fedreg.engine.executors.vectorized import VectorEngine
from fedreg.harness.workers.training import Listeners, Progress, Scored, train
from fedreg.testing.runner import examine
from fedreg.testing.toys import WithStatistic
from tests.toys import assert_close, random_task, rated, ratings_task, run

pytestmark = pytest.mark.slow_on("jax")

TASK = random_task([1, 9, 4, 23, 2, 7, 12], shape=(8, 8))
RATINGS = ratings_task(rated(np.arange(60) % 4, np.arange(60) % 9, np.arange(60) % 5))


def build(backend, name="fedavg", task=TASK, execution="vectorized", **options):
    options = {"batch_size": 4, "clients_per_round": 3} | options
    return fedreg.get(name, backend, execution=execution, **options).build(task)


def assert_as_sequential(process, backend, *arguments, **options):
    state, metrics = process.run(process.initialize(), 3)
    expected, last = run(build(backend, *arguments, execution="sequential", **options), 3)
    assert_close(state.weights, expected.weights)
    assert_close(metrics[-1], last, 1e-4)
    assert (state.counters, sorted(state.clients)) == (expected.counters, sorted(expected.clients))


@pytest.mark.slow_except("tf-scaffold|jax-fedadam")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("fedavg", {"model": "cnn", "client_momentum": 0.5}),
        ("fedavg", {"hidden": 4, "dropout": 0.5, "attack": "nan", "attackers": 0.6}),
        (
            "fedadam",
            {"model": "linear", "aggregator": "dp", "clients_per_round": 1, "noise_seed": 0},
        ),
        ("scaffold", {"model": "linear", "aggregator": "median", "attack": "alie"}),
        ("reconstruction", {"task": RATINGS, "model": "mf", "factors": 3}),
        ("fedavg", {"task": RATINGS, "model": "mf", "factors": 3, "compressor": "quantize"}),
    ],
)
def test_it_gives_what_one_client_after_another_gives(backend, name, options):
    process = build(backend, name, **options)
    assert (process.runtime["execution"], process.notes) == ("vectorized", [])
    assert_as_sequential(process, backend, name, **options)


def test_data_that_does_not_fit_the_device_goes_by_chunk(backend, monkeypatch):
    engine = type(build(backend, model="linear")._simulation.training.engine)
    monkeypatch.setattr(engine, "memory", lambda self: 14_000)
    process = build(backend, model="linear")
    assert (process.runtime["data_on_device"], process.runtime["chunk"]) == (False, 2)
    assert_as_sequential(process, backend, model="linear")


@pytest.mark.slow
def test_the_vectorized_harness_runs_ahead_between_evaluations_with_the_same_history():
    def history(execution):
        process, progress, saved = build("jax", model="linear", execution=execution), Progress(), []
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


def test_out_of_memory_means_a_smaller_chunk(backend, monkeypatch):
    room, compile_chunk = [4], VectorEngine.compile_chunk

    def exhausted():
        if backend == "jax":
            return RuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        if backend == "torch":
            return sys.modules["torch"].OutOfMemoryError()
        return sys.modules["tensorflow"].errors.ResourceExhaustedError(None, None, "OOM")

    def limited(self, function, *specs):
        compiled = compile_chunk(self, function, *specs)

        def call(shared, examples, chunk):
            if len(chunk.phases[0].offsets) - 1 > room[0]:
                raise exhausted()
            return compiled(shared, examples, chunk)

        return call

    options = {"model": "linear", "clients_per_round": 7}
    engine = type(build(backend, **options)._simulation.training.engine)
    monkeypatch.setattr(engine, "compile_chunk", limited)
    monkeypatch.setattr(engine, "chunk_memory", VectorEngine.chunk_memory)
    process = build(backend, **options)
    assert process.runtime["chunk"] == 3
    room[0] = 1
    assert_as_sequential(process, backend, **options)
    assert process.runtime["chunk"] == 1


def test_the_host_fetches_nothing_until_it_is_well_ahead_and_compiles_once(backend, monkeypatch):
    process, events = build(backend, model="linear"), []
    state, _ = process.next(process.initialize())
    engine, compiled = process._simulation.training.engine, process.compile_s

    def launch(*arguments, launch=engine.launch):
        events.append("launch")
        state, settle = launch(*arguments)
        return fedreg.engine.backend.Launched(state, lambda: (events.append("wait"), settle())[1])

    monkeypatch.setattr(engine, "launch", launch)
    monkeypatch.setattr(engine, "wait", None)
    process.run(state, 6)
    assert (events, process.compile_s) == (["launch"] * 6 + ["wait"] * 6, compiled)


def test_what_cannot_be_vectorized_runs_in_lanes_and_says_so(backend):
    process = build(backend, model=WithStatistic())
    assert process.runtime["execution"] == "lanes"
    in_lanes, _ = process.notes
    assert in_lanes == "It is not vectorized, but runs as lanes: its batches can't be padded."


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "backend"),
    [("fedavg", "torch"), ("flars", "tf"), ("reconstruction", "jax"), ("gan", "torch")],
)
def test_the_four_algorithms_pass_their_checks(backend, name):
    (report,) = examine(name, [backend], {"execution": "vectorized"})
    assert report.failures() == []
    assert "determinism" in report.problems[backend]


SHARDED = """
import jax
from tests.engine.test_vectorized import *

for name in ("fedavg", "scaffold"):
    options = {"model": "linear", "clients_per_round": 6}
    process = build("jax", name, **options)
    assert (process.runtime["devices"], process.runtime["chunk"]) == (4, 8), process.notes
    assert_as_sequential(process, "jax", name, **options)
    assert 0 <= process.evaluate(run(process)[0])["accuracy"] <= 1

engine, seen = process._simulation.training.engine, []
def spy(x):
    doubled = engine.vectorize(lambda row: 2 * row, x)
    jax.debug.inspect_array_sharding(doubled, callback=seen.append)
    return doubled.sum()
assert engine.compile_chunk(spy, np.ones((8, 3), np.float32))(np.ones((8, 3), np.float32)) == 48
assert [each.shard_shape((8, 3)) for each in seen] == [(2, 3)], seen
"""


@pytest.mark.slow
def test_jax_spreads_a_chunk_over_its_devices(request):
    pytest.importorskip("jax", minversion="0.6")
    variables = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    done = subprocess.run(
        [sys.executable, "-c", SHARDED],
        cwd=request.config.rootpath,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
