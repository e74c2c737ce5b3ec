"""The rows of a table are treated alike."""

import pytest

import fedreg
from fedreg.harness.study import fairness
from fedreg.harness.study.expand import expand
from fedreg.harness.study.spec import Settings, Study, StudyEntry
from fedreg.protocol import Recipe
from fedreg.registry import catalog
from fedreg_standard import LocalSGD
from fedreg_standard.algorithms.scaffold import ScaffoldClient

RATES = [0.02, 0.05, 0.1, 0.2, 0.3, 0.5]


class Same(LocalSGD):
    pass


class Halved(LocalSGD):
    def rate(self, ctx):
        return super().rate(ctx) / 2


class HalvedScaffold(ScaffoldClient):
    rate = Halved.rate


class WithOwnRate(Halved):
    client_lr = 0.07


def runs(algorithms, task=None, entries=(), **grid):
    settings = Settings({k: v if isinstance(v, list) else [v] for k, v in grid.items()})
    found = expand(Study(algorithms, ["jax"], task and [task], settings, entries), catalog.load())[
        0
    ]
    return fairness.with_equal_updates(found, lambda run: 30)


def registered(client=None, **recipe):
    if client:
        fedreg.register("own-client", client)
    fedreg.register(
        Recipe(name="own", **({"client_update": "own-client"} if client else {}) | recipe)
    )


def tried(run):
    return [each.config.options()["client_lr"] for each in run.candidates]


@pytest.mark.parametrize("name", ["scaffold", "fedadam", "fedper", "lg-fedavg", "ditto", "fedbuff"])
def test_the_same_parts_under_another_name_get_the_same_options(name):
    recipe = catalog.load().recipe(name)
    registered(
        **{
            k: getattr(recipe, k)
            for k in ("client_update", "server_update", "evaluation", "defaults")
        }
    )
    theirs, own = runs([name, "own"])
    assert (own.config.options(), own.candidates) == (theirs.config.options(), [])


def test_a_subclass_starts_from_its_bases_rates_and_is_tuned_beside_tuned_rows():
    registered(HalvedScaffold, server_update="scaffold-server")
    (alone,) = runs(["own"])
    assert (alone.config.options()["client_lr"], tried(alone)) == (0.1, [])
    assert [tried(run) for run in runs(["fedavg", "own"])] == [[], RATES]
    assert [tried(run) for run in runs(["fedavg", "own"], client_lr=0.2)] == [[], []]


@pytest.mark.parametrize(
    ("client", "defaults", "rate"),
    [(Same, {}, 0.3), (WithOwnRate, {}, 0.07), (Halved, {"client_lr": 0.04}, 0.04)],
)
def test_a_row_whose_rate_is_settled_is_not_tuned(client, defaults, rate):
    registered(client, defaults=defaults)
    _, own = runs(["fedavg", "own"])
    assert (own.config.options()["client_lr"], tried(own)) == (rate, [])


def test_a_row_gets_the_search_that_the_user_gave_another():
    entry = StudyEntry("fedprox", settings=Settings(tune={"client_lr": [1, 2], "mu": [0, 1]}))
    assert tried(runs(["fedavg"], "cifar10", [entry])[0]) == [1, 2]
    assert [tried(run) for run in runs(["fedavg", "scaffold"], "cifar10")] == [[], []]


@pytest.mark.parametrize(
    ("algorithms", "grid", "expected"),
    [
        (["fedavg", "fedasync", "fedbuff"], {}, [(200, 10), (2000, 100), (200, 10)]),
        (["fedavg", "fedasync"], {"rounds": 7}, [(7, 10), (7, 10)]),
        (["fedavg"], {"clients_per_round": [5, 10, "all"]}, [(400, 20), (200, 10), (67, 3)]),
        (["fedavg", "fedbuff"], {"clients_per_round": 20}, [(200, 10), (400, 20)]),
    ],
)
def test_rows_get_equally_many_updates_unless_the_rounds_are_given(algorithms, grid, expected):
    found = [run.config.bench for run in runs(algorithms, **grid)]
    assert [(each.rounds, each.eval_every) for each in found] == expected


def test_the_rows_beside_a_private_one_get_its_sampler_and_its_data():
    def conditions(**grid):
        found = [
            run.config.options() for run in runs(["fedavg", "fedbuff"], **grid) if not run.skipped
        ]
        return [(each["sampling"], each["unpooled"]) for each in found]

    assert conditions(aggregator=["mean", "dp"]) == [("poisson", True)] * 2 + [("fixed", True)]
    assert conditions(aggregator="mean") == [("fixed", None)] * 2
    assert conditions(aggregator="dp", sampling=["fixed", "poisson"])[:2] == [
        ("fixed", True),
        ("poisson", True),
    ]


def test_a_global_model_beside_a_personal_one_is_scored_within_honest_clients(numpy_backend):
    options = {"model": "linear", "rounds": 1, "clients": 4, "metric": "auroc", "client_lr": 0.1}
    options |= {"attack": "label-flip", "attackers": 0.25}
    plain, _ = fedreg.bench(["fedavg", "local-only"], numpy_backend, **options).runs
    (personal,) = fedreg.bench("fedavg", numpy_backend, evaluation="personal", **options).runs
    assert plain["score"] == pytest.approx(personal["score"])
    assert personal["metrics"]["global_auroc"] == pytest.approx(personal["score"])
