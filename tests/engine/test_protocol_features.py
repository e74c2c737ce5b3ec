"""What algorithms beyond FedAvg need of the engine."""

import numpy as np
import pytest

from fedreg.protocol import (
    Broadcast,
    ClientOutput,
    ClientUpdate,
    Mean,
    Noise,
    Phase,
    ServerOutput,
    ServerPhase,
    ServerUpdate,
)
from tests.toys import SendMean, examples, holding, run, task_of, toy


class CountVisits(ClientUpdate):
    def phases(self, ctx):
        return [Phase("train", 1)]

    def init(self, ctx, weights):
        return {"visits": 0}

    def begin(self, ctx, broadcast, state):
        return state["visits"], 0.0

    def step(self, ctx, broadcast, carry, batch):
        return carry[0], batch["x"][0, 0]

    def end(self, ctx, broadcast, carry):
        metrics = {"visits": Mean(carry[0], 1)}
        return ClientOutput({"w": carry[1]}, 1, metrics, state={"visits": carry[0] + 1})


def visits(state):
    return {id: int(kept["visits"]) for id, kept in state.clients.items()}


def test_client_state_follows_its_client_into_a_new_process_and_evaluation_leaves_it(backend):
    train = examples([1, 2, 3, np.nan], clients=list("ABCD"))
    parts = {"client_update": CountVisits(), "evaluation": CountVisits()}
    first, second = (toy(backend, task_of(train, train), **parts) for _ in range(2))
    state, _ = first.next(first.initialize(), ["A", "B"])
    middle, _ = first.next(state, ["B", "C"])
    assert first.evaluate(middle)["visits"] == 0
    state, _ = second.next(middle, ["A", "C", "D"])
    assert visits(state) == {"A": 2, "B": 2, "C": 2}
    assert visits(middle) == {"A": 1, "B": 2, "C": 1}


class SendExtras(SendMean):
    def end(self, ctx, broadcast, carry):
        output = super().end(ctx, broadcast, carry)
        return output._replace(extras={"twice": broadcast.extras * output.delta["w"]})


class UseExtras(ServerUpdate):
    def broadcast(self, ctx, weights, state):
        return Broadcast(weights, extras=2.0)

    def apply(self, ctx, weights, state, aggregate):
        return ServerOutput(
            {"w": aggregate.extras["twice"]}, metrics={"delta": aggregate.delta["w"]}
        )


def test_extras_go_both_ways_are_averaged_like_the_delta_and_are_counted(backend):
    task = holding(a=[4], b=[8, 8, 8])
    state, metrics = run(toy(backend, task, client_update=SendExtras(), server_update=UseExtras()))
    assert (float(state.weights["w"]), metrics["server_delta"]) == (14, 7)
    assert (metrics["bytes_up"], metrics["bytes_down"]) == (16, 16)


class TwoPhases(ClientUpdate):
    """Writes each batch's first digit down, so that its metrics spell out its steps."""

    def phases(self, ctx):
        return [
            Phase("support", 2, epochs=3, steps=5, select=lambda count: range(0, count, 2)),
            Phase("query", 2, epochs=None, steps=3, select=lambda count: range(1, count, 2)),
        ]

    def begin(self, ctx, broadcast, state):
        return {"support": 0.0, "query": 0.0}

    def step(self, ctx, broadcast, carry, batch):
        return carry | {ctx.phase: 10 * carry[ctx.phase] + batch["x"][0, 0]}

    def end(self, ctx, broadcast, carry):
        return ClientOutput({}, carry["query"], {name: Mean(v, 1) for name, v in carry.items()})


def test_phases_select_repeat_and_cut_batches(backend):
    task = holding(a=[1, 2, 3, 4, 5, 6, 7], b=[9])
    process = toy(backend, task, client_update=TwoPhases(), shuffle=False)
    state, metrics = process.next(process.initialize(), ["a"])
    assert (metrics["train_support"], metrics["train_query"]) == (15151, 373)
    assert (state.counters["num_support_examples"], state.counters["num_query_examples"]) == (10, 5)
    state, metrics = process.next(state, ["b"])
    assert (metrics["train_support"], state.counters["num_empty_updates"]) == (999, 1)


class SumNoise(SendMean):
    def phases(self, ctx):
        return [Phase("train", 3, noise={"z": Noise((2,), "uniform")})]

    def noise(self, ctx, weights):
        return {"start": Noise(weights["w"].shape)}

    def begin(self, ctx, broadcast, state):
        return Mean(ctx.noise["start"], 0.0)

    def step(self, ctx, broadcast, carry, batch):
        return super().step(ctx, broadcast, carry, batch | {"x": batch["z"]})


class StepOnNoise(ServerUpdate):
    def init(self, ctx, weights):
        return {"steps": 0}

    def apply(self, ctx, weights, state, aggregate):
        return ServerOutput({"w": aggregate.delta["w"]}, state, {"applied": aggregate.delta["w"]})

    def phases(self, ctx):
        return [ServerPhase("generate", 8, steps=3, noise={"z": Noise(distribution="uniform")})]

    def step(self, ctx, weights, state, batch):
        new = {"w": weights["w"] + ctx.xp.sum(batch["z"] * batch["mask"])}
        return ServerOutput(new, {"steps": state["steps"] + 1}, {"last": new["w"]})


def test_steps_on_clients_and_on_the_server_get_the_plans_noise(backend):
    parts = {"client_update": SumNoise(), "server_update": StepOnNoise()}
    process = toy(backend, holding(a=[0] * 4), **parts)
    plan = process._simulation.training.planner.plan(1, np.array([0]))
    work = plan.work([0])
    real = work.phases[0].noise["z"][..., 0].ravel()[:4]
    applied = (work.inputs.noise["client_update"]["start"][0] + real.sum()) / 4
    state, metrics = run(process)
    assert metrics["server_applied"] == pytest.approx(applied, abs=1e-6)
    generated = sum(batch["z"].sum() for batch in plan.server_batches[0])
    assert float(state.weights["w"]) == metrics["server_last"] == pytest.approx(applied + generated)
    assert (int(state.server["steps"]), state.counters["num_generate_examples"]) == (3, 24)


class HalveAtRoundFive(SendMean):
    def end(self, ctx, broadcast, carry):
        return ClientOutput({"w": ctx.xp.where(ctx.round >= 5, 0.5, 1.0)}, 1)


def test_a_schedule_follows_the_global_round_without_compiling(backend):
    process = toy(backend, holding(early=[0], late=[0]), client_update=HalveAtRoundFive())
    state, _ = process.next(process.initialize(), ["early"])
    compile_s = process.compile_s
    for cohort in [["early"]] * 6 + [["late"]]:
        state, _ = process.next(state, cohort)
    assert float(state.weights["w"]) == 4 * 1 + 4 * 0.5
    assert process.compile_s == compile_s
