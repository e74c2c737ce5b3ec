import logging
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import fedreg
from fedreg.protocol import Combined, StreamingAggregator
from fedreg_jax import backend, convolution
from tests.backends.runs import build, engine_of
from tests.toys import assert_close, holding, random_task, run, toy


@pytest.mark.parametrize("channels", [1, 32])
def test_a_pooled_convolution_hides_no_nan(channels):
    x = np.ones((2, 6, 6, channels), np.float32)
    x[0, 0, 0, 0] = np.nan
    found = convolution.convolve_and_pool(x, np.ones((3, 3, channels, 1), np.float32))
    assert np.isnan(found[0, 0, 0, 0])
    assert np.asarray(found[1]) == pytest.approx(9 * channels, rel=1e-5)


def test_the_first_round_compiles_only_what_is_counted(caplog):
    process = fedreg.get("fedavg", hidden=37).build(random_task([2, 3]))
    state, before = process.initialize(), process.compile_s
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        process.next(state)
    (compiled,) = (line for line in caplog.messages if line.startswith("Compiling"))
    assert "apply" in compiled
    assert process.compile_s > before


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("fedavg", {}),
        ("fedavg", {"padding": False}),
        ("scaffold", {"execution": "vectorized", "model": "linear"}),
    ],
)
def test_jax_itself_logs_no_compilation_after_the_first_round(name, options, caplog):
    task = random_task([2] * 30 + [200], shape=(6, 6))
    process = fedreg.get(name, clients_per_round=2, batch_size=4, **options).build(task)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        state, _ = process.next(process.initialize(), [0, 1])
        assert "ompil" in caplog.text
        caplog.clear()
        for cohort in ([30], [], range(31), [3, 30]):
            state, _ = process.next(state, cohort)
    assert caplog.text == ""


@pytest.mark.slow
def test_the_users_64_bit_mode_changes_nothing():
    algorithm, task = fedreg.get("fedavg", hidden=4, server_momentum=0.5), random_task([5, 30])
    expected = run(algorithm.build(task), 2)[0].weights
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    try:
        assert_close(run(algorithm.build(task), 2)[0].weights, expected, 1e-6)
    finally:
        jax.config.update("jax_enable_x64", before)


class KeepTheSum(StreamingAggregator):
    def init(self, ctx, update):
        return {"w": 0.0}

    def finish(self, ctx, state, total, weight):
        return Combined(total, total)


def test_reusing_a_sums_memory_leaves_earlier_states_whole():
    process = toy("jax", holding(a=[1], b=[2]), aggregator=KeepTheSum(), execution="sequential")
    states = [process.next(process.initialize(), ids)[0] for ids in (["a"], ["b"], ["a", "b"])]
    assert [float(state.aggregator["w"]) for state in states] == [1, 2, 3]


@pytest.fixture
def broken_cuda(monkeypatch):
    """JAX logs why a plugin didn't start, and goes on with the CPU."""

    def devices():
        error = RuntimeError("cuInit(0) failed:\n CUDA_ERROR_SYSTEM_DRIVER_MISMATCH")
        logging.getLogger("jax._src.xla_bridge").error("Plugin error", exc_info=error)

    monkeypatch.setattr(jax, "devices", devices)
    monkeypatch.setattr("fedreg_jax.backend.find_gpus", backend.find_gpus.__wrapped__)
    return "JAX could not start a GPU: cuInit(0) failed: CUDA_ERROR_SYSTEM_DRIVER_MISMATCH."


def test_a_gpu_that_fails_to_start_is_told_of_with_its_cause(broken_cuda):
    algorithm, task = fedreg.get("fedavg", model="linear"), random_task([2, 3])
    if jax.default_backend() == "gpu":
        pytest.skip("this machine's GPU does start")
    assert algorithm.build(task).notes == [f"Warning: it ran on the CPU. {broken_cuda}"]
    assert algorithm.build(task, device="cpu").notes == []
    with pytest.raises(fedreg.InputError) as raised:
        algorithm.build(task, device="gpu")
    assert str(raised.value) == f"{broken_cuda} To run on the CPU, use --device cpu."


SHARDED = """
import jax
import numpy as np
from tests.backends.runs import assert_as_sequential, build
from tests.toys import run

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
def test_a_chunk_is_spread_over_the_devices(request):
    variables = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    done = subprocess.run(
        [sys.executable, "-c", SHARDED],
        cwd=request.config.rootpath,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_a_chunks_memory_counts_its_activations():
    def needed(batch_size):
        task = random_task([batch_size] * 3, shape=(2,))
        engine = engine_of(build("jax", task=task, hidden=200, batch_size=batch_size))
        return engine.chunk_memory(engine._run)

    assert needed(500) - needed(4) > 3 * 496 * 200 * 4
