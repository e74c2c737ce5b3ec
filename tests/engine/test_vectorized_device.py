"""What a vectorized round keeps on the device, and what it spills. The CPU stands in for a GPU."""

import copy
import pickle
import threading

import numpy as np
import pytest

from fedreg import tree
from fedreg.engine.executors.stacks import nbytes
from fedreg.protocol import Combined, Noise, StreamingAggregator
from fedreg.registry import catalog
from fedreg.simulation.storage import checkpoint
from tests.engine.test_vectorized import assert_as_sequential, build
from tests.toys import Row, SendRow, assert_close, holding, random_task, run, toy

pytestmark = pytest.mark.slow_on("jax", "tf")

WIDE = random_task([3, 9, 4, 6, 2, 7, 5, 4, 8, 3], shape=(400,), classes=10)
MODEL_BYTES = 4 * 401 * 10


def wide(backend, name="fedavg", **options):
    return build(backend, name, WIDE, model="linear", **options)


def engine_of(process):
    return process._simulation.training.engine


@pytest.fixture
def memory(backend, monkeypatch):
    """Set the device's free bytes."""
    owner = "device.OnOneDevice" if backend == "torch" else "compiling.Compiling"
    module = f"fedreg_{backend}.executors.{owner}.memory"
    return lambda size: monkeypatch.setattr(module, lambda self: size)


@pytest.fixture
def as_on_a_gpu(backend, monkeypatch):
    """Have the back end draw large noise itself."""
    kind = catalog.load().find("backend", backend).load()
    monkeypatch.setattr(kind, "draws_noise", property(lambda self: True, lambda self, _: None))


def traffic(process, monkeypatch, rounds=4):
    """Return the bytes a round that go to the device and that come back, after the first round."""
    engine, state, up, down = engine_of(process), run(process)[0], [], []

    def counting(function):
        def call(*arguments, **keywords):
            up.extend(x.nbytes for x in tree.leaves(arguments) if isinstance(x, np.ndarray))
            return function(*arguments, **keywords)

        return call

    def asarray(array, *arguments, original=np.asarray, **keywords):
        found = original(array, *arguments, **keywords)
        if isinstance(array, on_device):
            down.append(found.nbytes)
        return found

    stack, on_device = type(engine.device_stack({}, 1)), type(engine.backend.put(np.float32(0)))
    with monkeypatch.context() as patch:
        patch.setattr(np, "asarray", asarray)
        patch.setattr(stack, "write", counting(stack.write))
        patch.setattr(engine.backend, "put", counting(engine.backend.put))
        for name in ("_run", "_open", "_merge", "_call"):
            patch.setattr(engine, name, counting(getattr(engine, name)))
        process.run(state, rounds)
    return sum(up) / rounds, sum(down) / rounds


@pytest.mark.slow_except("tf-scaffold|jax-.*median")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("scaffold", {}),
        ("fedavg", {"aggregator": "median"}),
        ("fedavg", {"compressor": "quantize"}),
    ],
    ids=["scaffold", "median", "quantize"],
)
def test_nothing_of_a_models_size_crosses(backend, as_on_a_gpu, monkeypatch, name, options):
    up, down = traffic(wide(backend, name, **options), monkeypatch)
    assert 0 < up < MODEL_BYTES / 8
    assert 0 < down < 200


def test_states_and_cohorts_that_find_no_room_go_to_the_host(backend, memory, monkeypatch):
    memory(25 * MODEL_BYTES)
    options = {"aggregator": "median", "clients_per_round": 6}
    process = wide(backend, "scaffold", **options)
    assert 0 < process.runtime["states_on_device"] < 6
    assert process.runtime["cohort_on_device"] is False
    assert min(traffic(process, monkeypatch)) > 6 * MODEL_BYTES
    assert_as_sequential(process, backend, "scaffold", WIDE, model="linear", **options)


def test_an_earlier_state_stays_whole_and_a_forgotten_one_frees_its_rows(backend, tmp_path):
    process = wide(backend, "scaffold")
    early, _ = run(process, 2)
    expected = copy.copy(early).clients
    late, _ = process.run(early, 20)
    again, _ = process.run(early, 20)
    assert_close(again.weights, late.weights, 0)
    checkpoint.save(process._simulation, early, {}, tmp_path / "file")
    restored, _ = checkpoint.restore(process._simulation, tmp_path / "file")
    assert_close(process.run(restored, 20)[0].weights, late.weights, 0)
    for state in (pickle.loads(pickle.dumps(early)), restored, early):
        np.testing.assert_equal(state.clients, expected)
    del late, again
    assert len(engine_of(process)._states.free) == engine_of(process)._states.rows


def test_unequal_clients_waste_few_steps_and_the_run_records_it(backend):
    sizes = np.ceil(20 * np.random.default_rng(0).lognormal(sigma=0.6, size=600)).astype(int)
    process = build(backend, task=random_task(sizes), model="linear", clients_per_round=100)
    _, metrics = process.run(process.initialize(), 10)
    assert process.runtime["useful_step_share"] >= 0.8
    assert process.runtime["slots"][0] >= 24
    assert {each["updates"] for each in metrics} == {100}


def test_the_useful_share_counts_idle_slots(backend):
    task = holding(a=[1] * 10, b=[2] * 8)
    process = toy(backend, task, batch_size=1, execution="vectorized")
    assert float(run(process)[0].weights["w"]) == pytest.approx(26 / 18)
    assert (process.runtime["slots"], process.runtime["useful_step_share"]) == ([2], 18 / 20)


def test_the_next_round_is_planned_while_this_one_trains(backend, monkeypatch):
    process, planned = wide(backend), [threading.Event() for _ in range(5)]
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


def test_a_chunk_is_sized_from_its_compiled_program(backend, memory, monkeypatch):
    memory(10**8)
    kind = type(engine_of(wide(backend)))
    monkeypatch.setattr(kind, "chunk_memory", lambda self, _: 2 * 10**7 * self._packer.capacity)
    # Three clients would fit, and ten then make four chunks.
    assert wide(backend, clients_per_round=10).runtime["chunk"] == 3


@pytest.mark.slow
def test_jax_counts_a_chunks_activations():
    def needed(batch_size):
        task = random_task([batch_size] * 3, shape=(2,))
        engine = engine_of(build("jax", task=task, hidden=200, batch_size=batch_size))
        return engine.chunk_memory(engine._run)

    assert needed(500) - needed(4) > 3 * 496 * 200 * 4


@pytest.mark.exhaustive_if("native")
@pytest.mark.slow
@pytest.mark.parametrize("faster", ["native", "products"])
def test_jax_keeps_the_form_of_convolution_that_it_times_as_faster(monkeypatch, faster):
    from fedreg_jax.executors.vectorized import JaxVectorEngine

    forms = ["native", "products"]
    times = iter([[1.0 + (form != faster)] for form in forms])
    monkeypatch.setattr(JaxVectorEngine, "chunk_forms", forms)
    monkeypatch.setattr("timeit.repeat", lambda *_, **__: next(times))
    process = build("jax", model="cnn")
    assert process.runtime["convolution"] == faster
    assert_as_sequential(process, "jax", model="cnn")


class Noisy(StreamingAggregator):
    """Half of its result is the sum of the clients' noise, and half is the server's noise."""

    def client_noise(self, ctx, update):
        return {"each": Noise((4000,), "uniform")}

    def noise(self, ctx, update):
        return {"once": Noise((4000,))}

    def transform(self, ctx, state, update, weight):
        return update | {"w": ctx.xp.concat([ctx.noise["each"]] * 2)}, weight

    def finish(self, ctx, state, total, weight):
        return Combined(total | {"w": ctx.xp.concat([total["w"][:4000], ctx.noise["once"]])}, state)


def test_noise_from_the_device_is_fresh_for_each_client_round_and_seed(backend, as_on_a_gpu):
    def steps(seed, execution):
        parts = {"model": Row(), "client_update": SendRow(), "aggregator": Noisy()}
        task = random_task([1, 1, 1], shape=(8001,))
        process = toy(backend, task, seed, execution=execution, **parts)
        assert nbytes(process._simulation.driver.plan_ahead(1).plan.noise) == 16
        one, _ = run(process)
        first, both = np.asarray(one.weights["w"]), np.asarray(process.next(one)[0].weights["w"])
        return first, both - first

    first, second = steps(0, "vectorized")
    # Three independent uniform numbers have a sum with the mean 3/2 and the variance 3/12.
    assert [first[:4000].mean(), first[:4000].var()] == pytest.approx([1.5, 0.25], abs=0.03)
    assert [first[4000:].mean(), first[4000:].var()] == pytest.approx([0, 1], abs=0.07)
    np.testing.assert_allclose(steps(0, "sequential")[0], first, atol=1e-5)
    for other in (second, steps(1, "sequential")[0]):
        for half in (slice(4000), slice(4000, None)):
            assert abs(np.corrcoef(first[half], other[half])[0, 1]) < 0.06
