"""Each stage draws from a stream of its own, so a seed gives the same noise in every release."""

import numpy as np

from fedreg.protocol import Augmentation, Compressor, Noise
from tests.toys import aggregate_of, sending

SEED = 7


def stream(purpose, round, client):
    return np.random.Generator(np.random.Philox(key=[SEED, purpose], counter=[0, 0, round, client]))


class SendsItsNoise(Compressor):
    def noise(self, ctx, update):
        return {name: Noise(spec.shape, "uniform") for name, spec in update.items()}

    def compress(self, ctx, state, update):
        return dict(ctx.noise), state

    def upload_bytes(self, ctx, update):
        return 1


class IgnoresItsNoise(SendsItsNoise):
    def compress(self, ctx, state, update):
        return update, state


class ShowsItsNoise(Augmentation):
    def noise(self, ctx):
        return {"z": Noise((3,))}

    def apply(self, ctx, batch):
        return {"x": ctx.noise["z"]}


def test_a_compressors_noise_is_its_clients_stream_in_the_order_of_the_names(quickest):
    process = sending(quickest, np.zeros((2, 3)), seed=SEED, compressor=SendsItsNoise())
    tail, *w = stream(21, 1, 1).random(3, dtype=np.float32)
    assert aggregate_of(process, [1]) == [*w, tail]


def test_an_augmentations_noise_is_its_clients_stream(quickest):
    process = sending(quickest, np.zeros((2, 3)), seed=SEED, augment=ShowsItsNoise())
    assert aggregate_of(process, [1]) == [*stream(19, 1, 1).standard_normal(3, dtype=np.float32)]


def test_an_attacks_noise_is_the_same_beside_stages_that_draw(quickest):
    options = {"seed": SEED, "attack": "noise", "attackers": 1}
    alone, beside = (
        aggregate_of(sending(quickest, np.zeros((2, 3)), **options, **stage))
        for stage in ({}, {"augment": ShowsItsNoise(), "compressor": IgnoresItsNoise()})
    )
    assert alone == beside != [0, 0, 0]
