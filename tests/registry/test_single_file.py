"""Single-file plugins."""

import hashlib
import json
from pathlib import Path

import pytest

import fedreg
from tests.toys import saved_runs, small_npz

MINE = """import fedreg
from fedreg.protocol import *

@fedreg.register("mine")
class Mine(StreamingAggregator):
    '''Für mich.'''
"""
EVERY_KIND = """
from __future__ import annotations
import numpy as np
import fedreg
from fedreg.protocol import *
from fedreg_jax.backend import JaxBackend
from fedreg_standard import LocalSGD
from neighbour import FACTOR

@fedreg.register("threes")
class Threes(Task):
    holdout = "none"
    clients = 2
    defaults = {"model": "slope", "rounds": 1}
    def read(self):
        rows = Examples({"x": np.full((2, 1), 3.0)})
        return Dataset(DataSpec((1,)), rows, rows)

@fedreg.register("slope")
class Slope(Model):
    def init(self, data, rng): return {"w": np.zeros(())}
    def apply(self, ctx, weights, batch, training): return weights["w"] * batch["x"][:, 0], {}
    def loss(self, ctx, outputs, batch): return outputs
    def metrics(self, ctx): return {}

fedreg.register("unit-rate", LocalSGD(client_lr=1))

@fedreg.register("double")
class Double(Attack):
    attackers = 0.5
    def corrupt(self, ctx, update, weight): return {"w": 2 * update["w"]}, weight

@fedreg.register("total")
class Total(StreamingAggregator):
    def finish(self, ctx, state, total, weight): return Combined(total)

@fedreg.register("scaled")
class Scaled(ServerUpdate):
    def apply(self, ctx, weights, state, aggregate):
        return ServerOutput({"w": FACTOR * aggregate.delta["w"]})

@fedreg.register("my-jax", backend="jax")
class MyJax(JaxBackend):
    def describe(self): return super().describe() | {"device_name": "mine"}

parts = {"client_update": "unit-rate", "aggregator": "total", "server_update": "scaled"}
fedreg.register(Recipe(name="all-mine", task="threes", defaults={"attack": "double"}, **parts))
"""


def write(source, name="idea.py"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(source.encode() if isinstance(source, str) else source)
    return name


def test_one_file_adds_every_kind_of_thing(cli):
    write("FACTOR = 10", "some where/neighbour.py")
    file = write(EVERY_KIND, "some where/random.py")
    done = cli("bench", "--plugin", file, "-a", "all-mine", "-b", "my-jax")
    assert done.returncode == 0, done.stdout + done.stderr
    runs = saved_runs()
    assert [run["metrics"]["loss"] for run in runs] == [3 * 10 * (-3 + 2 * -3)]
    assert runs[0]["runtime"]["device_name"] == "mine"
    plugins = json.loads(Path("fedreg-results/results.json").read_text())["environment"]["plugins"]
    digest = hashlib.sha256(f"{EVERY_KIND}\0FACTOR = 10".encode()).hexdigest()[:12]
    assert {"name": "random", "package": file, "version": digest} in plugins
    listed = json.loads(cli("list", "--json", "--plugin", file).stdout)["algorithms"]
    assert all("my-jax" in each["backends"] for each in listed if "jax" in each["backends"])
    assert "all-mine" not in fedreg.algorithms()


@pytest.mark.usefixtures("numpy_backend")
def test_workers_run_the_text_that_was_read():
    file = write(MINE + "open(__file__, 'w').write('1 / 0')")
    options = {"data": small_npz(), "model": "linear", "rounds": 1, "aggregator": "mine"}
    assert fedreg.bench("fedavg", "numpy", plugins=file, progress=False, **options).ok


@pytest.mark.parametrize(
    "content",
    [
        MINE.encode("utf-8-sig"),
        MINE.replace("\n", "\r\n"),
        f"# coding: latin-1\n{MINE}".encode("latin-1"),
    ],
)
def test_a_file_is_decoded_as_python_does(cli, content):
    file = write(content)
    assert "Für mich." in cli("show", "mine", "--plugin", file, "--plugin", f"./{file}").stdout


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        (MINE + "import nowhere", "idea.py", "ModuleNotFoundError at line 7: No module named"),
        ("def broken(", "idea.py", "idea.py, line 1"),
        ("import fedreg", "idea.py", "registers nothing"),
        (MINE + MINE, "idea.py", "'mine' is registered twice"),
        (MINE.replace('("mine")', ""), "idea.py", "needs a name first"),
        (MINE.replace("Streaming", ""), "idea.py", "StreamingAggregator, CohortAggregator"),
        (MINE + "    limit = option(1.0, '')", "idea.py", "limit needs a type"),
        (
            MINE + "@fedreg.register('f')\ndef f(updates): ...",
            "idea.py",
            "any other part is a class",
        ),
        (MINE.encode("utf-16"), "idea.py", "Save it as UTF-8"),
        (MINE, "idea.ipynb", "ends in .py"),
    ],
)
def test_a_bad_file_is_an_error_with_its_cause(cli, content, name, cause):
    done = cli("bench", "--plugin", write(content, name))
    assert done.returncode == 2
    assert name in done.stderr
    assert cause in done.stderr


def test_a_path_that_is_no_file_is_an_error_and_a_failed_file_is_listed(cli):
    assert "nowhere.py: no such file" in cli("bench", "--plugin", "nowhere.py").stderr
    assert "is a folder" in cli("check", "mean", "--plugin", ".").stderr
    assert "failed: ZeroDivisionError" in cli("list", "--plugin", write("1 / 0")).stdout


@pytest.mark.usefixtures("numpy_backend")
def test_a_file_that_no_run_uses_is_pointed_out(cli):
    command = "bench -a fedavg -b numpy --rounds 1 --set model=linear".split()
    done = cli(*command, "--data", small_npz(), "--plugin", write(MINE))
    assert done.returncode == 0
    assert "no run uses idea.py. For its aggregator, add --aggregator mine." in done.stderr


def test_two_files_neighbours_of_one_name_are_refused(cli):
    for folder in "ab":
        write(f"HOME = {folder!r}", f"{folder}/namesake.py")
        write("import namesake\n" + MINE.replace("mine", folder), f"{folder}/idea.py")
    done = cli("bench", "--plugin", "a/idea.py", "--plugin", "b/idea.py")
    assert (done.returncode, "both have a module namesake" in done.stderr) == (2, True)
