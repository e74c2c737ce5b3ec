"""Every built-in part is traced, and gives what it gives eagerly in its portable form.

Each case joins parts that fit together, so that one compilation serves them all. What a part must
compute is tested in `tests/algorithms` and `tests/plugins`.
"""

import functools
import sys
from typing import NamedTuple

import numpy as np
import pytest

import fedreg
import fedreg_standard
from fedreg.protocol import Metric, Partition, Sampler, Task
from fedreg.testing.toys import WithAdapter
from fedreg_standard.models import LAYERED
from tests.backends.runs import assert_alike, figures
from tests.toys import SMALL_GAN, generation_task, random_task, rated, ratings_task

RNG = np.random.default_rng(0)
IMAGES = random_task([1, 9, 4, 13, 2, 7, 6], shape=(3, 3))
SERVED = random_task([1, 9, 4, 13, 2, 7, 26], shape=(3, 3), server_data=6)
X = RNG.normal(size=(40, 3))
NUMBERS = fedreg.task("regression", data={"x_train": X, "y_train": X @ [1, 2, 3]}, clients=5)
# Each user rates some items twice, so that a batch has repeated rows.
ROWS = rated(np.arange(45) % 3, np.arange(45) // 6 % 9, np.arange(45) % 5)
RATINGS = ratings_task(ROWS, ROWS)
POINTS = generation_task(RNG.random((18, 1)), np.arange(18) % 3)

MLP = {"hidden": 4, "batch_size": 4}
MF = {"model": "mf", "factors": 3, "biases": True, "batch_size": 4, "client_lr": 0.05}
PRIVATE = {"noise_seed": 0, "noise_multiplier": 0.5, "clip": 0.1, "clients_per_round": 5}
SCHEDULES = "warmup:2+from:2:0.9+step:1:0.9+exponential:0.9+cosine:9+inverse-sqrt"


class Case(NamedTuple):
    options: dict
    task: object = IMAGES
    execution: str = "lanes"
    is_scored: bool = False


CROPPED = {"augment": "crop+flip", "crop_padding": 1}
ADAPTED = {
    "model": WithAdapter(),
    "batch_size": 4,
    "client_settings": "rank:1+3",
    "client_lr": 0.03,
}
LINEAR = {"model": "linear", "batch_size": 4}
CASES = {
    "fedsgd": Case(
        {"model": "linear", "server_update": "server-adam", "client_lr_schedule": SCHEDULES}
        | {"aggregator": "clip", "attack": "sign-flip"},
        NUMBERS,
        is_scored=True,
    ),
    "fedprox": Case(
        {**LINEAR, **PRIVATE, "server_update": "server-yogi", "aggregator": "dp", **CROPPED}
        | {"compressor": "quantize", "attack": "label-flip", "class_weight": "balanced"},
        execution="vectorized",
        is_scored=True,
    ),
    "scaffold": Case(
        LINEAR
        | {"aggregator": "median", "attack": "alie", "compressor": "topk", "keep_share": 0.5},
        execution="vectorized",
    ),
    "feddyn": Case(
        LINEAR | {"aggregator": "trimmed-mean", "mixing": "nnm", "frozen": "dense0/bias"},
        execution="sequential",
    ),
    "moon": Case(
        {
            **MLP,
            **CROPPED,
            "server_update": "server-adagrad",
            "aggregator": "krum",
            "attack": "noise",
        }
    ),
    "fedrep": Case(
        {**MLP, "aggregator": "geometric-median", "client_optimizer": "adamw", "client_lr": 0.01}
        | {"weight_decay": 0.1, "gradient_clip": 0.5}
    ),
    "fedbabu": Case(
        MLP | {"aggregator": "bulyan", "compressor": "sign", "finetune_epochs": 1}, is_scored=True
    ),
    "ditto": Case(
        {**LINEAR, **PRIVATE, "aggregator": "adaptive-dp", "attack": "nan"}, is_scored=True
    ),
    "fedbn": Case(
        {**MLP, "batch_norm": True, "aggregator": "centered-clip"}
        | {"sampling": "power-of-choice", "clients_per_round": 3},
        is_scored=True,
    ),
    "dp-sgd": Case(
        LINEAR
        | {
            "noise_seed": 0,
            "client_settings": "batch_size:2+4+clip:1+0.5",
            "aggregator": "fltrust",
        },
        SERVED,
        "vectorized",
    ),
    "heterofl": Case(
        MLP
        | {"client_settings": "width_share:0.5+1", "attack": "backdoor", "trigger_size": 1}
        | {"shift": "rotate"},
        is_scored=True,
    ),
    "ifca": Case(LINEAR | {"shift": "noise"}, execution="vectorized", is_scored=True),
    "feddf": Case(LINEAR | {"distill_steps": 2}, SERVED),
    # Singular vectors magnify rounding errors if their values are small, or close together.
    "flexlora": Case(ADAPTED, random_task([9, 4, 13, 7, 6], shape=(3, 3), classes=5)),
    "flora": Case(ADAPTED),
    "fednova": Case(LINEAR | {"client_momentum": 0.5, "aggregator": "median"}),
    "qfedavg": Case(LINEAR, execution="vectorized"),
    "fedlc": Case(LINEAR | {"class_weight": "balanced"}, execution="vectorized"),
    "fedsam": Case(LINEAR, execution="vectorized"),
    "pfedme": Case(LINEAR | {"inner_steps": 2}, is_scored=True),
    "per-fedavg": Case(LINEAR | {"client_momentum": 0.5, "client_lr": 0.1}, is_scored=True),
    "apfl": Case(LINEAR, execution="vectorized", is_scored=True),
    "fedproto": Case(MLP, execution="vectorized", is_scored=True),
    "fedala": Case(LINEAR, is_scored=True),
    "fedrod": Case(MLP, is_scored=True),
    "fedasync": Case(LINEAR | {"devices": "lognormal"}),
    "fedavg": Case(MF | {"compressor": "quantize"}, RATINGS),
    "flars": Case(MF | {"flars.server_lr": 1}, RATINGS),
    "reconstruction": Case(MF, RATINGS, "vectorized", is_scored=True),
    "gan": Case(
        SMALL_GAN | {"batch_size": 4, "steps": 2, "anchor_strength": 1}, POINTS, "vectorized"
    ),
}


@functools.cache
def eagerly(backend, name):
    options, task, _, is_scored = CASES[name]
    client = "local-sgd" if name in ("fedavg", "fedbn", "fedasync") else f"{name}-client"
    options = options | {"client_update": f"standard:{client}", "execution": "sequential"}
    return figures(fedreg.get(name, backend, **options).build(task), is_scored)


@pytest.fixture(autouse=True)
def _optimized_where_needed(request):
    """Unoptimized, XLA's code for apfl reads unset memory, and for fedsam is wrong under AVX2."""
    jax, flag = sys.modules.get("jax"), "jax_disable_most_optimizations"
    is_affected = request.node.name.endswith(("[jax-apfl]", "[jax-fedsam]"))
    if is_needed := jax and is_affected and jax.config.read(flag):
        jax.config.update(flag, False)
    yield
    if is_needed:
        jax.config.update(flag, True)


@pytest.mark.parametrize("name", CASES)
def test_it_gives_what_the_portable_parts_give_eagerly(backend, quickest, name):
    if (backend, name) == ("tff", "fedasync"):
        pytest.skip("TFF has no asynchronous rounds")
    if backend == "tff" and name in ("dp-sgd", "ifca", "feddf", "flexlora", "flora"):
        pytest.skip("TFF has no stacked channels, and no rows on the server")
    options, task, execution, is_scored = CASES[name]
    if backend == quickest:
        execution = "vectorized"  # Its other engine is the measure.
    process = fedreg.get(name, backend, execution=execution, **options).build(task)
    assert process.runtime["execution"] in (execution, "tff"), process.notes
    assert_alike(figures(process, is_scored), eagerly(quickest, name))


ELSEWHERE = {
    "fedbuff-buffer",
    "cnn",
    "lenet",
    "resnet8",
    "resnet18",
    "lstm",
    "transformer",
    "gan-conv",
}
"""The tests of steps, layers and networks have these."""


def test_no_built_in_part_is_left_out():
    used = {
        word
        for name, case in CASES.items()
        for part in fedreg.get(name, "tf", **case.options)._config.parts.values()
        for word in part.name.split("+")
    }
    on_the_host = Metric, Partition, Sampler, Task
    traced = {
        entry.name
        for entry in fedreg_standard.fedreg_entries()
        if isinstance(entry, fedreg.Entry) and not issubclass(entry.target, on_the_host)
    }
    assert (traced | LAYERED.keys()) - used == ELSEWHERE
