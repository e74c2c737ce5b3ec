"""`fedreg bench --debug`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.references import assert_matches
from tests.toys import saved_runs, small_npz

NOSY = """
import os
import fedreg
from fedreg_standard import LocalSGD

@fedreg.register("nosy")
class Nosy(LocalSGD):
    def end(self, ctx, broadcast, carry):
        examples = float(carry.metrics["loss"].examples)
        print("seen", os.getpid(), int(ctx.round), examples)
        if "STOP" in os.environ:
            breakpoint()
        return super().end(ctx, broadcast, carry)
"""

pytestmark = pytest.mark.usefixtures("worker_processes")  # The flag alone must make it a thread.


@pytest.fixture
def command():
    Path("nosy.py").write_text(NOSY)
    flags = "-a fedavg --rounds 2 --plugin nosy.py --set client_update=nosy --set clients=1 --debug"
    return ["bench", *flags.split(), "--set", "model=linear", "--data", str(small_npz())]


@pytest.mark.slow
def test_print_shows_real_values_from_this_process_every_time(cli, command, backend):
    for _ in range(2):
        done = cli(*command, "-b", backend)
        seen = [line for line in done.stdout.splitlines() if line.startswith("seen")]
        assert seen == [f"seen {os.getpid()} {round} 48.0" for round in (1, 2)], done.stderr
    assert saved_runs()[0]["runtime"]["execution"] == "eager"
    assert "it ran uncompiled" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fedavg-momentum", "reconstruction"])
def test_the_result_is_that_of_compiled_code(backend, name):
    assert_matches(name, backend, execution="eager")


def test_breakpoint_stops_and_quitting_it_ends_the_command(command, numpy_backend):
    done = subprocess.run(
        [sys.executable, "-m", "fedreg", *command, "-b", "numpy"],
        input="p examples + 1\ncontinue\np examples + 2\nquit\ny\n",
        env=os.environ | {"STOP": "1"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert "(Pdb) 49.0" in done.stdout and "(Pdb) 50.0" in done.stdout
    assert (done.returncode, done.stderr.splitlines()[-1]) == (130, "Stopped.")


def test_it_takes_no_other_processes(cli, command):
    done = cli(*command, "--jobs", 2)
    assert (done.returncode, "leave out --jobs" in done.stderr) == (2, True)
