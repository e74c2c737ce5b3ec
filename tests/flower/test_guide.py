"""The examples of the guide to Flower's code."""

import re
import shlex
from pathlib import Path

import pytest

from tests.helpers import ROOT, blocks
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


def test_the_strategies_differ_by_their_option_and_pass_the_checks(losses, cli):
    assert len(set(losses(0))) == 4
    assert cli("check", "strategies.py", "-b", "torch").returncode == 0


def test_the_client_gets_the_score_of_our_fedprox_and_passes_the_checks(losses, cli):
    ours, theirs = losses(1)
    assert theirs == pytest.approx(ours, abs=1e-5)
    (flags,) = re.findall("`(--set model=.*?)`", (ROOT / GUIDE).read_text())
    done = cli("check", "clients.py", "-b", "torch", *flags.split())
    assert done.returncode == 0, done.stdout


def test_the_partitioner_deals_all_the_rows_in_another_way(losses):
    assert len(set(losses(2))) == 2
    assert len({run["data"]["train_examples"] for run in saved_runs()}) == 1
