import numpy as np
import pytest

import fedreg
from fedreg import InputError
from fedreg.config.core_options import BenchOptions
from fedreg.harness.jobs import JobFactory
from fedreg.harness.study.expand import expand
from fedreg.harness.study.spec import Settings, Study
from fedreg.protocol import Dataset, DataSpec, Recipe, Task
from fedreg.protocol.options import options_of
from fedreg.registry import catalog
from fedreg.results.record import BOOKKEEPING
from tests.toys import examples

RIVAL = """
import fedreg
from fedreg.protocol import Recipe, StreamingAggregator

class Damped(StreamingAggregator):
    server_lr: float = 0.5
    damping: float = 1.0

@fedreg.hookimpl
def fedreg_aggregators():
    return [fedreg.Entry("damped", Damped), fedreg.Entry("jax-only", Damped, backend="jax")]

@fedreg.hookimpl
def fedreg_algorithms():
    parts = {"client_update": "local-sgd", "server_update": "server-sgd", "aggregator": "damped"}
    defaults = {"rival": {"batch_size": 7}, "typo": {"batchsize": 7}, "easier": {"alpha": 100}}
    return [Recipe(name=k, description="", defaults=v, **parts) for k, v in defaults.items()]

@fedreg.hookimpl
def fedreg_backends():
    return [fedreg.BackendEntry("absent", "a:B", requires=("no_such",), install="pip install it")]
"""


@pytest.fixture(autouse=True)
def _rival(install_plugin):
    install_plugin("rival", RIVAL)


def runs(grid, algorithms=("fedavg", "rival"), backends=("jax",), task=None, seeds=1):
    study = Study(algorithms, backends, task and [task], Settings(grid), seeds=seeds)
    return expand(study, catalog.load())[0]


def values(option, *arguments, **keywords):
    return [run.config.options().get(option) for run in runs(*arguments, **keywords)]


def test_an_algorithms_defaults_outrank_its_own_aggregators_and_those_of_one_it_mirrors():
    fixed = {"sampling": "fixed", "server_lr": 0.5}
    parts = {"server_update": "server-adam", "mirrors": "fedadam"}
    fedreg.register(Recipe(name="own", description="", aggregator="dp", defaults=fixed, **parts))
    fedreg.register(Recipe(name="other", description="", defaults=fixed, **parts))
    assert values("sampling", {"aggregator": ["dp"]}, ["own", "other"]) == ["fixed", "poisson"]
    assert values("server_lr", {}, ["own", "fedadam"]) == [0.5, 0.03]


def test_a_setting_is_stored_alike_from_text_and_from_python():
    texts = {"epochs": ["2"], "client_lr": ["0.30"], "shuffle": ["false"], "hidden": ["8x8"]}
    expected = {"epochs": 2, "client_lr": 0.3, "shuffle": False, "hidden": "8x8"}
    assert runs(texts, ["fedavg"])[0].given == expected


@pytest.mark.parametrize(
    "tune",
    [
        {"mode": ["federated", "central"]},
        {"client_dropout": [0, 0.5]},
        {"noise_multiplier": [1, 2]},
    ],
)
def test_an_easier_problem_cannot_win_by_tuning(tune):
    study = Study(["fedavg"], ["jax"], None, Settings({"aggregator": ["dp"]}, tune))
    with pytest.raises(InputError, match=f"{next(iter(tune))} can't be tuned"):
        expand(study, catalog.load())


def test_a_task_that_reads_by_a_partitions_option_is_read_for_each_value(tmp_path):
    @fedreg.register("growing")
    class Growing(Task):
        holdout = "none"

        def read(self):
            rows = np.arange(100 * self.clients)
            return Dataset(DataSpec((1,), 2), examples(rows, rows % 2))

    preparer = JobFactory(catalog.load(), "cpu", tmp_path)
    jobs = map(preparer.job, runs({"clients": [2, 5]}, ["fedavg"], task="growing"))
    assert [job.record["data"]["train_examples"] for job in jobs] == [200, 500]


def test_a_question_about_the_clients_is_asked_after_another_partition_has_read_them(tmp_path):
    (tmp_path / "d").mkdir()
    for label in ("cat", "dog"):
        rows = "".join(f"{n / 7},{label}\n" for n in range(40))
        (tmp_path / f"d/{label}.csv").write_text(f"weight,label\n{rows}")
    dealt, by_file = runs({"data": ["d"], "partition": ["iid", "auto"]}, ["fedavg"])
    factory = JobFactory(catalog.load(), "cpu", tmp_path)
    assert factory.job(dealt).assignment
    with pytest.raises(InputError, match="has a file for each class"):
        factory.job(by_file)


def test_the_user_overrides_the_recipe_which_overrides_the_task():
    assert values("batch_size", {}, task="fashion-mnist") == [32, 7]
    assert values("batch_size", {"batch_size": ["5"]}, task="fashion-mnist") == [5, 5]


def test_a_key_for_one_algorithm_wins_in_any_order():
    grid = {"rival.epochs": [3], "epochs": [2]}
    assert values("epochs", grid) == values("epochs", dict(reversed(grid.items()))) == [2, 3]


def test_a_grid_multiplies_only_the_runs_that_have_the_option():
    found = runs({"damping": [1, 2], "epochs": [1, 2]}, seeds=2)
    assert [run.config.algorithm for run in found] == ["fedavg"] * 4 + ["rival"] * 8
    assert [(run.given, run.seed) for run in found[:2]] == [({"epochs": 1}, 0), ({"epochs": 1}, 1)]
    assert found[-1].given == {"damping": 2, "epochs": 2}


def test_a_models_option_goes_to_the_models_that_have_it():
    grid = {"model": ["linear", "mlp"], "hidden": ["8", "8x8"]}
    assert values("hidden", grid, ["fedavg"]) == [None, "8", "8x8"]


@pytest.mark.parametrize(
    "key", ["aggregator.server_lr", "damped.server_lr", "rival.damped.server_lr"]
)
def test_a_name_that_two_parts_claim_needs_its_part(key):
    with pytest.raises(InputError, match=r"aggregator\.server_lr or server_update\.server_lr"):
        runs({"server_lr": [2]})
    options = runs({key: [2]}, ["rival"])[0].config.options()
    assert (options["aggregator.server_lr"], options["server_update.server_lr"]) == (2, 1)


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"clientlr": [1]}, "Did you mean 'client_lr'"),
        ({"fedavgg.epochs": [1]}, "Did you mean 'fedavg'"),
        ({"fedavg.damping": [1]}, "fedavg has no option 'damping'"),
        ({"model": ["linear"], "hidden": [8]}, "fits no run.*'mlp'"),
        ({"epochs": []}, "empty list"),
        ({"weighting": [len]}, "weighting is a Python object"),
    ],
)
def test_an_option_that_cannot_be_used_is_an_error(grid, message):
    with pytest.raises(InputError, match=message):
        runs(grid)


def test_a_part_that_a_back_end_lacks_skips_only_that_run():
    jax, tf = runs({"aggregator": ["jax-only"]}, ["fedavg"], ["jax", "tf"])
    assert jax.skipped is None
    assert "not for tf" in tf.skipped
    with pytest.raises(InputError, match="Nothing can run"):
        runs({"aggregator": ["jax-only"]}, ["fedavg"], ["tf"])


def test_a_missing_back_end_is_left_out_by_default_and_an_error_if_named(monkeypatch):
    with pytest.raises(InputError, match="pip install it"):
        runs({}, backends=["jax", "absent"])
    monkeypatch.setattr("fedreg.registry.catalog.DEFAULT_BACKENDS", ("jax", "absent"))
    found, notes = expand(Study(), catalog.load())
    assert {run.backend for run in found} == {"jax"}
    assert notes == []


def test_a_setting_that_was_overridden_is_not_among_a_runs_own():
    found = runs({"epochs": [1, 2], "rival.epochs": [3]})
    assert [run.given for run in found] == [{"epochs": 1}, {"epochs": 2}, {"rival.epochs": 3}]


@pytest.mark.parametrize(("name", "message"), [("typo", "'batch_size'"), ("easier", "of the task")])
def test_a_default_may_not_be_misspelt_or_change_the_task(name, message):
    with pytest.raises(InputError, match=f"the algorithm {name}.*{message}"):
        runs({}, [name])


def test_alpha_goes_to_the_dirichlet_runs_only():
    found = runs({"partition": ["iid", "dirichlet"], "alpha": [1, 2]}, ["fedavg"])
    assert [run.given.get("alpha") for run in found] == [None, 1, 2]


def test_an_option_that_follows_takes_the_client_updates_value_unless_it_is_set():
    assert values("server_update.batch_size", {"batch_size": [8]}, ["gan"]) == [8]
    apart = runs({"batch_size": [8], "gan-server.batch_size": [9]}, ["gan"])[0].config.options()
    assert (apart["batch_size"], apart["server_update.batch_size"]) == (8, 9)


def test_a_table_with_dp_samples_by_poisson_unless_the_user_says_otherwise():
    assert values("sampling", {"aggregator": ["mean", "dp"]}, ["gan"]) == ["poisson"] * 2
    assert values("sampling", {"aggregator": ["dp"], "sampling": ["fixed"]}, ["gan"]) == ["fixed"]


def test_the_options_that_the_results_call_bookkeeping_are_the_harnesss_but_for_rounds():
    assert {*BOOKKEEPING, "rounds"} == options_of(BenchOptions).keys()
