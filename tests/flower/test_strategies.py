"""Flower's own strategies and clients, held to fedreg's rules of the same names."""

import functools
import pickle
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.server import strategy as older
from flwr.serverapp import strategy as present

import fedreg
import fedreg_flower
from fedreg_flower.keeping import Keeper
from tests import toys

SMALL = {"model": "linear", "clients": 12, "clients_per_round": 8, "eval_every": 0}
ROUNDS = 4


def bench(algorithm, out="out", rounds=ROUNDS, backend="jax", **options):
    options = SMALL | options
    return fedreg.bench(algorithm, backend, out=out, rounds=rounds, progress=False, **options)


def resumed(algorithm, plugin, **options):
    """Train in two stints. Only a part from a file has a saved run taken up."""
    bench(algorithm, algorithm, rounds=2, plugins=plugin, **options)
    results = bench(algorithm, algorithm, plugins=plugin, **options)
    assert [each["after_round"] for each in results.runs[0]["stints"]] == [0, 2]
    return results


def plugin(*lines):
    """Write a file that registers what this module has."""
    head = "from fedreg_flower import register", "from tests.flower.test_strategies import *"
    Path("own.py").write_text("\n".join([*head, *lines]))
    return "own.py"


def weights_of(results):
    (run,) = results.runs
    assert run["status"] == "ok", run["error"]
    return results.model().weights


def gap(one, other):
    return toys.gap(weights_of(one), weights_of(other))


def refusal(**options):
    with pytest.raises(fedreg.InputError, match="Nothing could run") as caught:
        bench("theirs", **options)
    return str(caught.value)


def failure(**options):
    return bench("theirs", **options).runs[0]["error"]


MOMENTUM = {"server_momentum": 0.9}
RULES = [
    ("FedAvg", {}, {}, {}),
    ("FedAvgM", MOMENTUM, MOMENTUM, MOMENTUM),
    ("FedMedian", {}, {}, {"aggregator": "median"}),
    ("FedTrimmedAvg", {"beta": 0.25}, {"beta": 0.25}, {"aggregator": "trimmed-mean", "trim": 0.25}),
    (
        "Krum",
        {"num_malicious_nodes": 2},
        {"num_malicious_clients": 2},
        {"aggregator": "krum", "f": 2},
    ),
]


@pytest.mark.parametrize(("name", "new", "old", "ours"), RULES, ids=[each[0] for each in RULES])
def test_a_strategy_of_either_interface_matches_our_rule_and_resumes(name, new, old, ours):
    expected = bench("fedavg", "ours", **ours)
    file = plugin(f"register('present', present.{name})", f"register('older', older.{name})")
    for interface, options in (("present", new), ("older", old)):
        theirs = resumed(interface, file, **options)
        assert gap(theirs, expected) < 1e-5
        assert theirs.runs[0]["counters"] == expected.runs[0]["counters"]


def test_each_seed_gets_a_new_strategy_with_that_seeds_initial_weights():
    def momentum(initial_parameters):
        return older.FedAvgM(initial_parameters=initial_parameters, **MOMENTUM)

    fedreg_flower.register("theirs", momentum)
    theirs, ours = bench("theirs", seeds=2), bench("fedavg", "ours", seeds=2, **MOMENTUM)
    losses = [[run["metrics"]["loss"] for run in each.runs] for each in (theirs, ours)]
    np.testing.assert_allclose(*losses, atol=1e-5)


def test_fedadam_differs_from_ours_in_its_bias_correction_alone():
    """The manual's formula gives Flower's weights with a lead of 1, and ours with none."""

    @fedreg.register("by-hand")
    class ByHand(fedreg.ServerUpdate):
        lead: int = fedreg.protocol.option(0, "What is added to the round.")

        def init(self, ctx, weights):
            return {name: (0 * each, 0 * each) for name, each in weights.items()}

        def apply(self, ctx, weights, state, aggregate):
            t = ctx.xp.astype(ctx.round, ctx.xp.float32) + self.lead
            rate = 0.01 * ctx.xp.sqrt(1 - 0.99**t) / (1 - 0.9**t)
            for name, delta in aggregate.delta.items():
                m, v = state[name]
                m, v = 0.9 * m + 0.1 * delta, 0.99 * v + 0.01 * delta**2
                state = {**state, name: (m, v)}
                weights[name] = weights[name] + rate * m / (ctx.xp.sqrt(v) + 1e-3)
            return fedreg.protocol.ServerOutput(weights, state)

    fedreg_flower.register("theirs", strategy=functools.partial(present.FedAdam, eta=0.01))
    theirs = bench("theirs", client_lr=0.3)
    ours = bench("fedadam", "ours", server_lr=0.01, beta2=0.99, epsilon=1e-3, client_lr=0.3)
    for lead, results in enumerate([ours, theirs]):
        by_hand = bench("fedavg", "by-hand", server_update="by-hand", lead=lead, client_lr=0.3)
        assert gap(results, by_hand) < 1e-5
    assert gap(theirs, ours) > 1e-3


def test_a_strategy_meets_the_same_attacks_absences_and_personal_scores():
    fedreg_flower.register("theirs", strategy=present.FedMedian)
    hard = {
        "attack": "sign-flip",
        "attackers": 0.25,
        "client_dropout": 0.6,
        "evaluation": "personal",
    }
    theirs, ours = bench("theirs", **hard), bench("fedavg", "ours", aggregator="median", **hard)
    assert gap(theirs, ours) < 1e-5
    assert theirs.runs[0]["counters"]["num_attacker_updates"] > 0


def descend(weights, rows, rate):
    kernel, bias = weights
    for x, y in rows.batches(20):
        x = x.reshape(len(x), -1)
        scores = np.exp(x @ kernel + bias)
        errors = (scores / scores.sum(1, keepdims=True) - np.eye(10)[y]) / len(y)
        kernel, bias = kernel - rate * x.T @ errors, bias - rate * errors.sum(0)
    return [kernel, bias]


def numpy_client(rows):
    class Own(NumPyClient):
        def fit(self, parameters, config):
            return descend(parameters, rows, config["rate"]), len(rows), {"loss": 1.5, "by": "me"}

    return Own()


def client_app(rows):
    app = ClientApp()

    @app.train()
    def train(message, context):
        sent, rate = message.content["arrays"], context.run_config["rate"]
        new = descend(sent.to_numpy_ndarrays(), rows, rate)
        arrays = ArrayRecord(dict(zip(sent, map(Array, new), strict=True)))
        metrics = MetricRecord({"num-examples": len(rows), "train_loss": 1.5})
        return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)

    return app


@pytest.mark.parametrize("strategy", [None, present.FedAvg, older.FedAvg])
@pytest.mark.parametrize("client", [numpy_client, client_app])
def test_a_client_of_either_interface_gets_our_batches_under_any_strategy(client, strategy):
    fedreg_flower.register("theirs", strategy, client, config={"rate": 0.01})
    theirs = bench("theirs", backend="torch", rate=0.3)
    ours = bench("fedavg", "ours", client_lr=0.3, batch_size=20, epochs=1)
    assert gap(theirs, ours) < 1e-5
    assert theirs.runs[0]["counters"] == ours.runs[0]["counters"]
    assert theirs.runs[0]["history"][-1]["train_loss"] == 1.5


class Halving(present.FedAvg):
    def configure_train(self, server_round, arrays, config, grid):
        config["rate"] /= 2
        return super().configure_train(server_round, arrays, config, grid)


def test_what_a_strategy_sends_and_keeps_reaches_its_clients_and_its_checkpoint():
    def by_round():
        return older.FedAvg(on_fit_config_fn=lambda round: {"rate": 0.8 / 2**round})

    fedreg_flower.register("by-round", by_round, numpy_client)
    file = plugin("register('halving', Halving, numpy_client, config={'rate': 0.8})")
    assert gap(resumed("halving", file), bench("by-round")) < 1e-6


def test_further_arrays_travel_both_ways_and_are_counted():
    class Asking(older.FedAvg):
        def configure_fit(self, *arguments):
            orders = super().configure_fit(*arguments)
            orders[0][1].config["blob"] = bytes(100)
            return orders

        def aggregate_fit(self, server_round, results, failures):
            assert {len(result.parameters.tensors.pop()) > 28 for _, result in results} == {True}
            return super().aggregate_fit(server_round, results, failures)

    def client(rows):
        class Own(NumPyClient):
            def fit(self, parameters, config):
                more = np.zeros(7 + len(config["blob"]) - 100, np.float32)
                return [*descend(parameters, rows, 0.1), more], len(rows), {}

        return Own()

    fedreg_flower.register("theirs", Asking, client)
    counters, messages = bench("theirs").runs[0]["counters"], ROUNDS * 8
    assert counters["bytes_down"] == messages * (650 * 4 + 100)
    assert counters["bytes_up"] == messages * (650 * 4 + 28)
    assert "simulated clock" in refusal(devices="lognormal")


def counting(rows, context):
    class Own(NumPyClient):
        def fit(self, parameters, config):
            visits = context.state.get("own", {"visits": 0})["visits"] + 1
            context.state["own"] = MetricRecord({"visits": visits})
            return descend(parameters, rows, 0.1), len(rows), {"loss": visits}

    return Own()


def test_a_clients_state_lasts_between_rounds_and_across_a_break():
    file = plugin("register('theirs', client=counting)")
    assert "Set state_bytes" in failure(plugins=file)
    theirs = resumed("theirs", file, state_bytes=2000, clients_per_round="all")
    assert theirs.runs[0]["history"][-1]["train_loss"] == ROUNDS


class Waiting(present.FedAvg):
    def configure_train(self, server_round, arrays, config, grid):
        while len(grid.get_node_ids()) < 100:
            time.sleep(0.01)


class Querying(present.FedAvg):
    def configure_train(self, server_round, arrays, config, grid):
        grid.send_and_receive([])


class Listening(older.FedAvg):
    def aggregate_evaluate(self, server_round, results, failures):
        return None, {}


class Looping(present.FedAvg):
    def start(self, *arguments):
        pass


@pytest.mark.parametrize(
    ("strategy", "cause"),
    [
        (lambda: present.FedAvg(min_available_nodes=100), "min_available_nodes=100"),
        (lambda: older.FedAvg(min_fit_clients=9, min_available_clients=9), "min_fit_clients=9"),
        (lambda: present.FedAvg(fraction_train=0.5), "4 of a round's 8 clients"),
        (lambda: present.FedProx(proximal_mu=0.1), "sends proximal-mu"),
        (lambda: present.Bulyan(num_malicious_nodes=3), "makes no weights of 8 replies"),
        (
            lambda: older.FedAvg(initial_parameters=older.fedavg.ndarrays_to_parameters([])),
            "of its own",
        ),
        (Waiting, "waits for more than a round's 8"),
        (Querying, "outside a round's training"),
        (Listening, "its own aggregate_evaluate"),
        (Looping, "its own start"),
    ],
)
def test_a_strategy_that_asks_for_more_is_skipped_by_name(strategy, cause, monkeypatch):
    monkeypatch.setattr("fedreg_flower.interfaces.PATIENCE_S", 0.1)
    fedreg_flower.register("theirs", strategy)
    error = refusal()
    assert "The strategy of theirs " in error
    assert cause in error


def test_a_client_that_passes_over_its_rows_or_its_epochs_is_refused():
    class Own(NumPyClient):
        def fit(self, parameters, config):
            return parameters, 1, {}

    fedreg_flower.register("theirs", client=lambda rows: Own())
    assert "reads none of the rows" in failure()
    assert "The client of theirs has no argument epochs" in refusal(epochs=2)


def test_bad_registrations_say_what_to_give():
    with pytest.raises(fedreg.InputError, match=r"lambda: FedAvg\(...\)"):
        fedreg_flower.register("theirs", present.FedAvg())
    with pytest.raises(fedreg.InputError, match="takes a client's rows"):
        fedreg_flower.register("theirs", client=ClientApp())
    with pytest.raises(fedreg.InputError, match="a strategy, a client, or both"):
        fedreg_flower.register("theirs")


def test_a_saved_state_runs_no_code():
    keeper = Keeper(present.FedAvg())
    with pytest.raises(ValueError, match=r"names builtins\.print"):
        keeper.loads(pickle.dumps(print))
    with pytest.raises(ValueError, match="which no checkpoint can hold"):
        keeper.dumps(Path())


TORCH = """
    import torch
    from flwr.client import NumPyClient
    from flwr.server.strategy import FedAvg

    import fedreg_flower

    def net():
        nn = torch.nn
        layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Dropout()
        return nn.Sequential(*layers, nn.Linear(144, 10))

    def train(model, loader, lr=0.1):
        optimizer = torch.optim.SGD(model.parameters(), lr)
        for x, y in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()

    MODEL = net()

    class Client(NumPyClient):
        def __init__(self, rows):
            self.loader = rows.loader(20)

        def fit(self, parameters, config):
            MODEL.load_state_dict(dict(zip(MODEL.state_dict(), map(torch.tensor, parameters))))
            train(MODEL, self.loader)
            return [v.numpy() for v in MODEL.state_dict().values()], len(self.loader.dataset), {}

    fedreg_flower.register("theirs", lambda: FedAvg(inplace=False), Client)
"""


@pytest.mark.usefixtures("worker_processes")
def test_a_pytorch_client_from_a_file_equals_the_same_loop():
    Path("own.py").write_text(textwrap.dedent(TORCH))
    shared = {"model": "own.py:net", "plugins": "own.py", "backend": "torch"}
    ours = bench("fedavg", "ours", client_update="own.py:train", batch_size=20, **shared)
    assert gap(theirs := bench("theirs", **shared), ours) < 1e-5
    assert any("statistics for weights" in note for note in theirs.runs[0]["notes"])
    assert "the run's model isn't its network" in failure(**shared | {"model": "cnn"})


def test_telemetry_is_off_even_if_flower_was_imported_first(monkeypatch):
    monkeypatch.setenv("FLWR_TELEMETRY_ENABLED", "1")
    code = "from flwr.supercore import telemetry; import fedreg_flower, os\n"
    code += "print(telemetry.FLWR_TELEMETRY_ENABLED, os.environ['FLWR_TELEMETRY_ENABLED'])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["0", "0"]
