"""The user's modules count for reuse, wherever they lie and however they are loaded."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fedreg
from fedreg.registry import catalog, own_modules
from tests.helpers import FEDREG
from tests.toys import saved_runs, small_npz

START = """
import importlib.util, pathlib, runpy, sys
import numpy as np
import fedreg
from fedreg.protocol import *

LIB = pathlib.Path(__file__).parent / "../lib"
sys.path.append(str(LIB))

def by_location():
    spec = importlib.util.spec_from_file_location("unlisted", LIB / "far_helper.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module
"""
AGGREGATOR = """
@fedreg.register("far")
class Far(StreamingAggregator):
    def finish(self, ctx, state, total, weight):
        factor = {}
        return super().finish(ctx, state, {{k: factor * v for k, v in total.items()}}, weight)
"""
WAYS = {
    "lazy": "__import__('far_helper').FACTOR",
    "location": "by_location().FACTOR",
    "runpy": "runpy.run_path(str(LIB / 'far_helper.py'))['FACTOR']",
}
TASKS = """
from fedreg_standard.tasks.generation import GaussianMixture

@fedreg.register("scaled-rows")
class Rows(Task):
    partition = "iid"
    defaults = {"model": "linear"}

    def read(self):
        x = by_location().FACTOR * np.linspace(-1, 1, 200, dtype=np.float32)[:, None]
        return Dataset(DataSpec((1,), 2), Examples({"x": x, "y": np.int32(x[:, 0] > 0)}))

class Scorer(SampleScorer):
    count = 10

    def picture(self, samples):
        return b""

    def scores(self, samples):
        return {"wasserstein": by_location().FACTOR}

@fedreg.register("own-score")
class OwnScore(GaussianMixture):
    def scorer(self, dataset):
        return Scorer()
"""

pytestmark = pytest.mark.usefixtures("numpy_backend", "worker_processes")


def write(plugin=None, factor=1):
    for folder in ("lib", "plugins"):
        Path(folder).mkdir(exist_ok=True)
    Path("lib/far_helper.py").write_text(f"FACTOR = {factor}")
    if plugin:
        Path("plugins/idea.py").write_text(START + plugin)


def bench(on_row=lambda row: None, **options):
    """Return the last run, and the rounds that were evaluated anew."""
    seen = []
    options = {"model": "linear", "rounds": 2, "eval_every": 1, "aggregator": "far"} | options
    options["callback"] = lambda _, row: (seen.append(row["round"]), on_row(row))
    runs = fedreg.bench(
        "fedavg", "numpy", data=small_npz(), plugins="plugins/idea.py", **options
    ).runs
    return runs[-1], seen


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_a_changed_module_in_another_folder_is_other_code(way, capfd):
    write(AGGREGATOR.format(WAYS[way]))
    first, _ = bench()
    manifest = json.loads(Path("fedreg-results/runs", first["id"], "run.json").read_text())
    assert [Path(e).name for e in manifest["modules"] if e.endswith(".py")] == ["far_helper.py"]
    assert bench() == (first, [])
    write(factor=-1.5)
    taken, seen = bench(reuse="any-code")
    assert (seen, "other code" in taken["notes"][0]) == ([], True)
    second, seen = bench(rounds=3)
    assert (seen, second["notes"]) == ([1, 2, 3], [])
    assert second["history"][1]["loss"] > first["history"][1]["loss"]
    assert "far_helper.py has changed" in capfd.readouterr().err
    write(factor=1)
    assert bench() == (first, [])


@pytest.mark.slow
@pytest.mark.parametrize("way", ["lazy", "location"])
def test_a_module_that_changes_during_a_run_is_pointed_out_and_not_trusted(way):
    write(AGGREGATOR.format(WAYS[way]))
    run, _ = bench(lambda row: write(factor=0.25))
    assert "far_helper.py changed during the study" in run["notes"][0]
    run, seen = bench()
    assert (seen, run["notes"]) == ([1, 2], [])


@pytest.mark.slow
def test_a_copy_of_a_project_is_not_judged_by_the_originals_modules(monkeypatch):
    write(AGGREGATOR.format(WAYS["lazy"]))
    bench()
    for folder in ("lib", "plugins", "fedreg-results"):
        shutil.copytree(folder, Path("copy", folder))
    monkeypatch.chdir("copy")
    write(factor=0.25)
    assert bench()[1] == [1, 2]


@pytest.mark.slow
def test_a_baseline_is_reused_when_only_anothers_module_changed():
    write(AGGREGATOR.format(WAYS["lazy"]))
    bench(aggregator=["far", "mean"])
    write(factor=0.25)
    assert bench(aggregator=["far", "mean"])[1] == [1, 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags", ["-t scaled-rows -a fedavg -b numpy", "-t own-score -a gan -b torch"]
)
def test_what_a_task_imports_in_the_command_counts(flags):
    def run():
        line = f"bench --plugin plugins/idea.py --rounds 1 {flags}".split()
        done = subprocess.run([*FEDREG, *line], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return saved_runs()[0]["metrics"], "ok, reused" in done.stderr

    write(TASKS)
    (first, _), again = run(), run()
    assert again == (first, True)
    write(factor=7.5)
    assert run()[0] != first


@pytest.mark.slow
def test_a_plugin_without_helpers_is_reused_from_another_folder():
    def run(folder, plugin, out):
        line = f"bench -a fedavg -b numpy --aggregator far --rounds 1 --plugin {plugin}"
        command = [*FEDREG, *line.split(), "--out", out, "--set", "model=linear"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True).stderr

    write(AGGREGATOR.format(1))
    assert ": ok, accuracy" in run(".", "plugins/idea.py", "o")
    assert ": ok, reused" in run("plugins", "idea.py", "../o")


@pytest.mark.slow
def test_what_a_part_of_a_script_imports_counts():
    def loss():
        return float(subprocess.check_output([sys.executable, "plugins/idea.py"]).split()[-1])

    call = "fedreg.bench('fedavg', 'numpy', aggregator='far', model='linear', rounds=1)"
    write(AGGREGATOR.format(WAYS["lazy"]) + f"print({call}.runs[0]['metrics']['loss'])")
    first = loss()
    write(factor=-1.5)
    assert loss() > first


@pytest.mark.parametrize("module", ["a_reader", "jax._src.compilation_cache"])
def test_what_jax_reads_from_its_cache_for_a_plugin_is_no_part_of_the_run(module):
    library = {"__name__": module, "is_for": own_modules._is_for_a_plugin}
    exec("def get(): return (lambda: is_for())()", library)
    assert library["get"]() == (module == "a_reader")


def test_a_changed_file_that_a_plugin_opens_is_run_again():
    write("FACTOR = int(open('lib/far.txt').read())" + AGGREGATOR.format("FACTOR"))
    Path("lib/far.txt").write_text("1")
    first, _ = bench()
    assert bench() == (first, [])
    Path("lib/far.txt").write_text("0")
    assert bench()[0]["metrics"]["loss"] > first["metrics"]["loss"]


@pytest.mark.slow
def test_another_version_of_an_imported_library_is_run_again(install_plugin, tmp_path):
    install_plugin("far_library", "")
    write("import far_library" + AGGREGATOR.format(1))
    manifest = json.loads(Path("fedreg-results/runs", bench()[0]["id"], "run.json").read_text())
    assert manifest["modules"]["library far_library"] == "1.0"
    metadata = tmp_path / "site/far_library-1.0.dist-info/METADATA"
    metadata.write_text(metadata.read_text().replace("Version: 1.0", "Version: 2.0"))
    assert bench()[1] == [1, 2]


def test_a_helper_that_this_process_has_imported_is_read_again(monkeypatch):
    source = (
        "import fedreg, near_helper\nfedreg.register(fedreg.protocol.Recipe(name=near_helper.NAME))"
    )
    Path("idea.py").write_text(source)
    monkeypatch.delitem(sys.modules, "near_helper", raising=False)
    for name in ("one", "two"):
        Path("near_helper.py").write_text(f"NAME = {name!r}")
        assert name in catalog.load(["idea.py"]).names("algorithm")


def test_only_a_true_module_has_a_file():
    class Posing:
        """As cffi's `lib` does, it passes for a module in `isinstance`."""

        __slots__ = ()
        __class__ = type(sys)
        __file__ = "posing.py"

    assert isinstance(Posing(), type(sys))
    assert own_modules.file_of(Posing()) is None
    assert own_modules.file_of(json) == json.__file__
