"""Running the cases in `reference/`, and comparing all that each has with the run."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pytest import approx

import fedreg
from fedreg import tree
from fedreg.engine.plan import ClientInputs, Facts, Plan, Steps, Work
from tests.toys import (
    SMALL_GAN,
    assert_close,
    devices_file,
    examples,
    generation_task,
    rated,
    ratings_task,
    task_of,
)

REFERENCES = sorted(path.stem for path in Path(__file__).parent.glob("reference/*.json"))


ON_PEFT = "flexlora", "flora"
"""Their model is a PyTorch module, which tf doesn't run."""


def reference(name):
    return json.loads((Path(__file__).parent / "reference" / f"{name}.json").read_text())


def process_of(case, backend, prefix="", **options):
    """Build the run of a reference file."""
    data = case["data"]
    if "rating" in data:
        task = ratings_task(rated(data["user"], data["item"], data["rating"]))
    else:
        splits = [case[key] for key in ("data", "test_data") if key in case]
        server = case.get("server_data")
        server = server and {name: np.array(values) for name, values in server.items()}
        rows = (examples(s["x"], s["y"], s["client"]) for s in splits)
        task = task_of(*rows, classes=max(3, 1 + max(data["y"])), server_data=server)
    init = case.get("init") or case["init_by_cluster"][0]
    options |= {"init": init, "model": case["model"], "aggregator": case["aggregator"]} | case[
        "options"
    ]
    if "model_source" in case:
        exec(case["model_source"], defined := {})
        options["model"] = defined["net"]
    if "seconds_per_example" in case:
        options["devices"] = devices_file(dict(enumerate(case["seconds_per_example"])))
    for name, values in case.get("client_settings", {}).items():
        options["client_settings"] = f"{name}:{'+'.join(map(str, values))}"
    return fedreg.get(prefix + case["algorithm"], backend, shuffle=False, **options).build(task)


def assert_matches(name, backend, prefix="", **options):
    """Compare all that a reference file has with a run. Return the process."""
    if name == "gan":
        return _assert_gan_matches(backend, **options)
    case = reference(name) if isinstance(name, str) else name
    process = process_of(case, backend, prefix, **options)
    assert process.runtime["execution"] in (options.get("execution", "lanes"), "tff"), process.notes
    state, times = process.initialize(), []
    if others := case.get("init_by_cluster", ())[1:]:
        others = [{k: np.float32(v) for k, v in each.items()} for each in others]
        state = replace(state, server=process._simulation.backend.put(others))
    for round, expected in enumerate(
        case.get("weights_after_round") or case["effective_weights_after_round"]
    ):
        for client, trust in enumerate(
            case["trust_by_round"][round] if "trust_by_round" in case else ()
        ):
            assert process.next(state, [client])[1]["aggregator_trust"] == approx(trust, abs=1e-5)
        for client, size in enumerate(case.get("upload_bytes_by_client", ())):
            metrics = process.next(state, [client])[1]
            assert (metrics["bytes_up"], metrics["bytes_down"]) == (size, size)
        state, metrics = process.next(state)
        if others:
            assert [int(state.clients[id]) for id in process.client_ids] == case[
                "cluster_by_round"
            ][round]
            for found, model in zip([state.weights, *state.server], expected, strict=True):
                assert_close(found, model)
        else:
            assert_close(
                _merged(state.weights, case) if "lora_rank" in case else state.weights, expected
            )
        if prototypes := case.get("prototypes_after_round"):
            assert_close({"P": state.server["prototypes"]}, {"P": prototypes[round]})
        times += [metrics["simulated_s"]] if "simulated_s" in metrics else []
    np.testing.assert_allclose(times, case.get("simulated_s", []), rtol=0, atol=1e-5)
    if "test_loss_by_client" in case:
        clients = process.evaluate_clients(state).values()
        losses = [each["loss"] for each in clients]
        np.testing.assert_allclose(losses, case["test_loss_by_client"], rtol=0, atol=1e-5)
        if accuracies := case.get("test_accuracy_by_client"):
            assert [each["accuracy"] for each in clients] == approx(accuracies, abs=1e-5)
        assert [each["cluster"] for each in clients if others] == case.get("cluster_by_client", [])
    return process


def _merged(weights, case):
    """Return each adapted layer's own matrix plus its adapter's product."""
    found, weights = {}, tree.map(np.asarray, weights)
    for layer in case["effective_weights_after_round"][0]:
        down, up = (weights[f"{layer}.lora_{factor}.default.weight"] for factor in "AB")
        scale = case["lora_alpha"] / case["lora_rank"]
        found[layer] = weights[f"{layer}.base_layer.weight"] + scale * up @ down
    return found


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
        noise, facts = (
            {"client_update": {}, "aggregator": {}, "attack": {}},
            Facts(np.zeros((len(members), 2), np.int32)),
        )
        return Work((phase,), ClientInputs(noise, {}, (), facts))


def _assert_gan_matches(backend, execution="lanes"):
    """Its reference file has the noise too, which a plan of its own hands to the engine."""
    case, real = reference("gan"), []
    for inputs in case["inputs_per_round"]:
        for step in (step for client in inputs["client_steps"] for step in client):
            step["rows"] = len(real) + np.arange(len(step["real"]))
            real += step["real"]
    options = {"batch_size": 4, "steps": 2, "generator_optimizer": "sgd", "init": case["init"]}
    options["generator_steps"] = len(case["inputs_per_round"][0]["server_noise"])
    algorithm = fedreg.get(
        "gan", backend, execution=execution, **SMALL_GAN | options | case["options"]
    )
    process = algorithm.build(generation_task(real, np.arange(len(real)) % 2))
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
    return process
