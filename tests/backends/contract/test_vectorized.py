"""What a vectorized round keeps on the device, and what it spills. The CPU stands in for a GPU."""

import copy
import pickle
import pkgutil
import sys

import numpy as np
import pytest

from fedreg import tree
from fedreg.engine.executors.stacks import nbytes
from fedreg.engine.executors.vectorized import VectorEngine
from fedreg.protocol import Combined, Noise, StreamingAggregator
from fedreg.registry import catalog
from fedreg.simulation.storage import checkpoint
from tests.backends.runs import MODEL_BYTES, assert_as_sequential, build, engine_of, wide
from tests.toys import Row, SendRow, assert_close, random_task, run, toy

pytestmark = pytest.mark.usefixtures("own_engine")

ENGINES = {
    "jax": "fedreg_jax.executors.vectorized:JaxVectorEngine",
    "tf": "fedreg_tf.executors:TensorFlowVectorEngine",
    "torch": "fedreg_torch.executors:TorchVectorEngine",
}


def engine_class(backend):
    return pkgutil.resolve_name(ENGINES[backend])


@pytest.fixture
def memory(backend, monkeypatch):
    """Set the device's free bytes."""
    return lambda size: monkeypatch.setattr(engine_class(backend), "memory", lambda self: size)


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


def test_no_state_cohort_or_noise_of_a_models_size_crosses(backend, as_on_a_gpu, monkeypatch):
    process = wide(backend, "scaffold", aggregator="median", compressor="quantize")
    up, down = traffic(process, monkeypatch)
    assert 0 < up < MODEL_BYTES / 8
    assert 0 < down < 200


def test_no_update_in_flight_crosses_while_the_caller_holds_the_first_state(backend, monkeypatch):
    process = wide(backend, "fedbuff", clients_per_round=8, buffer_size=2)
    assert max(traffic(process, monkeypatch, rounds=8)) < MODEL_BYTES / 8


@pytest.mark.slow
def test_data_states_and_cohorts_that_find_no_room_stay_on_the_host(backend, memory, monkeypatch):
    memory(25 * MODEL_BYTES)
    options = {"model": "linear", "aggregator": "median", "clients_per_round": 6}
    task = random_task([13, 19, 14, 16, 12, 17, 15, 14, 18, 13], shape=(400,), classes=10)
    process = build(backend, "scaffold", task, **options)
    assert 0 < process.runtime["states_on_device"] < 6
    assert process.runtime["cohort_on_device"] is process.runtime["data_on_device"] is False
    assert min(traffic(process, monkeypatch)) > 6 * MODEL_BYTES
    assert_as_sequential(process, backend, "scaffold", task, **options)


def test_an_earlier_state_stays_whole_and_a_forgotten_one_frees_its_rows(backend, tmp_path):
    process = wide(backend, "scaffold")
    early, _ = run(process, 2)
    expected = copy.copy(early).clients
    late, _ = process.run(early, 8)
    assert engine_of(process)._states.rows >= 2 * len(process.client_ids)
    again, _ = process.run(early, 8)
    assert_close(again.weights, late.weights, 0)
    checkpoint.save(process._simulation, early, {}, tmp_path / "file")
    restored, _ = checkpoint.restore(process._simulation, tmp_path / "file")
    assert_close(process.run(restored, 8)[0].weights, late.weights, 0)
    for state in (pickle.loads(pickle.dumps(early)), restored, early):
        np.testing.assert_equal(state.clients, expected)
    del late, again
    assert len(engine_of(process)._states.free) == engine_of(process)._states.rows


@pytest.mark.slow
def test_out_of_memory_means_a_smaller_chunk_and_the_same_dropout(backend, monkeypatch):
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

    options = {"hidden": 4, "dropout": 0.5, "clients_per_round": 7}
    engine = engine_class(backend)
    monkeypatch.setattr(engine, "compile_chunk", limited)
    monkeypatch.setattr(engine, "chunk_memory", VectorEngine.chunk_memory)
    process = build(backend, **options)
    assert process.runtime["chunk"] == 3
    room[0] = 1
    assert_as_sequential(process, backend, **options)
    assert process.runtime["chunk"] == 1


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


@pytest.mark.slow
def test_the_built_in_batch_norm_leaves_padding_out(backend):
    options = {"hidden": 5, "batch_norm": True, "batch_size": 8, "client_lr": 0.01}
    task = random_task([5, 12, 8])
    padded = build(backend, task=task, **options)
    unpadded = build(backend, task=task, execution="eager", padding=False, **options)
    assert padded.runtime["execution"] == "vectorized"
    assert_close(run(padded, 2)[0].weights, run(unpadded, 2)[0].weights)
