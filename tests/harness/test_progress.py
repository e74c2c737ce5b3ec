import types
import weakref

from fedreg.harness import progress
from fedreg.harness.jobs import Job
from fedreg.harness.progress import Display
from fedreg.harness.storage.fingerprint import Fingerprint
from fedreg.simulation.setup import build
from tests.records import record
from tests.toys import small_npz


def test_a_terminals_bar_shows_the_latest_score(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    job = Job(record())
    with Display((), shown=True) as display:
        display.begin(job, 0)
        for accuracy in (0.25, 0.5):
            display.at_evaluation(job, {"accuracy": accuracy})
        display.at_round(job, 3)
    shown = capsys.readouterr().err
    assert "fedavg on jax, digits, seed 0: accuracy 0.5000" in shown
    assert "0.2500" not in shown


def test_off_a_terminal_a_long_wait_is_not_silent(monkeypatch, capsys):
    clock = types.SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(progress, "time", clock)
    now, job = 0, Job(record(label="a\x1b[2J"), fingerprint=Fingerprint("", "", 9000))
    with Display((), shown=True) as display:
        for now in range(1, 9):
            display.preparing(1000 * now, 10_000)
        for now in (20, 40, 50):
            display.at_round(job, now)
    assert capsys.readouterr().err.splitlines() == [
        "Preparing runs: 4,000 of 10,000",
        "Preparing runs: 8,000 of 10,000",
        r"a\x1b[2J on jax, digits, seed 0: in round 40 of 9,000",
    ]


def test_a_study_tells_of_its_preparation_and_keeps_no_partition(cli, monkeypatch, numpy_backend):
    partitions, alive = [], []

    def clients_of(*arguments, make=build.clients_of):
        alive.append(sum(each() is not None for each in partitions))
        data = make(*arguments)
        partitions.append(weakref.ref(data.train.rows))
        return data

    monkeypatch.setattr(build, "clients_of", clients_of)
    monkeypatch.setattr(progress, "PREPARING_S", -1)
    command = "bench -a fedavg -b numpy --rounds 1 --set model=linear --seeds".split()
    done = cli(*command, 3, "--data", small_npz())
    assert "Checking settings: 1 of 1\nPreparing runs: 1 of 3\n" in done.stderr
    assert alive == [0, 0, 0]
    refused = cli(*command, 100_001)
    assert (refused.returncode, "over 100,000 runs" in refused.stderr) == (2, True)
