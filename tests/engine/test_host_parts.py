"""Clients and servers that run on the host."""

import gc
import os
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import fedreg
from fedreg import PartError
from fedreg.engine import Backend, NotOnBackend
from fedreg.protocol import HostClient, HostOutput, HostServer, Memo, ServerOutput
from fedreg.simulation.storage import checkpoint
from tests.toys import OneWeight, everything, faulty, holding, run, toy

TASK = holding(a=[1, 3], b=[10, 20, 30])


class ToMean(HostClient):
    """It moves the weight to the mean of its numbers, and counts its rounds."""

    def init(self, ctx, weights):
        return 0

    def train(self, ctx, broadcast, state, rows):
        mean = np.concatenate([batch["x"] for batch in rows.batches(2)]).mean()
        return HostOutput({"w": mean}, len(rows), {"loss": mean}, state + 1)


class Remembering(HostServer):
    """It takes the largest of the clients' weights, and keeps all that it has seen."""

    def aggregate(self, ctx, weights, state, replies):
        values = [reply.weights["w"] for reply in replies]
        state = {"seen": np.append(state.get("seen", []), values), f"{ctx.round}": random.random()}
        metrics = {"rows": sum(reply.weight for reply in replies), "x": replies[0].metrics["x"]}
        return ServerOutput({"w": max(values)}, state, metrics)


def test_a_client_is_averaged_and_counted_and_keeps_its_state(backend):
    state, metrics = run(toy(backend, TASK, client_update=ToMean()), 2)
    assert float(state.weights["w"]) == pytest.approx((2 * 2 + 3 * 20) / 5)
    assert (metrics["train_loss"], metrics["bytes_up"]) == (pytest.approx(12.8), 8)
    assert (state.counters["num_train_examples"], state.clients) == (10, {"a": 2, "b": 2})


def test_a_back_end_whose_engine_is_its_point_refuses_a_client_on_the_host(monkeypatch):
    monkeypatch.setattr(Backend, "runs_host_clients", False)
    with pytest.raises(NotOnBackend, match="can't run on the host"):
        toy("torch", TASK, client_update=ToMean())


def test_each_lane_is_a_process_that_ends_with_the_run(monkeypatch):
    monkeypatch.setattr("fedreg.engine.executors.threaded.cores", lambda: 2)

    def train(self, ctx, broadcast, state, rows):
        Path(str(os.getpid())).touch()
        return HostOutput({"w": 1}, 1)

    process = toy("torch", TASK, client_update=faulty(HostClient, train=train))
    run(process, 2)
    pids = {int(path.name) for path in Path().iterdir() if path.name.isdigit()} - {os.getpid()}
    assert len(pids) == 2
    del process
    gc.collect()
    assert not any(Path(f"/proc/{pid}").exists() for pid in pids)


def test_a_lane_that_dies_fails_its_round_and_no_later_one(monkeypatch):
    monkeypatch.setattr("fedreg.engine.executors.threaded.cores", lambda: 2)

    def train(self, ctx, broadcast, state, rows):
        return os._exit(3) if ctx.round == 2 else HostOutput({"w": ctx.round}, 1)

    process = toy("torch", TASK, client_update=faulty(HostClient, train=train))
    state, _ = run(process)
    with pytest.raises(PartError, match=r"Faulty was in train, its process died \(status 3\)"):
        process.next(state)
    assert process.next(replace(state, round=2))[0].weights["w"] == 3


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (HostOutput({}, 1), "the weights lack 'w'"),
        (HostOutput({"w": [1, 2]}, 1), r"expected float32\[\], found float32\[2\]"),
        (HostOutput({"w": 1}, 1, {"speed": 1}), "'speed' is not among its metric_names"),
        (None, "expected HostOutput"),
    ],
)
def test_a_clients_wrong_output_is_named(output, cause):
    with pytest.raises(PartError, match=f"Faulty failed in train: .*{cause}"):
        toy("torch", TASK, client_update=faulty(HostClient, train=lambda *_: output))


def test_a_server_gets_whole_weights_and_resumes_with_a_state_that_grows(backend):
    if backend == "tff":
        pytest.skip("TFF has no server on the host")
    first, second = (toy(backend, TASK, server_update=Remembering()) for _ in range(2))
    state, metrics = run(first, 2)
    assert state.server["seen"].tolist() == [2, 20, 22, 40]
    assert (state.weights["w"], metrics["server_rows"], metrics["server_x"]) == (40, 5, 2)
    checkpoint.save(first._simulation, state, {}, Path("saved"))
    restored, _ = checkpoint.restore(second._simulation, Path("saved"))
    assert everything(second.next(restored)[0]) == everything(first.next(state)[0])


def test_memos_travel_both_ways_and_their_sizes_are_counted(quickest):
    class Asking(HostServer):
        def instruct(self, ctx, weights, state, clients):
            return {"asked": np.array(clients)}, {1: Memo("double", 100)}

        def aggregate(self, ctx, weights, state, replies):
            assert [reply.memo for reply in replies] == [None, ["doubled"]]
            return ServerOutput({"w": sum(reply.weights["w"] for reply in replies)}, state)

    def train(self, ctx, broadcast, state, rows):
        if broadcast.extras == "double":
            return HostOutput({"w": 2 * len(rows)}, 1, memo=Memo(["doubled"], 30))
        return HostOutput({"w": len(rows)}, 1)

    parts = {"client_update": faulty(HostClient, train=train), "server_update": Asking()}
    state, metrics = run(toy(quickest, TASK, **parts))
    assert (state.weights["w"], state.server["asked"].tolist()) == (2 + 6, [0, 1])
    assert (metrics["bytes_down"], metrics["bytes_up"]) == (8 + 100, 8 + 30)


def test_a_servers_round_that_is_not_finite_is_undone():
    server = faulty(HostServer, aggregate=lambda *_: ServerOutput({"w": np.nan}, {"a": 1}))
    state, metrics = run(toy("torch", TASK, server_update=server))
    assert (state.weights["w"], state.server, metrics["rejected"]) == (0, {}, 1)


@pytest.mark.parametrize("options", [{"aggregator": "centered-clip"}, {"buffer": "fedbuff-buffer"}])
def test_a_server_that_combines_by_itself_passes_over_no_other_rule(options):
    with pytest.raises(NotOnBackend, match="so it takes no"):
        fedreg.get(
            "fedavg", "torch", model=OneWeight(), server_update=Remembering(), **options
        ).build(TASK)
