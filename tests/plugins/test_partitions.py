"""A partition is a kind of plugin. The built-in ones are tested with the clients that they make."""

from pathlib import Path

import numpy as np
import pytest

import fedreg
from fedreg.protocol import Partition
from tests.toys import saved_runs

BY_LABEL = """
import fedreg
from fedreg.protocol import Partition, option

@fedreg.register("by-label")
class ByLabel(Partition):
    used: int = option(2, "The clients that get rows.")

    def assign(self, examples, clients, min_size, rng):
        return examples.columns["y"] % self.used
"""


def test_a_plugins_partition_takes_options_and_is_reported(cli, numpy_backend):
    Path("idea.py").write_text(BY_LABEL)
    command = "bench -a fedavg -b numpy --rounds 1 --plugin idea.py --set model=linear".split()
    settings = "--set partition=by-label --set min_client_size=0 --set used=2,5".split()
    assert "by-label" in cli(*command, *settings).stdout
    assert [(run["data"]["partition"], run["data"]["clients"]) for run in saved_runs()] == [
        ("by-label", 2),
        ("by-label", 5),
    ]
    assert "alpha does nothing without partition=dirichlet" in (
        cli(*command, *settings, "--set", "alpha=1").stderr
    )


def test_from_python_the_task_names_it_and_the_algorithm_has_its_options():
    exec(BY_LABEL, {"__name__": "__main__"})
    task = fedreg.task("digits", partition="by-label", min_client_size=0)
    process = fedreg.get("fedavg", "torch", model="linear", used=3).build(task)
    assert process.client_ids == ("0", "1", "2")


@pytest.mark.parametrize(
    ("owners", "message"),
    [
        (lambda rows: np.zeros(rows - 1, int), "a client from 0 to 29 for each row"),
        (lambda rows: np.full(rows, 30), "a client from 0 to 29 for each row"),
        (lambda rows: np.zeros(rows), "a client from 0 to 29 for each row"),
        (lambda rows: np.zeros(rows, int), "0 rows, below min_client_size=1"),
    ],
)
def test_a_wrong_result_names_the_partition(owners, message):
    assign = {"assign": lambda self, examples, *_: owners(len(examples))}
    fedreg.register("wrong", type("Wrong", (Partition,), assign))
    with pytest.raises(fedreg.PartError, match=f"partition Wrong failed in assign.*{message}"):
        fedreg.get("fedavg", "torch").build(fedreg.task("digits", partition="wrong"))


def test_one_that_draws_without_its_generator_fails_the_check():
    assign = {
        "assign": lambda self, rows, count, *_: (
            np.random.default_rng().permutation(len(rows)) % count
        )
    }
    fedreg.register("unseeded", type("Unseeded", (Partition,), assign))
    with pytest.raises(AssertionError, match="must draw from its rng"):
        fedreg.testing.check("unseeded", "torch")
