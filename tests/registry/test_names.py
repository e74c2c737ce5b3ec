"""A plugin's names shadow the built-in ones, and two options of one name need their roles."""

from pathlib import Path

import pytest

import fedreg
from fedreg.config.resolve import choose_task, resolve
from fedreg.protocol import Recipe, StreamingAggregator
from fedreg.registry import catalog
from fedreg_standard import ServerSGD
from tests.toys import saved_runs, small_npz

NAMESAKES = """
import fedreg, fedreg_standard
from fedreg.protocol import Combined, StreamingAggregator

@fedreg.register("mine")
class Mine(StreamingAggregator):
    rounds: int = 3
    clients_per_round: int = 2
    batch_size: int = 7

    def rates(self):
        return "a helper that fedreg never calls"

    def finish(self, ctx, state, total, weight):
        seen = {"seen": 100.0 * self.rounds + 10 * self.clients_per_round + self.batch_size}
        return Combined(super().finish(ctx, state, total, weight).update, state, seen)

@fedreg.register("helped")
class Helped(fedreg_standard.LocalSGD):
    def _rates(self):
        return "close to LocalSGD.rate"
"""
BENCH = "bench -a fedavg -b numpy --set model=linear --plugin idea.py".split()


@pytest.mark.slow
@pytest.mark.page
def test_options_with_the_cores_names_keep_their_own_defaults_and_are_reported(cli, numpy_backend):
    Path("idea.py").write_text(NAMESAKES)
    done = cli(*BENCH, "--aggregator", "mine", "--rounds", 2, "--set", "client_update=helped")
    (run,) = saved_runs()
    assert (done.returncode, run["rounds"], run["history"][-1]["aggregator_seen"]) == (0, 2, 327)
    assert (run["options"]["aggregator.rounds"], run["options"]["bench.rounds"]) == (3, 2)
    assert "10 a round, 2 rounds" in done.stdout
    assert "The option rounds of mine stays 3. To change it, set aggregator.rounds." in " ".join(
        done.stdout.split()
    )
    for format in ("html", "md", "latex", "csv"):
        assert cli("report", "fedreg-results", "--format", format).returncode == 0


def test_each_of_two_options_with_one_name_is_set_by_its_role(cli, numpy_backend):
    Path("idea.py").write_text(NAMESAKES)
    command = [*BENCH, "--aggregator", "mine", "--rounds", 1]
    refused = cli(*command, "--set", "clients_per_round=4")
    assert "Write aggregator.clients_per_round or run.clients_per_round" in refused.stderr
    done = cli(*command, "--set", "run.clients_per_round=4", "--set", "mine.rounds=5")
    assert ("4 a round" in done.stdout, "clients_per_round" in done.stdout) == (True, False)
    (row,) = saved_runs()[0]["history"]
    assert (row["clients"], row["aggregator_seen"]) == (4, 527)


def test_a_plugins_option_with_a_roles_name_needs_its_role():
    theirs = {"__annotations__": {"metric": float}, "metric": 2.0}
    fedreg.register("theirs", type("Theirs", (StreamingAggregator,), theirs))
    with pytest.raises(fedreg.InputError, match=r"Write run\.metric or aggregator\.metric"):
        fedreg.get("fedavg", aggregator="theirs", metric=5)
    both = {"aggregator.metric": 5, "run.metric": "auroc"}
    options = fedreg.get("fedavg", aggregator="theirs", **both)._config.options()
    assert (options["aggregator.metric"], options["metric"]) == (5, "auroc")


def test_a_default_that_two_parts_could_take_is_refused():
    theirs = {"__annotations__": {"epochs": int}, "epochs": 2}
    fedreg.register("theirs", type("Theirs", (StreamingAggregator,), theirs))
    fedreg.register(Recipe(name="vague", aggregator="theirs", defaults={"epochs": 3}))
    with pytest.raises(fedreg.InputError, match="epochs, a default of the algorithm vague, is an"):
        fedreg.get("vague")


RIVAL = """
import fedreg
from fedreg.protocol import Recipe, Combined, StreamingAggregator

@fedreg.register("median")
class Still(StreamingAggregator):
    def finish(self, ctx, state, total, weight):
        return Combined({name: 0 * value for name, value in total.items()})

fedreg.register(Recipe(name="fedprox", aggregator="median"))
"""


def test_a_built_in_name_is_shadowed_with_a_note_and_stays_reachable(
    cli, numpy_backend, install_plugin
):
    install_plugin("rival", RIVAL)
    options = {"data": small_npz(), "model": "linear", "rounds": 2, "eval_every": 1}
    both = ["fedprox", "standard:fedprox"]
    theirs, ours = fedreg.bench(both, "numpy", **options).runs
    (median,) = fedreg.bench("fedavg", "numpy", aggregator="standard:median", **options).runs
    has_moved = [len({row["loss"] for row in r["history"]}) > 1 for r in (theirs, ours, median)]
    assert has_moved == [False, True, True]
    assert (ours["options"]["client_update"], ours["notes"]) == ("fedprox-client", [])
    assert "of rival 1.0). For fedreg's own, write standard:fedprox." in theirs["notes"][0]
    assert set(both) <= fedreg.algorithms().keys()
    assert "Cite: Li" in cli("show", "standard:fedprox").stdout


@pytest.mark.parametrize(
    ("role", "base"), [("aggregator", StreamingAggregator), ("server_update", ServerSGD)]
)
def test_a_built_in_tasks_default_keeps_to_its_role(role, base):
    own = {"__annotations__": {"rounds": int, "steps": int}, "rounds": 2, "steps": 3}
    fedreg.register("mine", type("Mine", (base,), own))
    fedreg.register(Recipe(name="theirs", task="synthetic-ratings", **{role: "mine"}))
    algorithm = fedreg.get("theirs")
    assert (getattr(algorithm, role).rounds, getattr(algorithm, role).steps) == (2, 3)
    assert algorithm.client_update.steps == 50


def test_a_part_for_a_plugins_own_back_end_hides_nothing_on_the_others(numpy_backend):
    known = catalog.load()
    found = [known.find("model", "linear", each).plugin.name for each in ("numpy", "jax")]
    assert found == ["numpy_backend", "jax"]
    assert known.namesake_note("model", "linear") is None


def test_a_built_in_task_keeps_its_model_and_augmentations_on_each_back_end(install_plugin):
    install_plugin(
        "namesakes",
        """
        import fedreg
        fedreg.register("resnet8", fedreg.protocol.Model)
        fedreg.register("flip", fedreg.protocol.Augmentation)
        """,
    )
    known = catalog.load()
    task, recipe = choose_task(known, "cifar10"), known.recipe("fedavg")
    options = resolve(known, recipe, "tf", task, {}, for_bench=False).config.options()
    assert (options["model"], options["augment"]) == ("standard:resnet8", "crop+standard:flip")
