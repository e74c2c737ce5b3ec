import numpy as np
import pytest

from fedreg.protocol import (
    Broadcast,
    CohortAggregator,
    Combined,
    Noise,
    ServerOutput,
    ServerUpdate,
    StreamingAggregator,
)
from tests.toys import SendMean, holding, run, toy


class First(CohortAggregator):
    def combine(self, ctx, state, cohort):
        return Combined({"w": cohort.updates["w"][0]})


@pytest.mark.parametrize("aggregator", ["mean", First()])
def test_a_round_of_bad_updates_changes_neither_weights_nor_momentum(quickest, aggregator):
    process = toy(quickest, holding(a=[1], b=[np.nan]), server_momentum=0.5, aggregator=aggregator)
    state, _ = process.next(process.initialize(), ["a"])
    state, _ = process.next(state, ["b"])
    assert (float(state.weights["w"]), float(state.server["w"])) == (1, -1)
    assert state.counters["num_empty_rounds"] == 1
    assert float(process.next(state, ["a"])[0].weights["w"]) == 2.5


@pytest.mark.parametrize(("values", "rate"), [([3e38, 3e38], 1), ([1e30, 1e30], 1e30)])
def test_an_overflow_in_the_sum_or_on_the_server_undoes_the_round(quickest, values, rate):
    process = toy(
        quickest, holding(a=values[:1], b=values[1:]), server_lr=rate, server_momentum=0.5
    )
    state, metrics = run(process)
    assert (float(state.weights["w"]), float(state.server["w"])) == (0, 0)
    assert (metrics["updates"], metrics["rejected"], state.counters["num_rejected_rounds"]) == (
        2,
        1,
        1,
    )


def test_clients_count_by_their_examples_and_not_by_their_batches(quickest):
    state, _ = run(toy(quickest, holding(a=[1], b=[0] * 32)))
    assert float(state.weights["w"]) == pytest.approx(1 / 33)


class Dither(StreamingAggregator):
    def client_noise(self, ctx, update):
        return {"coin": Noise(distribution="uniform")}

    def transform(self, ctx, state, update, weight):
        return {"w": ctx.xp.floor(update["w"] + ctx.noise["coin"])}, weight


@pytest.mark.slow
def test_each_client_gets_noise_of_its_own_for_its_transform(quickest):
    task = holding(**{f"c{index}": [0.25] for index in range(2000)})
    state, _ = run(toy(quickest, task, aggregator=Dither()))
    assert float(state.weights["w"]) == pytest.approx(0.25, abs=0.04)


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


def test_extras_go_both_ways_are_averaged_like_the_delta_and_are_counted(quickest):
    task = holding(a=[4], b=[8, 8, 8])
    state, metrics = run(toy(quickest, task, client_update=SendExtras(), server_update=UseExtras()))
    assert (float(state.weights["w"]), metrics["server_delta"]) == (14, 7)
    assert (metrics["bytes_up"], metrics["bytes_down"]) == (16, 16)
