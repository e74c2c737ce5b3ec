"""`frozen`, an `init` with only some weights, and the clients' optimizer."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import fedreg
from fedreg.errors import NotOnBackend
from fedreg.simulation.storage import checkpoint
from fedreg_standard import LocalSGD
from tests.toys import Quadratic, assert_close, holding, random_task, run, toy

TASK = random_task([5, 9, 3])


def built(backend, name="fedavg", **options):
    return fedreg.get(name, backend, **{"hidden": 6, "batch_size": 4} | options).build(TASK)


@pytest.mark.parametrize(("execution", "frozen"), [("lanes", "dense0/*"), ("vectorized", "@body")])
def test_frozen_weights_are_held_once_and_count_in_no_bytes(quickest, execution, frozen):
    process = built(quickest, frozen=frozen, execution=execution, weight_decay=0.1)
    start = process.initialize()
    state, metrics = process.run(start, 2)
    for name, weight in start.weights.items():
        assert (state.weights[name] is weight) == name.startswith("dense0")
    assert metrics[0]["bytes_up"] == metrics[0]["bytes_down"] == 3 * 4 * (6 * 3 + 3)
    assert "30 of the model's numbers are frozen" in process.notes[0]


@pytest.mark.parametrize("name", ["scaffold", "ditto", "moon", "feddyn", "fedadam"])
def test_no_state_or_checkpoint_holds_them(name):
    process, file = built("torch", name, frozen="dense0/kernel"), Path("checkpoint")
    state, _ = run(process)
    checkpoint.save(process._simulation, state, {}, file)
    assert (4, 6) not in {each.shape[-2:] for each in safetensors.numpy.load_file(file).values()}
    restored, _ = checkpoint.restore(process._simulation, file)
    assert_close(process.next(restored)[0].weights, run(process, 2)[0].weights, 0)
    other = built("torch", name, frozen="dense0/kernel", init={"dense0/kernel": np.ones((4, 6))})
    with pytest.raises(fedreg.InputError, match="hash of the frozen weights"):
        checkpoint.restore(other._simulation, file)


def test_a_checkpoint_that_holds_them_is_still_read():
    state, _ = run(process := built("torch", frozen="@body"))
    checkpoint.save(built("torch")._simulation, state, {}, Path("whole"))
    assert_close(
        checkpoint.restore(process._simulation, Path("whole"))[0].weights, state.weights, 0
    )


def test_init_may_hold_only_some_weights_and_the_others_are_named():
    process = built("torch", init={"dense0/kernel": np.ones((4, 6))})
    expected = built("torch").initialize().weights | {"dense0/kernel": np.ones((4, 6))}
    assert_close(process.initialize().weights, expected, 0)
    assert process.notes[-1].endswith(": dense0/bias, dense1/kernel, dense1/bias.")


def test_init_may_lack_a_frozen_weight_only_if_the_model_brings_it():
    from torch import nn

    def net(is_pretrained):
        body = nn.Linear(4, 3, bias=False).requires_grad_(False)
        if is_pretrained:
            nn.init.eye_(body.weight)
        return nn.Sequential(body, nn.Linear(3, 3))

    def started(model, **options):
        return fedreg.get("fedavg", "torch", model=model, **options).build(random_task([4]))

    head = {"1.bias": np.ones(3)}
    assert (
        np.asarray(started(lambda: net(True), init=head).initialize().weights["0.weight"]).sum()
        == 3
    )
    with pytest.raises(fedreg.InputError, match=r"init lacks 0\.weight, which would stay frozen"):
        started(lambda: net(False), init=head)
    with pytest.raises(fedreg.InputError, match="init lacks dense0/bias, which would stay frozen"):
        built("torch", init={"dense0/kernel": np.ones((4, 6))}, frozen="@body")


def test_gradients_are_the_losses_alone_and_the_optimizer_decays():
    class Doubled(LocalSGD):
        def gradients(self, ctx, broadcast, carry, batch):
            gradients, forward = super().gradients(ctx, broadcast, carry, batch)
            return {name: 2 * each for name, each in gradients.items()}, forward

    client, start = Doubled(client_lr=0.1, weight_decay=0.5), {"w": np.array(3.0)}
    process = fedreg.get(
        "fedavg", "torch", client_update=client, model=Quadratic(), init=start
    ).build(holding(a=[1]))
    # The loss's gradient is 3 - 1, and only that is doubled.
    assert float(run(process)[0].weights["w"]) == pytest.approx(3 - 0.1 * (2 * 2 + 0.5 * 3))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"frozen": "*"}, "leaves no weight to train"),
        ({"frozen": "body"}, "frozen=body matches no weight.*Did you mean @body"),
        ({"client_optimizer": "adam", "client_momentum": 0.9}, "client_momentum is for"),
    ],
)
def test_bad_input(options, cause):
    with pytest.raises(fedreg.InputError, match=cause):
        built("torch", **options)


def moved(client_update, **options):
    """The gradient is w - 8, and w starts at 0."""
    process = toy(
        "torch", holding(a=[8]), model=Quadratic(), client_update=client_update, **options
    )
    return float(run(process)[0].weights["w"]), process.notes


def test_the_clip_covers_an_algorithms_own_terms():
    # The second step's gradient is 1 - 8 + 100 * 1, which is clipped to 2.
    assert moved("fedprox-client", mu=100, epochs=2, client_lr=0.5, gradient_clip=2) == (0, [])


def test_each_weight_counts_its_own_steps_of_adam():
    process = built("torch", "fedrep", client_optimizer="adam", client_lr=0.01, steps=1)
    start = process.initialize()
    state, _ = process.next(start, [0])
    # Adam's first step is the rate, even if another phase has come before it.
    assert (
        state.weights["dense0/bias"] - start.weights["dense0/bias"]
    ).abs().max() == pytest.approx(0.01, 1e-3)


class OwnStep(LocalSGD):
    def step(self, ctx, broadcast, carry, batch):
        return carry


def test_an_own_step_is_skipped_under_the_optimizers_options_unless_it_claims_to_follow_them():
    assert moved(OwnStep())[1] == []
    for options in ({"client_optimizer": "adam"}, {"weight_decay": 0.1}, {"gradient_clip": 1}):
        with pytest.raises(NotOnBackend, match=f"may pass over {min(options)}"):
            moved(OwnStep(**options))
    claiming = type("Claiming", (OwnStep,), {"follows_options": True})
    assert moved(claiming(weight_decay=0.1))[0] == 0
    assert type("Later", (claiming,), {"descend": None}).follows_options is None
