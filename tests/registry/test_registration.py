"""Parts from a script or a notebook."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest

import fedreg
from fedreg.protocol import ClientOutput, ClientUpdate, StreamingAggregator
from fedreg_standard import LocalSGD
from tests.helpers import WITHOUT_PAGE
from tests.toys import saved_runs, small_npz

SCRIPT = """
from __future__ import annotations
from typing import Literal
import fedreg
from fedreg.protocol import StreamingAggregator, option
from helper import scaled

@fedreg.register("mine")
class Mine(StreamingAggregator):
    factor: Literal[0, 1] = option(1, "")
    def transform(self, ctx, state, update, weight):
        return scaled(update, self.factor * ONE), weight

ONE = 1
options = {"data": "small.npz", "model": "linear", "rounds": 2}
fedreg.bench("fedavg", "numpy", aggregator=["mean", "mine"], factor=[1, 0], **options)
"""
OPTIONS = {"model": "linear", "rounds": 1, "progress": False}


@pytest.mark.slow
@pytest.mark.parametrize("main", ["study.py", "imports_study.py"])
@pytest.mark.usefixtures("numpy_backend")
def test_a_scripts_part_reaches_the_workers_with_what_it_refers_to(main):
    small_npz()
    Path("code").mkdir()
    Path("code/study.py").write_text(SCRIPT.replace("ONE = 1", f"ONE = 1; {WITHOUT_PAGE}"))
    Path("code/imports_study.py").write_text("import study")
    Path("code/helper.py").write_text("scaled = lambda u, f: {k: f * v for k, v in u.items()}")
    subprocess.run([sys.executable, f"code/{main}"], check=True)
    mean, same, still = (run["metrics"]["loss"] for run in saved_runs())
    assert mean == pytest.approx(same)
    assert still > mean


@pytest.mark.usefixtures("numpy_backend", "worker_processes")
def test_an_instance_brings_its_options_even_a_function():
    fedreg.register("silent", LocalSGD(epochs=3, weighting=lambda metrics: 0.0))
    results = fedreg.bench("fedavg", "numpy", data=small_npz(), client_update="silent", **OPTIONS)
    (run,) = results.runs
    assert (run["options"]["epochs"], run["options"]["weighting"]) == (3, "<lambda>")
    assert run["counters"]["num_updates"] == 0


def test_registering_again_replaces():
    for about in ("first", "second"):
        fedreg.register("mine", type("Mine", (StreamingAggregator,), {"__doc__": about}))
    assert fedreg.get("fedavg", aggregator="mine").aggregator.__doc__ == "second"


def test_a_notebook_cannot_spoil_an_installed_plugins_name(numpy_backend):
    cell = {"__name__": "__main__", "fedreg": fedreg, "Mine": fedreg.protocol.Model}
    with pytest.raises(fedreg.InputError, match="taken: there is the model 'linear'"):
        exec("fedreg.register('linear', Mine)", cell)
    assert fedreg.get("fedavg", "numpy", model="linear").backend == "numpy"


@pytest.mark.usefixtures("numpy_backend")
def test_a_part_that_cannot_be_sent_is_an_error_only_where_it_is_used():
    fedreg.register("locked", type("Locked", (StreamingAggregator,), {"lock": threading.Lock()}))
    with pytest.raises(fedreg.InputError, match=r"'locked' can't be sent.*lock"):
        fedreg.bench("fedavg", "numpy", data=small_npz(), aggregator="locked", **OPTIONS)
    assert fedreg.bench("fedavg", "numpy", data=small_npz(), **OPTIONS).ok


@pytest.mark.usefixtures("numpy_backend", "worker_processes")
def test_a_worker_never_starts_a_study(cli):
    source = SCRIPT.replace("from helper import scaled", "").replace('["mean", "mine"]', '"mine"')
    Path("both.py").write_text(source.replace("scaled(update, self.factor * ONE)", "update"))
    command = (
        "bench -a fedavg -b numpy --set model=linear --aggregator mine --plugin both.py".split()
    )
    assert cli(*command, "--data", small_npz()).returncode == 1
    assert "Put that call under" in saved_runs()[0]["error"]


def test_a_default_that_a_plugin_changed_outranks_the_tasks():
    fedreg.register("instance", LocalSGD(client_lr=0.001))
    fedreg.register("subclass", type("Slow", (LocalSGD,), {"client_lr": 0.002}))
    fedreg.register("unchanged", LocalSGD)

    def rate(name, **options):
        return fedreg.get("fedavg", client_update=name, **options).client_update.client_lr

    assert [rate("instance"), rate("subclass"), rate("unchanged")] == [0.001, 0.002, 0.3]
    assert rate("instance", client_lr=1) == 1


def test_the_table_says_when_the_task_replaced_a_plugins_first_default(numpy_backend):
    @fedreg.register("mine")
    class Mine(ClientUpdate):
        batch_size: int = 7

        def phases(self, ctx):
            return []

        def begin(self, ctx, broadcast, state):
            return ()

        def end(self, ctx, broadcast, carry):
            return ClientOutput({}, 0.0)

    results = fedreg.bench("fedavg", "numpy", client_update="mine", **OPTIONS)
    assert results.ok
    assert "mine runs with the task's batch_size=20, not its own default, 7." in repr(results)


def notes_of(**options):
    return fedreg.get("fedavg", **options)._config.notes


def test_an_instance_that_resets_a_tuned_default_gets_a_note():
    fedreg.register("x", LocalSGD(epochs=3, batch_size=8))
    (note,) = notes_of(client_update="x")
    assert "x is an instance, so it runs with its class's client_lr=0.1, not the task's" in note
    assert "For the tuned value, set client_lr=0.3, or register a subclass" in note
    (note,) = notes_of(client_update=LocalSGD(epochs=3))
    assert "client_lr=0.1, not the task's tuned client_lr=0.3." in note


def test_a_value_that_somebody_chose_gets_no_such_note():
    slow = type("Slow", (LocalSGD,), {"client_lr": 0.002, "batch_size": 4})
    fedreg.register("x", LocalSGD(batch_size=8))
    fedreg.register("subclass", slow)
    fedreg.register("its-instance", slow(epochs=3))
    assert notes_of(client_update="x", client_lr=0.1) == ()
    assert notes_of(client_update="subclass") == notes_of(client_update="its-instance") == ()
