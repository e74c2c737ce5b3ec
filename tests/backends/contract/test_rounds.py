"""What a round promises to its parts, with toys whose results are worked out by hand."""

import numpy as np
import pytest

import fedreg
from fedreg.protocol import (
    ClientOutput,
    ClientUpdate,
    CohortAggregator,
    CohortAttack,
    Combined,
    Mean,
    Noise,
    Phase,
    ServerOutput,
    ServerPhase,
    ServerUpdate,
    StreamingAggregator,
)
from fedreg.simulation.storage import checkpoint
from tests.toys import (
    OneWeight,
    SendMean,
    aggregate_of,
    assert_close,
    everything,
    examples,
    faulty,
    holding,
    racing,
    random_task,
    run,
    sending,
    task_of,
    toy,
)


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


def test_a_bad_update_is_dropped_and_a_bad_round_changes_neither_weights_nor_momentum(backend):
    bad = {"nan": [np.nan], "inf": [np.inf], "minus": [-np.inf]}
    task = holding(a=[1], b=[3], huge=[3e38], vast=[3e38], **bad)
    process = toy(backend, task, server_momentum=0.5)
    state, metrics = process.next(process.initialize(), ["a", "b", *bad])
    assert (metrics["train_x"], metrics["dropped"]) == (2, 3)
    for cohort in ([], list(bad), ["huge", "vast"]):
        state, _ = process.next(state, cohort)
        assert (float(state.weights["w"]), float(state.server["w"])) == (2, -2)
    names = "num_dropped_updates", "num_empty_rounds", "num_rejected_rounds"
    assert [state.counters[name] for name in names] == [6, 2, 1]


class Median(CohortAggregator):
    """Also reports what it was given."""

    def combine(self, ctx, state, cohort):
        xp, count = ctx.xp, cohort.weights.shape[0]
        update = {name: xp.sort(v, axis=0)[count // 2] for name, v in cohort.updates.items()}
        paired = xp.sum(
            xp.astype(cohort.clients, xp.float32) * cohort.weights * cohort.updates["w"]
        )
        return Combined(update, metrics={"seen": count, "paired": paired})


def test_a_whole_cohort_aggregator_gets_the_usable_updates_with_their_clients(backend):
    task = holding(a=[1], b=[np.nan], c=[100, 100], d=[2, 2, 2])
    process = toy(backend, task, aggregator=Median(), clients_per_round=1)
    state, metrics = process.next(process.initialize(), ["d", "c", "b", "a"])
    assert (float(state.weights["w"]), metrics["aggregator_seen"]) == (2, 3)
    assert metrics["aggregator_paired"] == 0 * 1 * 1 + 2 * 2 * 100 + 3 * 3 * 2

    compile_s = process.compile_s
    process.next(state, ["a", "c", "d"])
    assert process.compile_s == compile_s
    process.next(state, ["a"])
    assert process.compile_s > compile_s


class ClipAndNoise(StreamingAggregator):
    """Has all that a private aggregator needs, and counts its rounds in its state."""

    runs_when_empty = True

    def init(self, ctx, update):
        return 0

    def noise(self, ctx, update):
        return {name: Noise(spec.shape) for name, spec in update.items()}

    def upload_bytes(self, ctx, update):
        return 1

    def transform(self, ctx, state, update, weight):
        return {name: ctx.xp.clip(value, -1, 1) for name, value in update.items()}, 1

    def finish(self, ctx, state, total, weight):
        update = {name: (v + ctx.noise[name]) / ctx.cohort_size for name, v in total.items()}
        return Combined(update, state + 1, {"noise": ctx.noise["w"]})


def test_a_streaming_aggregator_transforms_keeps_state_and_can_noise_an_empty_round(backend):
    task = holding(a=[5, 5], b=[0.5], c=[np.inf], d=[0])
    process = toy(backend, task, aggregator=ClipAndNoise())
    state, first = run(process)
    state, second = process.next(state, [])
    assert first["aggregator_noise"] != second["aggregator_noise"]
    assert_close(
        state.weights, {"w": (1.5 + first["aggregator_noise"] + second["aggregator_noise"]) / 4}
    )
    assert (int(state.aggregator), first["bytes_up"], first["bytes_down"]) == (2, 4, 16)


def test_a_forged_update_that_is_not_finite_is_dropped(backend):
    class Infinite(CohortAttack):
        def forge(self, ctx, honest, attackers):
            return {name: stacked[0] / 0.0 for name, stacked in honest.updates.items()}

    process = sending(backend, [[1, 2]] * 5, attack=Infinite())
    assert aggregate_of(process) == [1, 2]
    assert run(process)[1]["dropped"] == 1


@pytest.mark.parametrize("execution", ["lanes", "vectorized"])
def test_a_later_round_or_a_bigger_client_or_cohort_compiles_nothing(backend, execution):
    small = {f"c{index}": [index] for index in range(40)}
    options = {"clients_per_round": 2, "execution": execution, "server_lr_schedule": "from:2:0.5"}
    task = holding(**small, giant=[1] * 1000)
    process = toy(backend, task, client_update=SendMean(batch_size=3), **options)
    state, _ = process.next(process.initialize(), ["c0", "c1"])
    compile_s = process.compile_s
    state, _ = process.next(state, ["giant", *small])
    assert float(state.weights["w"]) == pytest.approx(0.5 + 0.5 * (780 + 1000) / 1040)
    assert process.compile_s == compile_s


class Streaming(StreamingAggregator):
    def transform(self, ctx, state, update, weight):
        return {"w": 10 * ctx.staleness}, weight

    def finish(self, ctx, state, total, weight):
        return Combined(total, metrics={"seen": total["w"]})


class Whole(CohortAggregator):
    def combine(self, ctx, state, cohort):
        seen = 10 * ctx.staleness[0] + 100 * ctx.staleness[1]
        return Combined({"w": cohort.updates["w"][0]}, metrics={"seen": seen})


class Telling(ServerUpdate):
    def apply(self, ctx, weights, state, aggregate):
        return ServerOutput({}, metrics={"seen": ctx.staleness})


@pytest.mark.parametrize("aggregator", [Streaming(), Whole()], ids=["streaming", "whole"])
def test_parts_see_the_staleness_which_is_0_in_synchronous_rounds(own_engine, quickest, aggregator):
    parts = {"aggregator": aggregator, "server_update": Telling()}
    process = racing(own_engine, buffer_size=2, **parts)
    _, rounds = process.run(process.initialize(), 4)
    assert [each["aggregator_seen"] for each in rounds] == [0, 10, 0, 20]
    assert [each["server_seen"] for each in rounds] == [0, 0.5, 0, 1]
    _, metrics = run(racing(quickest, buffer="none", **parts))
    assert (metrics["aggregator_seen"], metrics["server_seen"]) == (0, 0)


def test_a_fault_under_tracing_names_the_part_the_method_and_the_cause(backend):
    cases = {
        "client update Faulty failed in step: ZeroDivisionError": {
            "client_update": faulty(SendMean, step=lambda *_: 1 / 0)
        },
        "client update Faulty failed in step: .*expected float32.., found int32": {
            "client_update": faulty(SendMean, step=lambda *_: (1, 1))
        },
        r"aggregator Faulty failed in finish: .*expected float32\[\], found float32\[2\]": {
            "aggregator": faulty(
                StreamingAggregator, finish=lambda s, ctx, *_: Combined({"w": ctx.xp.ones(2)})
            )
        },
        r"model Faulty failed in .*Zero.*test_rounds.py, line": {
            "client_update": "local-sgd",
            "model": faulty(OneWeight, apply=lambda self, *_: 1 / 0),
        },
    }
    for message, parts in cases.items():
        with pytest.raises(fedreg.PartError, match=message):
            run(toy(backend, holding(a=[1]), **parts))


def test_another_process_goes_on_from_a_checkpoint_bit_for_bit(backend, tmp_path):
    options = {"hidden": 4, "dropout": 0.5, "clients_per_round": 2, "client_dropout": 0.3}
    algorithm, task = fedreg.get("scaffold", backend, **options), random_task([3, 5, 4, 6])
    first, second = (algorithm.build(task)._simulation for _ in range(2))
    checkpoint.save(first, run(first, 2)[0], {}, tmp_path / "file")
    state, _ = checkpoint.restore(second, tmp_path / "file")
    assert everything(second.run(state, 3)[0]) == everything(run(first, 5)[0])
