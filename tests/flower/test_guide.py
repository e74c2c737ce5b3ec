"""The examples of the guide to Flower's code."""

import shlex
from pathlib import Path

import pytest

from tests.helpers import blocks
from tests.toys import saved_runs

GUIDE = "docs/how-to/flower.md"


@pytest.fixture
def losses(cli):
    def run(place):
        command = shlex.split(blocks(GUIDE, "sh")[place])[1:]
        Path(command[command.index("--plugin") + 1]).write_text(blocks(GUIDE, "python")[place])
        done = cli(*command, "--rounds", 3)
        assert {run["status"] for run in saved_runs()} == {"ok"}, done.stdout + done.stderr
        return [run["metrics"]["loss"] for run in saved_runs()]

    return run


def test_the_strategies_differ_by_their_option(losses):
    assert len(set(losses(0))) == 4


def test_the_client_gets_the_score_of_our_fedprox(losses):
    ours, theirs = losses(1)
    assert theirs == pytest.approx(ours, abs=1e-5)


def test_the_partitioner_deals_all_the_rows_in_another_way(losses):
    assert len(set(losses(2))) == 2
    assert len({run["data"]["train_examples"] for run in saved_runs()}) == 1
