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


def test_the_plugin_example(cli, install_plugin):
    install_plugin("clipped", blocks("docs/plugins.md", "python")[0])
    plain, tight, loose = run_last_command(cli, "docs/plugins.md")
    assert [run["aggregator"] for run in (plain, tight, loose)] == ["mean", "clipped", "clipped"]
    assert tight["metrics"]["loss"] > loose["metrics"]["loss"] > plain["metrics"]["loss"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w/.-]+)(?:#[\w-]+)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
