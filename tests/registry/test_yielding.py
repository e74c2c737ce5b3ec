"""Whatever fedreg has, or adds later, leaves a plugin its own names, options and methods."""

import json
from pathlib import Path

import pytest

import fedreg
from fedreg.config.resolve import choose_task, resolve
from fedreg.harness.study.expand import expand
from fedreg.harness.study.spec import Settings, Study
from fedreg.protocol import Recipe, StreamingAggregator, option
from fedreg.protocol.parts import RunPart
from fedreg.protocol.roles import ROLES, Role
from fedreg.registry import catalog, reserved
from fedreg_standard import LocalSGD, ServerSGD
from tests.helpers import ROOT
from tests.toys import holding, saved_runs, small_npz, toy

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


@pytest.mark.page
@pytest.mark.slow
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


def test_an_option_that_yields_leaves_the_bare_name_to_a_plugins():
    later = {"__annotations__": {"metric": float}, "metric": option(1.0, "")}
    fedreg.register("later", type("Later", (LocalSGD,), later))
    theirs = {"__annotations__": {"metric": float}, "metric": 2.0}
    fedreg.register("theirs", type("Theirs", (StreamingAggregator,), theirs))
    both = fedreg.get("fedavg", client_update="later", aggregator="theirs", metric=5)
    assert (both.client_update.metric, both.aggregator.metric) == (1, 5)
    options = both._config.options()
    assert (options["metric"], options["client_update.metric"]) == (5, 1)
    assert fedreg.get("fedavg", client_update="later", metric=5).client_update.metric == 5


# To stand for names of a later release, two of today's leave the table, in the workers too.
RIVAL = """
import fedreg
from fedreg.protocol import Recipe, Combined, StreamingAggregator
from fedreg.registry import reserved

for kind, name in (("algorithm", "fedprox"), ("aggregator", "median")):
    reserved._RESERVED[kind] = reserved._RESERVED[kind].replace(name, "")

@fedreg.register("median")
class Still(StreamingAggregator):
    def finish(self, ctx, state, total, weight):
        return Combined({name: 0 * value for name, value in total.items()})

fedreg.register(Recipe(name="fedprox", aggregator="median"))
"""


@pytest.mark.slow
def test_a_later_built_in_name_yields_with_a_note_and_stays_reachable(
    cli, monkeypatch, numpy_backend, install_plugin
):
    monkeypatch.setattr(reserved, "_RESERVED", dict(reserved._RESERVED))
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


class Picker(RunPart):
    pass


@pytest.fixture
def new_role(monkeypatch, install_plugin):
    monkeypatch.setitem(ROLES, "picker", Role("picker", "picker", (Picker,), is_optional=True))
    source = """
        import fedreg
        from fedreg.protocol.roles import ROLES

        class ByLoss(ROLES["picker"].bases[0]):
            '''Picks the clients with the highest loss.'''

            candidates: int = 20

        @fedreg.hookimpl
        def fedreg_pickers():
            return [fedreg.Entry("by-loss", ByLoss)]
    """
    install_plugin("choosy", source)


def test_one_row_in_the_table_of_roles_makes_a_new_kind_of_part(cli, new_role):
    fedreg.register("decorated", Picker)
    listed = json.loads(cli("list", "--json").stdout)["pickers"]
    assert [each["name"] for each in listed] == ["by-loss", "decorated"]
    assert "candidates 20" in " ".join(cli("show", "by-loss").stdout.split())
    process = toy("tf", holding(a=[1]), picker="by-loss", candidates=5)
    assert (process.options["picker"], process.options["candidates"]) == ("by-loss", 5)
    assert process._simulation.parts.by_role["picker"].candidates == 5
    assert "picker" not in toy("tf", holding(a=[1])).options


def test_a_new_role_yields_to_a_plugins_option_of_its_name(new_role):
    theirs = {"__annotations__": {"picker": str}, "picker": "own"}
    fedreg.register("theirs", type("Theirs", (StreamingAggregator,), theirs))
    fedreg.register(Recipe(name="old", aggregator="theirs", defaults={"picker": "default"}))
    assert fedreg.get("old").aggregator.picker == "default"
    options = fedreg.get("old", picker="set", **{"run.picker": "by-loss"})._config.options()
    assert (options["picker"], options["run.picker"]) == ("set", "by-loss")


@pytest.mark.parametrize(
    ("role", "base"),
    [
        ("aggregator", StreamingAggregator),
        ("server_update", ServerSGD),
        ("client_update", LocalSGD),
    ],
)
@pytest.mark.parametrize("kind", [int, int | None])
def test_options_named_rounds_and_steps_keep_their_own_defaults(role, base, kind):
    own = {"__annotations__": {"rounds": kind, "steps": kind}, "rounds": 2, "steps": 3}
    fedreg.register("mine", type("Mine", (base,), own))
    fedreg.register(Recipe(name="theirs", task="synthetic-ratings", **{role: "mine"}))
    algorithm = fedreg.get("theirs")
    assert (getattr(algorithm, role).rounds, getattr(algorithm, role).steps) == (2, 3)
    assert algorithm.client_update.steps == (3 if role == "client_update" else 50)


def test_a_plugins_option_takes_its_bare_name_from_the_other_runs_of_a_study_too():
    values = {"finetune_epochs": 2, "class_weight": 3, "metric": 4, "batch_norm": 5}
    own = {"__annotations__": dict.fromkeys(values, int), **dict.fromkeys(values, 0)}
    fedreg.register("theirs", type("Theirs", (LocalSGD,), own))
    fedreg.register(Recipe(name="old", client_update="theirs"))

    def options(**settings):
        grid = Settings({key: [value] for key, value in settings.items()})
        runs, _ = expand(Study(["fedavg", "old"], ["jax"], settings=grid), catalog.load())
        return [run.config.options() for run in runs]

    fedavg, old = options(**values)
    assert (fedavg, {name: old[name] for name in values}) == (options()[0], values)
    assert options(**{"fedavg.finetune_epochs": 1})[0]["evaluation"] == "personal"


def test_a_plugins_own_torch_back_end_keeps_its_name_and_its_parts(install_plugin):
    source = (ROOT / "tests/numpy_backend.py").read_text()
    install_plugin("own_torch", source.replace('"numpy"', '"torch"'))
    known = catalog.load()
    for backend, plugins in {
        "torch": ["own_torch"] * 2,
        "torch:torch": ["torch"] * 2,
    }.items():
        found = (
            known.find("model", "linear", backend),
            known.find("client_update", "local-sgd", backend),
        )
        assert [each.plugin.name for each in found] == plugins
    assert known.find("model", "linear", "jax").plugin.name == "jax"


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
    assert (options["model"], options["augment"]) == ("tf:resnet8", "crop+standard:flip")
