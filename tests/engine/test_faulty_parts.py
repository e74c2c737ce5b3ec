import pytest

import fedreg
from fedreg.protocol import ClientOutput, Combined, ServerOutput, ServerUpdate, StreamingAggregator
from tests.toys import OneWeight, SendMean, faulty, holding, run, toy


def with_end(**output):
    return faulty(SendMean, end=lambda *_: ClientOutput(**{"delta": {}, "weight": 1} | output))


CASES = {
    "step: ZeroDivisionError": ("client_update", faulty(SendMean, step=lambda *_: 1 / 0)),
    "step: .*the carry: expected 2 items": ("client_update", faulty(SendMean, step=lambda *_: 1.0)),
    "step: .*expected float32.., found int32": (
        "client_update",
        faulty(SendMean, step=lambda *_: (1, 1)),
    ),
    "end: .*the delta holds 'v'": ("client_update", with_end(delta={"v": 1.0})),
    r"end: .*'w': expected float32\[\], found float32\[2\]": (
        "client_update",
        faulty(SendMean, end=lambda s, ctx, *_: ClientOutput({"w": ctx.xp.ones(2)}, 1)),
    ),
    "end: .*the state": ("client_update", with_end(state={"new": 1.0})),
    "finish: .*expected the keys": (
        "aggregator",
        faulty(StreamingAggregator, finish=lambda *_: Combined({})),
    ),
    r"finish: .*'w': expected float32\[\], found float32\[2\]": (
        "aggregator",
        faulty(StreamingAggregator, finish=lambda s, ctx, *_: Combined({"w": ctx.xp.ones(2)})),
    ),
    r"transform: .*expected \(update, weight\)": (
        "aggregator",
        faulty(StreamingAggregator, transform=lambda s, ctx, state, update, weight: update),
    ),
    "finish: .*expected Combined": (
        "aggregator",
        faulty(StreamingAggregator, finish=lambda *_: {"w": 1.0}),
    ),
    "apply: .*holds 'v'": (
        "server_update",
        faulty(ServerUpdate, apply=lambda *_: ServerOutput({"v": 1.0})),
    ),
    "apply: NotImplementedError": ("server_update", faulty(ServerUpdate)),
    "init: .*Did you mean 'trainable'": ("model", faulty(OneWeight, kind=lambda *_: "trainible")),
}


@pytest.mark.parametrize("message", CASES)
def test_a_fault_names_the_part_the_method_and_the_cause(quickest, message):
    role, part = CASES[message]
    with pytest.raises(
        fedreg.PartError, match=f"the {role.replace('_', ' ')} Faulty failed in {message}"
    ):
        run(toy(quickest, holding(a=[1]), **{role: part}))


def test_a_loss_that_would_broadcast_against_the_mask_is_refused(quickest):
    model = faulty(
        OneWeight,
        apply=lambda self, ctx, weights, batch, training: (batch["x"] * weights["w"], {}),
        loss=lambda self, ctx, outputs, batch: outputs,
    )
    with pytest.raises(fedreg.PartError, match="loss must be one value an example"):
        fedreg.get("fedavg", quickest, model=model).build(holding(a=[1, 2]))
