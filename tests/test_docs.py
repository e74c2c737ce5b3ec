"""The manual's examples run as they are written."""

import re
import shlex
from pathlib import Path

import pytest

from tests.toys import saved_runs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def run_last_command(cli, page):
    _, *arguments = shlex.split(blocks(page, "sh")[-1].splitlines()[-1])
    assert cli(*arguments, "-b", "jax", "--rounds", 5).returncode == 0
    return saved_runs()


def test_the_python_examples(capsys):
    for code in blocks("docs/usage.md", "python"):
        exec(code, {})
    printed = capsys.readouterr().out
    assert "client_lr=0.05" in printed
    assert printed.endswith("(64, 200)\n")


def test_the_own_data_example(cli):
    exec(blocks("docs/data.md", "python")[0], {})
    (run,) = run_last_command(cli, "docs/data.md")
    assert (run["data"]["clients"], run["data"]["test_examples"]) == (25, 200)


def follow_tutorial(cli, page, file, rounds):
    """Save the page's file, and run its two commands, the second for fewer rounds."""
    Path(file).write_text(blocks(page, "python")[0])
    check, bench = (shlex.split(line)[1:] for line in blocks(page, "sh")[0].splitlines())
    assert (done := cli(*check)).returncode == 0, done.stdout + done.stderr
    done = cli(*bench, "--rounds", rounds)
    return saved_runs(), " ".join(done.stdout.split())


def test_the_aggregator_tutorial(cli, capfd):
    page = "docs/tutorial-aggregator.md"
    code, notebook = blocks(page, "python")
    assert len(code.splitlines()) <= 20
    assert set(re.findall(r"^\s*(?:from|import) (\w+)", code, re.M)) == {"fedreg"}
    runs, table = follow_tutorial(cli, page, "idea.py", 20)
    assert [run["status"] for run in runs] == ["ok"] * 2 + ["diverged"] * 2 + ["ok"] * 8
    attacked = {
        (run["aggregator"], run["backend"]): run["metrics"]["accuracy"] for run in runs[-2:]
    }
    assert attacked["geomedian", "jax"] > 0.6
    assert attacked["geomedian", "tf"] == pytest.approx(attacked["geomedian", "jax"], abs=0.02)
    assert "Weighted by client: mean. Unweighted: median, geomedian." in table
    exec(code + notebook, {"__name__": "a_notebook"})
    assert "fedavg geomedian" in capfd.readouterr().out


def test_the_client_tutorial(cli):
    runs, _ = follow_tutorial(cli, "docs/tutorial-client.md", "sam.py", 3)
    fedavg, _, _, plain, sharp = (run["metrics"]["loss"] for run in runs)
    assert plain == pytest.approx(fedavg, abs=1e-5)
    assert sharp != pytest.approx(fedavg, abs=1e-3)


def test_the_tutorials_stateful_client(cli):
    Path("both.py").write_text("\n".join(blocks("docs/tutorial-client.md", "python")))
    assert cli("check", "smooth-client", "--plugin", "both.py", "-b", "tf").returncode == 0


def test_the_own_model_example(cli):
    runs, _ = follow_tutorial(cli, "docs/models.md", "my_models.py", 15)
    assert [run["backend"] for run in runs] == ["jax", "tf"]
    assert min(run["metrics"]["accuracy"] for run in runs) > 0.8


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w/.-]+)(?:#[\w-]+)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
