import importlib
import json

import pytest

import fedreg
from fedreg.registry import catalog
from tests.toys import small_npz

AGGREGATOR = """
import fedreg
from fedreg.protocol import StreamingAggregator

class Mine(StreamingAggregator):
    '''A [bold]mean[/bold] of my own.'''

@fedreg.hookimpl
def fedreg_aggregators({arguments}):
    return [fedreg.Entry({name}, Mine)]
"""
MINE = AGGREGATOR.format(arguments="", name="'mine'")
DECORATED = MINE.partition("@")[0].replace("class", "@fedreg.register('mine')\nclass")


@pytest.mark.parametrize("source", [MINE, DECORATED], ids=["hook", "decorator"])
def test_an_installed_plugin_is_listed_shown_and_usable(install_plugin, cli, source):
    install_plugin("extra", source)
    assert "A [bold]mean[/bold] of my own." in cli("list").stdout
    assert "extra 1.0" in cli("show", "mine").stdout
    assert type(fedreg.get("fedavg", aggregator="mine").aggregator).__name__ == "Mine"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_module", "No module named 'no_such_module'"),
        ("raise SystemExit('bye')", "bye"),
        ("def broken(", "SyntaxError"),
        ("", "it registers nothing"),
        (MINE.replace("'mine'", "'a,b'"), "without a comma"),
        (DECORATED * 2, "registered twice"),
        (DECORATED + "1 / 0", "ZeroDivisionError"),
        (MINE.replace("aggregators", "agregators"), "Did you mean 'fedreg_aggregators'"),
        (MINE.replace("@fedreg.hookimpl", ""), "lacks the decorator"),
        (MINE.replace("aggregators()", "aggregators(registry)"), "registry"),
        (MINE.replace("fedreg.Entry('mine', Mine)", "Mine"), "must return a list of Entry"),
    ],
)
def test_a_broken_plugin_is_shown_with_its_cause_and_the_rest_work(
    install_plugin, cli, source, cause
):
    install_plugin("broken", source)
    errors = {p["name"]: p["error"] for p in json.loads(cli("list", "--json").stdout)["plugins"]}
    assert cause in errors.pop("broken")
    assert set(errors.values()) == {None}
    assert "failed" in cli("list").stdout
    assert fedreg.algorithms()["fedavg"][:2] == ["jax", "tf"]
    named = cli("bench", "--aggregator", "mine")
    assert named.returncode == 2
    assert cause in named.stderr


def test_a_hook_argument_with_a_default_keeps_it(install_plugin):
    install_plugin("extra", AGGREGATOR.format(arguments="name='mine'", name="name"))
    assert type(fedreg.get("fedavg", aggregator="mine").aggregator).__name__ == "Mine"


def test_one_name_twice_is_an_error_on_that_name_alone(install_plugin, cli):
    install_plugin("one", MINE)
    install_plugin("two", MINE)
    with pytest.raises(fedreg.InputError, match=r"twice.*one 1\.0.*two 1\.0"):
        fedreg.get("fedavg", aggregator="mine")
    assert "registered twice" in cli("list").stdout
    assert type(fedreg.get("fedavg").aggregator).__name__ == "WeightedMean"


@pytest.mark.parametrize(("target", "cause"), [("'nowhere:Mine'", "nowhere"), ("dict", "subclass")])
def test_a_bad_target_is_an_error_when_it_is_used(install_plugin, target, cause):
    install_plugin("extra", MINE.replace("'mine', Mine", f"'mine', {target}"))
    with pytest.raises(fedreg.InputError, match=f"'mine'.*extra.*{cause}"):
        fedreg.get("fedavg", aggregator="mine")


def test_a_plugin_that_another_imports_first_keeps_its_parts(install_plugin, cli):
    install_plugin(
        "a_user", "import extra, fedreg\nprint('hi')\nfedreg.register('too', extra.Mine)"
    )
    install_plugin("extra", DECORATED)
    importlib.import_module("a_user")
    assert [p["error"] for p in json.loads(cli("list", "--json").stdout)["plugins"]] == [None] * 7
    assert "of extra 1.0" in cli("show", "mine").stdout
    assert "of a_user 1.0" in cli("show", "too").stdout


@pytest.mark.slow
@pytest.mark.usefixtures("worker_processes")
def test_a_plugins_side_effects_reach_no_other_run(install_plugin):
    meddle = """
import os, sys
if os.environ.get("FEDREG_IN_WORKER"):
    import jax.numpy
    jax.numpy.log = jax.numpy.log2
os.environ["JAX_THREEFRY_PARTITIONABLE"] = "0"
"""
    small_npz()
    options = {"data": "small.npz", "hidden": 8, "dropout": 0.5, "rounds": 1, "progress": False}
    (before,) = fedreg.bench("fedavg", "jax", **options).runs
    install_plugin("meddler", DECORATED + meddle)
    install_plugin("other", DECORATED.replace("'mine'", "'other'"))
    runs = fedreg.bench("fedavg", "jax", aggregator=["mine", "other", "mean"], **options).runs
    assert [run["metrics"] == before["metrics"] for run in runs] == [False, True, True]


def test_a_back_end_that_fails_to_import_says_how_to_install_it(install_plugin):
    entry = "fedreg.BackendEntry('odd', 'no_such:Backend', install='pip install odd')"
    install_plugin(
        "odd", f"import fedreg\n@fedreg.hookimpl\ndef fedreg_backends(): return [{entry}]"
    )
    with pytest.raises(fedreg.InputError, match=r"No module named 'no_such'.*: pip install odd"):
        catalog.load().find("backend", "odd").load()
