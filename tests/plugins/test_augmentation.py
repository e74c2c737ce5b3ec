import numpy as np
import pytest

import fedreg
from fedreg.protocol import Augmentation, Model, Noise, option
from tests.toys import SendMean, examples, run, task_of, toy

IMAGE = np.arange(24, dtype=np.float32).reshape(3, 4, 2)


class Many(Model):
    def init(self, data, rng):
        return {"w": np.zeros((400, *data.input_shape))}


class SendBatch(SendMean):
    batch_size = 400

    def begin(self, ctx, broadcast, state):
        return broadcast.weights["w"] * 0

    def step(self, ctx, broadcast, carry, batch):
        return ctx.xp.reshape(batch["x"], carry.shape)

    def end(self, ctx, broadcast, carry):
        return fedreg.protocol.ClientOutput({"w": carry}, 1.0)


def seen(backend, client=0, round=1, image=IMAGE, **options):
    """Return what a client's step gets of 400 images, of which the nth is 100 n + `image`."""
    offsets = 100 * np.arange(400).reshape(-1, *[1] * image.ndim)
    task = task_of(examples([*offsets + image] * 2, clients=np.repeat([0, 1], 400)))
    process = toy(backend, task, model=Many(), client_update=SendBatch(), shuffle=False, **options)
    state = process.initialize()
    for _ in range(round - 1):
        state, _ = process.next(state, [])
    return np.asarray(process.next(state, [client])[0].weights["w"]) - offsets


@pytest.mark.parametrize(
    "options", [{"execution": "vectorized"}, {"padding": False, "image": IMAGE[..., 0]}]
)
def test_crop_and_flip_give_every_window_of_the_reflected_image_and_no_other(quickest, options):
    image = options.get("image", IMAGE)
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)][: image.ndim], "reflect")
    windows = [
        padded[i : i + 3, j : j + 4][:, ::k] for i in range(3) for j in range(3) for k in (1, -1)
    ]
    found = seen(quickest, augment="crop+flip", crop_padding=1, **options)
    assert {each.astype(int).tobytes() for each in found} == {
        w.astype(int).tobytes() for w in windows
    }


def test_the_draws_follow_the_client_and_the_round():
    first = seen("torch", augment="flip")[:, 0, 0, 0] > 0
    assert first.mean() == pytest.approx(0.5, abs=0.08)
    for other in ({"client": 1}, {"round": 2}):
        flipped = seen("torch", augment="flip", **other)[:, 0, 0, 0] > 0
        assert (first == flipped).mean() == pytest.approx(0.5, abs=0.08)


class Spoil(Augmentation):
    strength: float = option(1.0, "How much.", run_time=True)

    def noise(self, ctx):
        return {"coin": Noise((), "uniform")}

    def apply(self, ctx, batch):
        return {"x": batch["x"] + self.strength * ctx.xp.reshape(ctx.noise["coin"], (-1, 1, 1))}


def test_a_chain_has_the_options_of_a_plugins_link_and_fresh_noise_for_each(quickest):
    fedreg.register("spoil", Spoil)
    found = seen(quickest, image=np.zeros((1, 1)), augment="spoil+flip+spoil", strength=6)
    assert [found.mean(), found.var()] == pytest.approx([6, 2 * 36 / 12], rel=0.2)


def test_a_chain_has_the_obstacle_of_any_link(quickest):
    fedreg.register("picky", type("Picky", (Spoil,), {"obstacle": lambda self, ctx: "Too small."}))
    with pytest.raises(fedreg.InputError, match="Too small"):
        seen(quickest, image=np.zeros((1, 1)), augment="flip+picky")


@pytest.mark.parametrize("evaluation", [{}, {"finetune_epochs": 1}])
def test_scoring_never_meets_it(evaluation):
    def scores(augment):
        process = fedreg.get("fedavg", "torch", hidden=4, augment=augment, **evaluation).build(
            "digits"
        )
        return process.evaluate(process.initialize())

    assert scores(Spoil(strength=100)) == scores("none")


def test_it_leaves_a_client_updates_own_noise_as_it_was():
    def weights(augment):
        algorithm = fedreg.get("gan", "torch", augment=augment, clients_per_round=2)
        return run(algorithm.build("digits-gan"))[0].weights

    np.testing.assert_equal(
        *({k: v.numpy() for k, v in weights(a).items()} for a in (Spoil(strength=0), "none"))
    )


@pytest.mark.parametrize(
    ("augment", "image", "cause"),
    [
        ("flip", np.zeros(4), "needs images"),
        ("crop", IMAGE, "below an image's 3 pixels"),
        ("crop+flop", IMAGE, "Did you mean 'flip'"),
    ],
)
def test_bad_input(augment, image, cause):
    with pytest.raises(fedreg.InputError, match=cause):
        seen("torch", image=image, augment=augment)
