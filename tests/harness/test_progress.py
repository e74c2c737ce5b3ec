from fedreg.harness.jobs import Job
from fedreg.harness.progress import Display
from tests.records import record


def test_a_terminals_bar_shows_the_latest_score(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    job = Job(record())
    with Display(1, (), shown=True) as display:
        display.begin(job, 0)
        for accuracy in (0.25, 0.5):
            display.at_evaluation(job, {"accuracy": accuracy})
        display.at_round(job, 3)
    shown = capsys.readouterr().err
    assert "fedavg on jax, digits, seed 0: accuracy 0.5000" in shown
    assert "0.2500" not in shown
