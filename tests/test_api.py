import subprocess
import sys

import pytest

import fedreg


def test_get_gives_the_three_parts_with_their_options():
    algorithm = fedreg.get("fedavg", backend="jax", server_lr=0.5, **{"local-sgd.epochs": 2})
    assert isinstance(algorithm.client_update, fedreg.ClientUpdate)
    assert isinstance(algorithm.aggregator, fedreg.Aggregator)
    assert (algorithm.server_update.server_lr, algorithm.client_update.epochs) == (0.5, 2)


def test_build_takes_the_defaults_of_the_task_that_it_is_given():
    process = fedreg.get("fedavg", model="linear").build(fedreg.task("digits", clients=12))
    assert (len(process.client_ids), process.options["batch_size"]) == (12, 20)


@pytest.mark.usefixtures("numpy_backend")
def test_bench_takes_a_task_object_and_prints_as_a_table():
    task = fedreg.task("digits", clients=5)
    results = fedreg.bench(["fedavg"], ["numpy"], task, rounds=1, model="linear", partition="iid")
    assert repr(results).startswith("digits: 5 clients (IID), 5 a round, 1 round, linear")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fedreg.get("fedav"), "Did you mean 'fedavg'"),
        (lambda: fedreg.get("fedavg", backend="mxnet"), "Choose from: jax, tf"),
        (lambda: fedreg.get("fedavg", sever_lr=1), "Did you mean 'server_lr'"),
        (lambda: fedreg.get("fedavg", rounds=5), "fedreg.bench"),
        (lambda: fedreg.get("fedavg", alpha=1), "fedreg.task"),
        (lambda: fedreg.get("fedavg", model="linear", hidden=8), "fits no run"),
        (lambda: fedreg.get("fedavg", aggregator=3), "must be a name or an instance"),
        (lambda: fedreg.get("fedavg").build(None), "fedreg.task"),
        (lambda: fedreg.task("digits", client=3), "Did you mean 'clients'"),
        (lambda: fedreg.get("gan").build("digits"), "generation tasks"),
        (lambda: fedreg.bench(fedreg.get("fedavg")), "takes names"),
        (lambda: fedreg.bench(algorithms=[]), "at least one"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(fedreg.InputError, match=message):
        call()


def test_the_names_load_when_used_and_all_are_there():
    script = """
import sys, fedreg, fedreg.cli
assert not {"numpy", "typer"} & sys.modules.keys()
assert set(fedreg.__all__) <= set(dir(fedreg))
assert fedreg.protocol.Task and fedreg.tree.map and fedreg.data.FileTask and fedreg.engine.Backend
assert not hasattr(fedreg, "nothing")
from fedreg import *
"""
    subprocess.run([sys.executable, "-c", script], check=True)
