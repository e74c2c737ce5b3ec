"""Building runs, and comparing two ways to run the same one."""

import numpy as np

import fedreg
from fedreg import tree
from fedreg.simulation.run import Simulation
from fedreg.simulation.setup.sharing import SharedPrograms
from tests.toys import assert_close, random_task, run

TASK = random_task([1, 9, 4, 23, 2, 7, 12], shape=(8, 8))


def build(backend, name="fedavg", task=TASK, execution="vectorized", **options):
    options = {"batch_size": 4, "clients_per_round": 3} | options
    return fedreg.get(name, backend, execution=execution, **options).build(task)


def assert_as_sequential(process, backend, *arguments, **options):
    state, metrics = process.run(process.initialize(), 3)
    expected, last = run(build(backend, *arguments, execution="sequential", **options), 3)
    assert_close(state.weights, expected.weights)
    assert_close(metrics[-1], last, 1e-4)
    assert (state.counters, sorted(state.clients)) == (expected.counters, sorted(expected.clients))


WIDE = random_task([3, 9, 4, 6, 2, 7, 5, 4, 8, 3], shape=(400,), classes=10)


MODEL_BYTES = 4 * 401 * 10


def wide(backend, name="fedavg", **options):
    return build(backend, name, WIDE, model="linear", **options)


def engine_of(process):
    return process._simulation.training.engine


def figures(process, is_scored=True):
    """Return the weights, clients' states, metrics, counters and any scores after two rounds."""
    state, metrics = run(process, 2)
    kept = {
        f"{id}/{place}": leaf
        for id, own in state.clients.items()
        for place, leaf in enumerate(tree.leaves(own))
    }
    scores = process.evaluate(state) if is_scored else {}
    return state.weights, kept, metrics, state.counters, scores


def assert_alike(found, expected):
    """Compare the `figures` of two runs."""
    for one, other, tolerance in zip(found, expected, (1e-5, 1e-4, 1e-4, 0, 1e-4), strict=True):
        assert_close(one, other, tolerance)


SMALL = random_task([3, 9, 4, 6])


class Worker:
    """Builds runs one after another, as a worker does."""

    def __init__(self, backend):
        self.backend, self.programs, self.compiled = backend, SharedPrograms(), 0

    def build(self, name="fedavg", seed=0, task=SMALL, **options):
        """Return a run that shares, and the same run by itself."""
        options = {"model": "linear", "clients_per_round": 2, "batch_size": 4} | options
        alone = fedreg.get(name, self.backend, **options).build(task, seed=seed)._simulation
        return Simulation(
            alone.config, alone.backend, alone.data, seed, shared=self.programs
        ), alone

    def compilations(self, *arguments, **options):
        """Return how many things a run compiles, having seen that it gives the right result."""
        sharing, alone = self.build(*arguments, **options)
        found = outcome(sharing)
        if self.compiled:  # The first run has nothing to share.
            np.testing.assert_equal(found, outcome(alone))
        before, self.compiled = self.compiled, sum(map(len, self.programs._kept.values()))
        return self.compiled - before


def outcome(simulation):
    state, metrics = run(simulation, 2)
    scores = simulation.measure(state, 0, {}).metrics
    return tree.map(np.asarray, [state.weights, state.server, state.clients]), metrics, scores
