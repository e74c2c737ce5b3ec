"""What runs in TFF's own environment: its own algorithms, the exported process, its databases."""

import collections
import gc
import os
import signal
from pathlib import Path

import numpy as np
import pytest

import fedreg
from tests.references import assert_matches
from tests.toys import assert_close, holding, random_task, run, toy

tff = pytest.importorskip("tensorflow_federated")


@pytest.mark.parametrize(
    "name",
    ["fedavg", "fedavg-uniform", "fedavg-momentum", "reconstruction", "reconstruction-nosplit"],
)
def test_its_own_algorithms_give_the_reference_files(name):
    assert_matches(name, "tff", prefix="tff-")


def test_its_own_fedavg_counts_empty_and_non_finite_clients():
    task = random_task([3, 4, 5])
    task.dataset.train.columns["x"][0] = np.nan
    found = []
    for name, backend in (("tff-fedavg", "tff"), ("fedavg", "tf")):
        process = fedreg.get(name, backend, model="linear", epochs=2, batch_size=2).build(task)
        state, metrics = run(process)
        for cohort in ([], ["0"]):
            state, _ = process.next(state, cohort)
        found.append((state, metrics["train_loss"]))
    (theirs, their_loss), (ours, our_loss) = found
    assert_close(theirs.weights, ours.weights)
    assert (theirs.counters, their_loss) == (ours.counters, pytest.approx(our_loss))
    assert (theirs.counters["num_dropped_updates"], theirs.counters["num_empty_rounds"]) == (2, 2)


@pytest.mark.parametrize(
    "options",
    [
        {"aggregator": "clip"},
        {"compressor": "sign"},
        {"weight_decay": 0.1},
        {"server_lr_schedule": "cosine:9"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_its_own_algorithms_refuse_what_they_would_ignore(options):
    with pytest.raises(fedreg.InputError, match="own algorithm can't take"):
        fedreg.get("tff-fedavg", "tff", **options).build(random_task([3]))


def test_it_has_no_asynchronous_rounds():
    with pytest.raises(fedreg.InputError, match="no asynchronous rounds"):
        fedreg.get("fedbuff", "tff", model="linear").build(random_task([3]))


def test_the_manuals_exported_process_gives_the_same_weights():
    from tests.helpers import blocks

    names = {}
    exec(blocks("docs/how-to/tff.md", "python")[0], names)
    assert isinstance(names["iterative"], tff.templates.IterativeProcess)
    assert_close(dict(names["state"]["weights"]), run(names["process"], 3)[0].weights)


def executors():
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            pid, name, state, parent = stat.read_text().split()[:4]
        except OSError:
            continue
        found += [int(pid)] * (
            name == "(worker_binary)" and state != "Z" and int(parent) == os.getpid()
        )
    return found


def test_the_executor_is_off_the_network_and_ends_with_its_process():
    gc.collect()
    before, process = executors(), toy("tff", holding(a=[1]))
    run(process)
    (pid,) = set(executors()) - set(before)
    sockets = {each.readlink().name[8:-1] for each in Path(f"/proc/{pid}/fd").iterdir()}
    tables = [Path("/proc/net", name) for name in ("tcp", "tcp6")]
    lines = [line for each in tables if each.exists() for line in each.read_text().splitlines()[1:]]
    assert not sockets & {line.split()[9] for line in lines}
    assert sockets & set(Path("/proc/net/unix").read_text().split())
    del process
    gc.collect()
    assert executors() == before


def test_an_executor_that_dies_in_a_round_is_an_error_and_is_then_replaced():
    gc.collect()
    before, process = executors(), toy("tff", holding(a=[1]))
    iterative, ((pid,)) = process.export(), set(executors()) - set(before)
    with iterative.context(), pytest.raises(RuntimeError, match="worker_binary died"):
        os.kill(pid, signal.SIGKILL)
        iterative.initialize()
    assert run(process)[0].weights["w"] == 1


def test_a_database_that_tff_wrote_is_read():
    import tensorflow as tf

    from fedreg.data.formats.tff_sqlite import read_sqlite

    rng, held = np.random.default_rng(0), {}
    for client, size in (("007", 3), ("7", 1)):
        pixels, labels = rng.random((size, 2, 3), np.float32), rng.integers(-2, 300, size, np.int32)
        held[client] = collections.OrderedDict(pixels=pixels, label=labels)
    tff.simulation.datasets.save_to_sql_client_data(
        list(held), lambda id: tf.data.Dataset.from_tensor_slices(held[id]), "d.sqlite"
    )
    (found,) = read_sqlite(Path("d.sqlite"), None, [])
    assert found.clients.tolist() == ["007"] * 3 + ["7"]
    for name, column in found.columns.items():
        expected = np.concatenate([each[name] for each in held.values()])
        np.testing.assert_array_equal(column, expected.reshape(4, -1))
