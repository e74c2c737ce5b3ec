import json
import subprocess
import sys


def test_list_as_json(cli):
    listing = json.loads(cli("list", "--json").stdout)
    names = """
        apfl ditto dp-sgd fedadagrad fedadam fedala fedasync fedavg fedbabu fedbn fedbuff feddf
        feddyn fedlc fednova fedper fedproto fedprox fedrep fedrod fedsam fedsgd fedyogi flars
        flexlora flora gan heterofl ifca lg-fedavg local-only moon per-fedavg pfedme qfedavg
        reconstruction scaffold
    """
    assert [(each["name"], each["backends"]) for each in listing["algorithms"]] == [
        *((name, ["jax", "tf", "tff", "torch"]) for name in names.split()),
        *((name, ["tff"]) for name in ("tff-fedavg", "tff-reconstruction")),
    ]
    assert {model["name"] for model in listing["models"]} >= {"mf", "linear", "mlp", "cnn", "lenet"}
    assert {plugin["name"] for plugin in listing["plugins"]} == {
        "standard",
        "jax",
        "tf",
        "torch",
        "tff",
    }


def test_everything_listed_can_be_shown_within_100_columns(cli):
    listing = json.loads(cli("list", "--json").stdout)
    for name in (each["name"] for kind in listing.keys() - {"plugins"} for each in listing[kind]):
        done = cli("show", name)
        assert (done.returncode, done.stdout.partition(":")[0]) == (0, name)
        assert max(map(len, done.stdout.splitlines())) <= 100


def test_show_gives_the_citation_the_parts_and_the_defaults(cli):
    text = " ".join(cli("show", "fedavg").stdout.split())
    for expected in ("McMahan", "aggregator=mean", "hidden 200x200", "clients 30", "server_lr 1.0"):
        assert expected in text


def test_show_suggests_the_nearest_name(cli):
    done = cli("show", "fashion_mnist")
    assert (done.returncode, done.stderr) == (
        2,
        "Error: Unknown name 'fashion_mnist'. Did you mean 'fashion-mnist'?\n",
    )


def test_a_worker_process_runs_on_jax_and_no_framework_is_imported_outside_it():
    script = """
import sys, fedreg
from fedreg.cli.commands import app
fedreg.algorithms()
fedreg.get("fedavg", backend="tf").aggregator
app(["list"], standalone_mode=False)
app(["show", "fedavg"], standalone_mode=False)
assert fedreg.bench("gan", "jax", rounds=1).ok
assert not {"jax", "tensorflow", "flax", "keras", "torch"} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_list_has_no_heading_for_a_kind_without_parts(cli):
    sections = [each.strip().splitlines() for each in cli("list").stdout.split("\n\n")]
    assert min(map(len, sections)) > 1
