"""A user's own loop, `train(model, loader)`."""

import contextlib
import copy
import random
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader

import fedreg
from fedreg import PartError
from fedreg.protocol import HostClient
from fedreg.simulation.storage import checkpoint
from tests.references import process_of, reference
from tests.toys import assert_close, everything, random_task, run, saved_runs, small_npz

TASK = random_task([9, 6, 12, 7], server_data=4)


def net():
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3))


def sgd(model, loader, client_lr=0.1):
    optimizer = torch.optim.SGD(model.parameters(), client_lr)
    for x, y in loader:
        optimizer.zero_grad()
        functional.cross_entropy(model(x), y).backward()
        optimizer.step()


def built(loop, task=TASK, name="fedavg", seed=0, **options):
    options = {"model": net, "batch_size": 4, "client_update": loop} | options
    return fedreg.get(name, "torch", **options).build(task, seed=seed)


def test_plain_sgd_matches_the_reference():
    case = reference("fedavg")
    process = process_of(case, "torch", client_update=sgd)
    state = process.initialize()
    for expected in case["weights_after_round"]:
        state, _ = process.next(state)
        assert_close(state.weights, expected)


@pytest.mark.parametrize(
    "options",
    [
        {"aggregator": "median", "attack": "label-flip", "attackers": 0.5, "epochs": 2},
        {"aggregator": "fltrust", "compressor": "topk", "error_feedback": True},
        {"aggregator": "dp", "noise_seed": 0, "clients_per_round": 2, "attack": "sign-flip"},
        {"aggregator": "krum", "attack": "alie", "attackers": 0.25, "drop_last": True},
        {"sampling": "power-of-choice", "clients_per_round": 2, "devices": "lognormal"},
        {"name": "fedbuff", "buffer_size": 2, "client_settings": "epochs:1+2+client_lr:0.1+0.2"},
        {"name": "fedadam", "local": "@head", "frozen": "0.bias", "weighting": "uniform"},
        {"model": "mlp", "hidden": 4, "batch_norm": True, "weighting": "uniform"},
        {"mode": "central"},
    ],
)
def test_it_gives_what_the_engines_own_sgd_does_beside_any_other_parts(options):
    ours, theirs = (run(built(each, client_lr=0.1, **options), 3)[0] for each in (sgd, "local-sgd"))
    assert_close(ours.weights, theirs.weights, 1e-4)
    assert (ours.counters, ours.simulated_s) == (theirs.counters, theirs.simulated_s)


def test_an_augmentation_is_drawn_for_each_pass():
    seen = []

    def twice(model, loader):
        seen.extend(loader.dataset[0][0] for _ in range(9))
        sgd(model, loader)

    task = random_task([5], shape=(4, 4, 3))
    built(twice, task, model="linear", augment="flip")
    assert seen[0].shape == (3, 4, 4)
    assert len({str(each) for each in seen}) == 2


def test_grey_images_get_the_channel_that_a_module_takes():
    def convolving():
        return nn.Sequential(nn.Conv2d(1, 3, 4), nn.Flatten())

    processes = (built(f, random_task([5], (4, 4)), model=convolving) for f in (sgd, "local-sgd"))
    assert_close(*(run(each)[0].weights for each in processes))


def test_a_loop_may_take_a_view_of_its_images():
    def flat():
        return nn.Sequential(nn.Flatten(), nn.Linear(12, 3))

    def viewing(model, loader):
        sgd(model, ((x.view(-1, 12), y) for x, y in loader))

    processes = (built(f, random_task([5], (2, 2, 3)), model=flat) for f in (viewing, "local-sgd"))
    assert_close(*(run(each)[0].weights for each in processes))


def test_a_loop_that_leaves_its_batches_on_the_cpu_gets_them_on_the_gpu(monkeypatch):
    from fedreg_torch.loop import Memory

    adapts_to, seen = Memory.adapts_to, []
    monkeypatch.setattr(Memory, "adapts_to", lambda *two: adapts_to(*two[:2], torch.device("meta")))

    def unmoved(model, loader):
        seen.append({each.device.type for each in next(iter(loader))})
        raise RuntimeError("Expected all tensors to be on the same device")

    with pytest.raises(fedreg.PartError, match="same device"):
        built(unmoved, random_task([5]))
    assert seen == [{"cpu"}, {"meta"}]


@pytest.mark.parametrize("client", [sgd, "local-sgd"])
def test_a_narrow_strided_shortcut_gets_its_channels_first_in_memory(client):
    """With them last, oneDNN gives it a wrong gradient, or crashes."""

    class Shortcut(nn.Conv2d):
        def forward(self, x):
            seen.append(torch.is_grad_enabled() and not x.is_contiguous())
            return super().forward(x)

    def narrow():
        return nn.Sequential(Shortcut(3, 4, 1, stride=2), nn.Flatten(), nn.Linear(36, 3))

    seen = []
    run(built(client, random_task([5], (6, 6, 3)), model=narrow))
    assert set(seen) == {False}


def noisy():
    return nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Dropout(), nn.Linear(5, 3))


def shuffling(model, loader, round, lr=0.1):
    optimizer = torch.optim.SGD(model.parameters(), lr / round, momentum=0.9, nesterov=True)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, random.random())
    for _ in range(3):
        for x, y in DataLoader(loader.dataset, 2, shuffle=True, drop_last=True, num_workers=1):
            optimizer.zero_grad()
            loss = functional.cross_entropy(model(x + np.random.rand()), y)  # noqa: NPY002
            loss.backward()
            optimizer.step()
        schedule.step()
    return loss


def test_it_repeats_and_resumes_bit_for_bit_and_is_charged_for_its_own_passes():
    options = {"task": random_task([8, 6, 10]), "model": noisy, "devices": "lognormal"}
    first, second = built(shuffling, **options), built(shuffling, **options)
    before = random.getstate(), torch.get_rng_state().tolist()
    checkpoint.save(first._simulation, run(first, 2)[0], {}, Path("saved"))
    state, metrics = second.next(checkpoint.restore(second._simulation, Path("saved"))[0])
    assert everything(state) == everything(run(first, 3)[0])
    assert (random.getstate(), torch.get_rng_state().tolist()) == before
    assert (state.counters["num_train_examples"], metrics["train_loss"] > 0) == (3 * 3 * 24, True)
    assert (
        state.simulated_s
        == run(built("local-sgd", **options, epochs=3, batch_size="all"), 3)[0].simulated_s
    )


def test_each_client_and_round_has_draws_of_its_own():
    def drawing(model, loader, round, client):
        draws = random.random(), np.random.rand(), torch.rand(1).item()  # noqa: NPY002
        Path(f"{round}-{client}").write_text(" ".join(map(str, draws)))
        sgd(model, loader)

    run(built(drawing), 2)
    draws = [each for path in Path().glob("?-?") for each in path.read_text().split()]
    assert len(set(draws)) == len(draws) == 2 * 4 * 3


@pytest.mark.parametrize(
    "returned",
    [
        lambda model: (model.state_dict(), 7, 0.5),
        lambda model: (torch.tensor(0.5), torch.optim.swa_utils.AveragedModel(model)),
        lambda model: {"weights": dict(model.named_parameters()), "loss": 0.5, "accuracy": 0.9},
    ],
)
def test_a_loop_may_return_the_copy_that_it_trained_and_its_loss(returned):
    def on_a_copy(model, loader):
        sgd(model := copy.deepcopy(model), loader)
        return returned(model)

    state, metrics = run(built(on_a_copy))
    assert_close(state.weights, run(built(sgd))[0].weights, 0)
    assert metrics["train_loss"] == 0.5


def test_a_default_that_is_not_in_the_files_text_stays_the_functions():
    Path("engine.py").write_text(
        "def train(model, loader, epochs=3, batch_size=5):\n"
        "    model[0].bias.data += len(list(loader))\n"
        "    return 100.0 * epochs + 10 * batch_size + loader.batch_size\n"
    )
    Path("main.py").write_text("from engine import train")
    assert run(built("main.py:train", batch_size=None))[1]["train_loss"] == 355
    assert run(built("main.py:train", epochs=2))[1]["train_loss"] == 244


def counting(model, loader, calls=[]):  # noqa: B006
    calls.append(1)
    sgd(model, loader, 0.1 / len(calls))


def remembering(model, loader, round, client, last={}):  # noqa: B006
    sgd(model, loader, last.get(client, 0.1) if round > 1 else 0.1)
    last[client] = model[2].bias.abs().sum().item()


def subtracting(model, loader):
    before = copy.deepcopy(model.state_dict())
    sgd(model, loader)
    return {name: each - before[name] for name, each in model.state_dict().items()}


def with_a_teacher(model, loader):
    sgd(model, loader)
    model[0].bias.data *= 0.99


def reshaping(model, loader):
    sgd(model, loader)
    model[2] = nn.Linear(5, 4)


@pytest.mark.parametrize(
    ("loop", "cause"),
    [
        (remembering, "keeps something between calls"),
        (subtracting, "seems to return changes"),
        (with_a_teacher, "it changes 0.bias, which is never sent"),
        (counting, "keeps something between calls"),
        (lambda model, loader: sgd(net(), loader), "no optimizer changes the model"),
        (lambda m, _: sgd(m, [(torch.ones(1, 4), torch.tensor([0]))]), "nothing from the loader"),
        (lambda m, loader: sgd(m, ((x / 2, y) for x, y in loader)), "changes each input"),
        (reshaping, r"'2.weight': expected float32\[3, 5\], found float32\[4, 5\]"),
        (lambda model, loader, optimizer: None, "needs the argument 'optimizer'"),
    ],
)
def test_a_loop_that_would_give_a_wrong_number_is_refused(loop, cause):
    with pytest.raises((PartError, fedreg.InputError), match=cause):
        built(loop, frozen="0.bias")


@pytest.mark.parametrize(
    ("device", "factor", "repeats"), [("gpu", 1 + 1e-6, 1), ("gpu", 1.01, 0), ("cpu", 1 + 1e-6, 0)]
)
def test_on_a_gpu_a_second_trial_may_differ_by_rounding_alone(device, factor, repeats):
    trials = (SimpleNamespace(weights={"frozen": np.ones(9), "w": w}) for w in (1.0, factor))
    with contextlib.nullcontext() if repeats else pytest.raises(ValueError, match="other weights"):
        HostClient.rehearse(None, SimpleNamespace(device=device), lambda seed: next(trials))


def test_the_clock_is_not_charged_for_passes_that_a_loop_does_not_make():
    def two_steps(model, loader):
        sgd(model, [next(iter(loader)) for _ in range(2)])

    task = random_task([4, 40])
    assert run(built(two_steps, task))[0].counters["num_train_examples"] == 16
    with pytest.raises(fedreg.InputError, match="equally many whole passes"):
        run(built(two_steps, task, devices="lognormal"))


def test_it_does_not_stand_in_for_another_algorithms_client():
    with pytest.raises(fedreg.InputError, match="fedprox needs its own client update"):
        built(sgd, name="fedprox")
    with pytest.raises(fedreg.InputError, match="loss does nothing for a client update with a"):
        built(sgd, loss=nn.CrossEntropyLoss())


LOOPS = """
import time
import torch

RATE = 0.1
torch.manual_seed(0)

def net(input_shape, classes):
    return torch.nn.Linear(input_shape[0], classes)

def train(model, loader, round, fault="none", lr=RATE):
    for x, y in loader:
        model.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        torch.optim.SGD(model.parameters(), lr).step()
    if round == 3 and fault == "hang":
        time.sleep(600)
    if round == 3 and fault == "raise":
        return {}["key"]
    return float("nan") if fault == "nan" else 1.0
"""


def test_a_fault_names_the_file_and_its_arguments_are_options(cli):
    Path("loops.py").write_text(LOOPS)
    settings = "model=loops.py:net", "client_update=loops.py:train", "fault=raise,nan,none", "lr=0"
    flags = [word for each in settings for word in ("--set", each)]
    cli(
        "bench",
        "-a",
        "fedavg",
        "-b",
        "torch",
        "--data",
        small_npz(),
        "--rounds",
        3,
        "--seeds",
        2,
        *flags,
    )
    runs = {(run["options"]["fault"], run["seed"]): run for run in saved_runs()}
    assert "KeyError: 'key' (in loops.py, line 19)" in runs["raise", 0]["error"]
    assert (runs["nan", 0]["status"], "loops.py:train" in runs["nan", 0]["error"]) == (
        "diverged",
        True,
    )
    # At a rate of 0, only their first weights can differ, which the script's own seed must not set.
    assert runs["none", 0]["metrics"]["loss"] != runs["none", 1]["metrics"]["loss"]


@pytest.mark.slow
def test_it_moves_to_pytorch_and_a_loop_that_hangs_is_ended(cli, worker_processes):
    Path("loops.py").write_text(LOOPS)
    settings = "model=loops.py:net", "client_update=loops.py:train", "fault=hang", "time_limit=12"
    cli(
        "bench", "-a", "fedavg", "--data", small_npz(), *(w for s in settings for w in ("--set", s))
    )
    (found,) = saved_runs()
    assert (found["backend"], found["status"]) == ("torch", "failed")
    assert "loops.py:train" in found["error"] and "time_limit=12" in found["error"]
