from dataclasses import dataclass, replace

import numpy as np
import pytest

import fedreg
from fedreg.engine.plan import ClientInputs, Plan, Steps, Work
from fedreg.protocol import Dataset, DataSpec, Examples
from fedreg_standard.optimizers import Adam
from fedreg_standard.tasks.generation import Generative
from tests.toys import assert_close, reference, run

pytestmark = pytest.mark.slow_on("jax", "tf")

SMALL = {"noise_size": 3, "generator_hidden": 5, "discriminator_hidden": 5, "leak": 0}


def task_of(x, clients):
    class Given(Generative):
        holdout = "none"

        def read(self):
            return Dataset(DataSpec(np.shape(x)[1:]), Examples({"x": np.float32(x)}, clients))

    return Given()


def two_clients(size=8, shape=(1,)):
    return task_of(np.random.default_rng(0).random((2 * size, *shape)), np.arange(2 * size) % 2)


@dataclass(frozen=True)
class Recorded(Plan):
    """The reference's own batches. Each step has the numbers of its real rows."""

    batches: list

    def work(self, members):
        steps = [step for member in members for step in self.batches[member]]

        def stacked(name, *shape):
            return np.stack([np.resize(step[name], (4, *shape)) for step in steps])

        phase = Steps(
            offsets=2 * np.arange(len(members) + 1),
            rows=stacked("rows"),
            sizes=np.array([len(step["rows"]) for step in steps]),
            seeds=np.zeros((len(steps), 2)),
            noise={"noise": np.float32(stacked("noise", 3)), "alpha": np.float32(stacked("alpha"))},
        )
        return Work(
            (phase,), ClientInputs({"client_update": {}, "aggregator": {}, "attack": {}}, {}, ())
        )


@pytest.mark.slow_except("lanes")
@pytest.mark.parametrize("execution", ["lanes", "sequential", "vectorized"])
def test_matches_the_reference(backend, execution):
    case, real = reference("gan"), []
    for inputs in case["inputs_per_round"]:
        for step in (step for client in inputs["client_steps"] for step in client):
            step["rows"] = len(real) + np.arange(len(step["real"]))
            real += step["real"]
    options = {"batch_size": 4, "steps": 2, "generator_optimizer": "sgd", "init": case["init"]}
    options["generator_steps"] = len(case["inputs_per_round"][0]["server_noise"])
    algorithm = fedreg.get("gan", backend, execution=execution, **SMALL | options | case["options"])
    process = algorithm.build(task_of(real, np.arange(len(real)) % 2))
    assert process.runtime["execution"] in (execution, "tff")
    state = process.initialize()
    for inputs, expected in zip(case["inputs_per_round"], case["weights_after_round"], strict=True):
        rest = {"mask": np.ones(4, np.float32), "seed": np.zeros(2, np.int32)}
        server = [[{"noise": np.float32(noise), **rest} for noise in inputs["server_noise"]]]
        steps = np.full((2, 1), 2)
        cohort, honest, batches = np.arange(2), np.zeros(2, bool), inputs["client_steps"]
        plan = Recorded(state.round + 1, cohort, steps, {}, server, honest, batches)
        driver = process._simulation.driver
        planned = driver.plan(state, plan.round, cohort)._replace(plan=plan)
        state, _ = driver.follow(state, planned)
        assert_close(state.weights, expected)


def test_counters_also_in_a_new_process(backend):
    algorithm = fedreg.get("gan", backend, **SMALL, batch_size=8, steps=2, generator_steps=3)
    names = ["num_rounds", "num_discriminator_train_examples", "num_generator_train_examples"]
    state, _ = run(algorithm.build(two_clients()), 2)
    assert [state.counters[name] for name in names] == [2, 64, 48]
    state, metrics = algorithm.build(two_clients()).next(state)
    assert [state.counters[name] for name in names] == [3, 96, 72]
    assert int(state.server["generator"]["steps"]) == 9
    assert (metrics["bytes_up"], metrics["bytes_down"]) == (2 * 4 * 16, 2 * 4 * (16 + 26))


def test_anchors_pull_both_networks_and_are_refreshed_every_other_round(backend):
    options = SMALL | {"steps": 1, "generator_optimizer": "sgd", "generator_lr": 0.1}
    options |= {"client_lr": 0.1, "gradient_penalty": 1}
    free, held = (
        fedreg.get("gan", backend, anchor_strength=strength, **options).build(two_clients())
        for strength in (0, 2)
    )
    states = [held.initialize()]
    for _ in range(4):
        state, metrics = held.next(states[-1])
        states.append(state)
    assert metrics["bytes_down"] == 2 * 2 * 4 * (16 + 26)
    for round, anchor in ((1, 0), (2, 0), (3, 2), (4, 2)):
        assert_close(states[round].server["anchor"], states[anchor].weights, 0)

    start, first, second = (state.weights for state in states[:3])
    unpulled = free.next(replace(states[1], server=free.initialize().server))[0].weights
    expected = {k: unpulled[k] - 0.1 * 2 * (first[k] - start[k]) for k in first}
    for name in (name for name in first if name.startswith("discriminator")):
        np.testing.assert_allclose(second[name], expected[name], atol=1e-6)

    # With the discriminator held still, the generator's own gradient is the same in both.
    options |= {"client_lr": 0}
    free, held = (
        fedreg.get("gan", backend, anchor_strength=strength, **options).build(two_clients())
        for strength in (0, 2)
    )
    first, unpulled, pulled = (run(*each)[0].weights for each in ((free, 1), (free, 2), (held, 2)))
    assert_close(pulled, {k: unpulled[k] - 0.2 * (first[k] - start[k]) for k in first}, 1e-6)


def test_adam_by_hand():
    pytest.importorskip("numpy", minversion="2.1")  # For its Array API names.
    adam, weights = Adam(0.1, 0.5, 0.9, epsilon=0), {"w": np.zeros(1)}
    weights, state = adam.step(np, weights, {"w": np.array([2.0])}, adam.init(np, weights))
    assert weights["w"] == pytest.approx(-0.1)
    weights, _ = adam.step(np, weights, {"w": np.array([-4.0])}, state)
    assert weights["w"] == pytest.approx(-0.1 + 0.1 * (1.5 / 0.75) / np.sqrt(1.96 / 0.19))


def test_adam_on_clients_and_server_takes_first_steps_of_the_rates_size(backend):
    for options in ({"client_optimizer": "adam"}, {"server_optimizer": "adam", "server_lr": 0.05}):
        algorithm = fedreg.get("gan", backend, **SMALL, steps=1, client_lr=0.05, **options)
        process = algorithm.build(two_clients())
        start, name = process.initialize(), "discriminator/dense1/kernel"
        moved = np.abs(process.next(start, [0])[0].weights[name] - start.weights[name])
        assert moved.max() == pytest.approx(0.05, abs=1e-4)


@pytest.mark.slow
def test_the_back_ends_agree_on_the_convolutional_pair_with_a_short_batch():
    pytest.importorskip("jax", minversion="0.6")
    options = {"model": "gan-conv", "filters": 2, "batch_size": 4, "steps": 2, "client_lr": 0.01}
    found = []
    for backend in ("jax", "tf"):
        algorithm = fedreg.get("gan", backend, generator_optimizer="sgd", **options)
        process = algorithm.build(two_clients(6, (8, 12, 3)))
        state, _ = run(process)
        found.append({**state.weights, "samples": process.sample(state, 3)})
    assert found[0]["samples"].shape == (3, 8, 12, 3)
    assert_close(*found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "gan-conv"}, "multiples of 4"),
        ({"model": "mlp"}, "mlp is for classification or regression tasks"),
        ({"local": "generator/*"}, "neither local weights"),
        ({"client_update.anchor_strength": 1, "server_update.anchor_strength": 0}, "no anchor"),
        ({"server_optimizer": "adam", "server_momentum": 0.9}, "Adam's is beta1"),
    ],
)
def test_what_cannot_work_is_refused(backend, options, message):
    with pytest.raises(fedreg.InputError, match=message):
        fedreg.get("gan", backend, **options).build(two_clients())


def test_a_server_that_would_never_train_the_generator_is_refused(backend):
    with pytest.raises(
        fedreg.InputError, match="server-adam is for classification or regression or ratings"
    ):
        fedreg.get("gan", backend, server_update="server-adam").build("gaussian-mixture")
