"""What several test modules share, beside the toys."""

import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.toys import saved_runs

ROOT = Path(__file__).parents[1]
WITHOUT_PAGE = (
    "from fedreg.report.formats import html; html.write_own_page = html.get_ready = lambda *_: None"
)
FEDREG = [sys.executable, "-c", f"{WITHOUT_PAGE}; import fedreg.__main__"]
"""The command in a new process, without the figures, which take seconds."""
SCALED = """
import fedreg
from fedreg.protocol import StreamingAggregator

@fedreg.register("scaled")
class Scaled(StreamingAggregator):
    def finish(self, ctx, state, total, weight):
        from helper import FACTOR
        return super().finish(ctx, state, {k: FACTOR * v for k, v in total.items()}, weight)
"""


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def compiled(latex):
    """Return the text of the PDF, in a document that has only booktabs."""
    if not shutil.which("pdflatex") or not shutil.which("pdftotext"):
        pytest.skip("needs pdflatex and pdftotext")
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    Path("paper.tex").write_text(f"{start}\n{latex}\n\\end{{document}}")
    log = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], capture_output=True)
    assert log.returncode == 0, log.stdout
    assert b"Overfull" not in log.stdout
    return subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], text=True)


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def outcomes(folder="fedreg-results"):
    def untimed(row):
        return {k: value for k, value in row.items() if k not in ("train_s", "rounds_s")}

    return [
        (Path(folder, r["weights"]).read_bytes(), r["counters"], [*map(untimed, r["history"])])
        for r in saved_runs(folder)
    ]


def rows(examples):
    clients = None if examples.clients is None else examples.clients.tolist()
    return clients, examples.columns["x"].tolist(), examples.columns["y"].tolist()
