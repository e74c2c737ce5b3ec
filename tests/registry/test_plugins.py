import json

import pytest

import fedreg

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


def test_an_installed_plugin_is_listed_shown_and_usable(install_plugin, cli):
    install_plugin("extra", MINE)
    assert "A [bold]mean[/bold] of my own." in cli("list").stdout
    assert "extra 1.0" in cli("show", "mine").stdout
    assert type(fedreg.get("fedavg", aggregator="mine").aggregator).__name__ == "Mine"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_module", "No module named 'no_such_module'"),
        ("raise SystemExit('bye')", "bye"),
        ("def broken(", "SyntaxError"),
        ("", "no function marked"),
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
    assert fedreg.algorithms()["fedavg"] == ["jax", "tf"]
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


def test_a_plugin_cannot_replace_a_built_in_part_in_silence(install_plugin):
    install_plugin("rival", MINE.replace("'mine', Mine", "'mean', Mine, backend='tf'"))
    with pytest.raises(fedreg.InputError, match=r"rival 1\.0"):
        fedreg.get("fedavg", backend="tf")


@pytest.mark.parametrize(("target", "cause"), [("'nowhere:Mine'", "nowhere"), ("dict", "subclass")])
def test_a_bad_target_is_an_error_when_it_is_used(install_plugin, target, cause):
    install_plugin("extra", MINE.replace("'mine', Mine", f"'mine', {target}"))
    with pytest.raises(fedreg.InputError, match=f"'mine'.*extra.*{cause}"):
        fedreg.get("fedavg", aggregator="mine")
