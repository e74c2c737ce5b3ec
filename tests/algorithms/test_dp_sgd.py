"""DP-SGD's sampling, noise and accounts, which its reference file doesn't exercise."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import fedreg
from fedreg import tree
from fedreg.protocol import Augmentation, Model, Phase, Sampler, StreamingAggregator
from fedreg_standard.algorithms.dp_sgd import DpSgdClient
from tests.references import reference
from tests.toys import Quadratic, examples, faulty, random_task, run, saved_runs, task_of


@pytest.fixture
def build(quickest):
    def made(sizes, task=None, **options):
        rows = examples(np.full(sum(sizes), 5.0), clients=np.repeat(np.arange(len(sizes)), sizes))
        options = {"model": Quadratic(), "clients_per_round": "all", "noise_seed": 0} | options
        return fedreg.get("dp-sgd", quickest, **options).build(task or task_of(rows))

    return made


def epsilons(process, state):
    return [each["epsilon"] for each in process.evaluate_clients(state).values()]


@pytest.mark.parametrize("accountant", ["rdp", "pld"])
def test_each_clients_epsilon_is_the_references(build, accountant):
    table = reference("dp-sgd")["epsilon_table"]
    process = build(
        [each["rows"] for each in table["clients"]], accountant=accountant, **table["options"]
    )
    state = replace(process.initialize(), visits=np.full(4, table["rounds"]))
    expected = [each[accountant] for each in table["clients"]]
    assert epsilons(process, state) == pytest.approx(expected, abs=1e-4)
    assert process.evaluate(state)["epsilon"] == pytest.approx(expected[0], abs=1e-4)


def test_only_the_rounds_in_which_a_client_trained_count(build):
    process = build([20, 20, 20], batch_size=32, noise_multiplier=2)
    state = process.initialize()
    for round in range(10):
        state, _ = process.next(state, [0, 1] if round == 3 else [0])
    often, once, never = epsilons(process, state)
    assert (often, never) == (pytest.approx(8.0794, abs=1e-4), 0)
    assert once == pytest.approx(2.1657, abs=1e-3)  # The Gaussian mechanism, at a deviation of 2.


def test_each_client_meets_its_own_target_in_the_rounds_that_it_is_drawn(build):
    own = {"client_settings": "target_epsilon:1+4+none", "target_rounds": 6, "batch_size": 5}
    process = build([10, 20, 10], clients_per_round=2, **own)
    state, _ = run(process, 6)
    assert 0 < state.visits.min() < 6
    clients = list(process.evaluate_clients(state).values())
    for client, target in zip(clients, (1, 4), strict=False):
        assert 0.995 * target < client["epsilon"] <= target
    assert clients[2]["noise_multiplier"] == 1
    with pytest.raises(fedreg.InputError, match="Round 7 would exceed target_epsilon"):
        process.next(state)


def test_each_row_is_drawn_by_itself_with_one_chance(build):
    planner = build([50], batch_size=10, epochs=800)._simulation.training.planner
    (steps,) = planner.work(1, np.array([0])).phases
    drawn = np.zeros((4000, 50), bool)
    for step, (rows, size) in enumerate(zip(steps.rows, steps.sizes, strict=True)):
        drawn[step, rows[:size]] = True
    assert (drawn.sum(axis=1) == steps.sizes).all()
    assert stats.chisquare(drawn.sum(axis=0)).pvalue > 0.001
    # The sizes are binomial. The rare ones at each end count together.
    expected = 4000 * np.diff([0, *stats.binom.cdf(np.arange(4, 16), 50, 0.2), 1])
    assert stats.chisquare(np.bincount(steps.sizes.clip(4, 16) - 4), expected).pvalue > 0.001
    for pairs in (np.corrcoef(drawn.T), np.corrcoef(drawn[1:].T, drawn[:-1].T)[:50, 50:]):
        assert np.abs(pairs[~np.eye(50, dtype=bool)]).max() < 4.5 / 4000**0.5


def test_a_sum_is_divided_by_the_expected_batch_and_a_client_weighs_its_rows(build):
    """Every gradient is about -5, and so is clipped to -1."""
    process = build([8, 24], batch_size=4, noise_multiplier=0, client_lr=0.01)
    (steps,) = process._simulation.training.planner.work(1, np.arange(2)).phases
    drawn = np.add.reduceat(steps.sizes, steps.offsets[:2])
    assert drawn.tolist() != [8, 24]
    moved = run(process)[0].weights["w"]
    assert float(moved) == pytest.approx(0.01 * (drawn / 4) @ [0.25, 0.75], rel=1e-5)


class Flat(Model):
    """Its gradient is 0, so that only the noise moves it."""

    def init(self, data, rng):
        return {"one": np.zeros(5000), "other": np.zeros(5000)}

    def apply(self, ctx, weights, batch, training):
        return 0 * batch["x"] * (weights["one"] + weights["other"])[:2], {}


def test_every_step_gets_fresh_normal_noise_even_if_its_batch_is_empty(build):
    process = build([9, 9], model=Flat(), batch_size=1, clip=0.5, noise_multiplier=3, client_lr=2)
    assert 0 in process._simulation.training.planner.work(1, np.arange(1)).phases[0].sizes
    start = process.initialize()
    rounds = [(start, 0), (start, 1), (replace(start, round=1), 0)]
    moved = np.concatenate([tree.leaves(process.next(s, [c])[0].weights) for s, c in rounds])
    # Nine steps, each of a deviation of 2 * 3 * 0.5 / 1.
    assert stats.kstest(moved.ravel() / 9, "norm").pvalue > 0.001
    assert np.abs(np.corrcoef(moved) - np.eye(6)).max() < 4 / 5000**0.5


def test_a_plan_holds_no_noise_and_a_secret_seed_decides_the_draws(build):
    def work(noise_seed):
        process = build([2000], model=Flat(), noise_seed=noise_seed)
        return process._simulation.training.planner.work(1, np.arange(1))

    (one,), (other,) = work(1).phases, work(2).phases
    assert sum(each.size for each in tree.leaves(one)) < 10_000  # One step's noise has as many.
    assert (one.sizes != other.sizes).any()
    assert (one.seeds[:, 2:] != other.seeds[:, 2:]).all()


def test_dropout_and_augmentation_follow_the_secret_too(build):
    def steps(noise_seed):
        task = random_task([9], shape=(5, 5))
        process = build((), task, model="linear", augment="crop+flip", noise_seed=noise_seed)
        return process._simulation.training.planner.work(1, np.arange(1)).phases[0]

    one, other = steps(1), steps(2)
    assert (one.seeds[:, :2] != other.seeds[:, :2]).all()
    assert [(each != other.noise[name]).all() for name, each in one.noise.items()] == [True] * 3


def test_a_row_whose_gradient_overflows_counts_as_zero(build):
    """The other three gradients are clipped to -1, and the expected batch is 4."""
    task = task_of(examples(np.array([5.0, 5, 5, 3e38]), clients=np.zeros(4, int)))
    state, metrics = run(build((), task, noise_multiplier=0, client_lr=1))
    assert (float(state.weights["w"]), metrics["dropped"]) == (pytest.approx(0.75, abs=1e-5), 0)


class Watching(Sampler):
    accounted_as = "unamplified"

    def sample(self, state, pool, count):
        return pool.draw(count)

    def observe(self, state, feedback):
        return state


def by_class_counts(self, ctx, state, update, weight):
    return update, ctx.client.class_counts[0]


def with_a_plain_phase(self, ctx):
    return [*DpSgdClient.phases(self, ctx), Phase("more", 2)]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"model": "mlp", "hidden": 2, "batch_norm": True}, "as batch norm does"),
        ({"augment": faulty(Augmentation, apply=lambda *_: {})}, "may mix a batch's rows"),
        ({"aggregator": faulty(StreamingAggregator, transform=by_class_counts)}, "class_counts"),
        ({"client_settings": "noise_multiplier:50+target_epsilon:8"}, "only one of them"),
        ({"class_weight": "balanced"}, "under class_weight"),
        ({"sampling": "power-of-choice", "clients_per_round": 1}, "losses, which have no noise"),
        ({"sampling": Watching()}, "losses, which have no noise"),
        ({"aggregator": "dp"}, "a run has one epsilon"),
        ({"precision": "bfloat16"}, "could exceed clip"),
        ({"buffer": "fedbuff-buffer", "target_epsilon": 1, "target_rounds": 2}, "how often"),
        ({"client_update": faulty(DpSgdClient, gradients=lambda *_: 0)}, "has its own gradients"),
        (
            {
                "client_update": faulty(
                    DpSgdClient, phases=with_a_plain_phase, privacy=DpSgdClient.privacy
                )
            },
            "the phase 'more' reads the rows",
        ),
    ],
)
def test_what_would_void_an_epsilon_is_refused(build, options, reason):
    with pytest.raises(fedreg.InputError, match=reason):
        run(build((), random_task([5, 6]), **{"model": "linear"} | options))


def patients(outlier=50):
    rows = [
        (f"site{n % 2}", outlier if n == 7 else 40 + n % 30, n % 7 / 2, n % 3 % 2)
        for n in range(80)
    ]
    Path("data.csv").write_text(
        "client,age,dose,label\n" + "".join("{},{},{},{}\n".format(*r) for r in rows)
    )
    return "data.csv"


def test_no_row_of_a_table_changes_another(build):
    def features(outlier):
        data = build(
            (), fedreg.task("classification", data=patients(outlier)), model="linear"
        )._simulation.data
        return np.concatenate([data.train.columns["x"], data.test.columns["x"]])

    assert (features(50) != features(5000)).any(axis=1).sum() == 1
    with pytest.raises(fedreg.InputError, match="each client's own means"):
        build((), fedreg.task("classification", data=patients(), scaling="client"), model="linear")


def test_the_report_has_each_epsilon_and_tuning_cant_take_the_noise_away(cli, quickest):
    options = f"-a dp-sgd -b {quickest} --data {patients()} --rounds 2 --set model=linear"
    command = "bench", *options.split()
    printed = cli(*command, "--set", "client_settings=target_epsilon:2+3").stdout
    (record,) = saved_runs()
    with Path("fedreg-results", record["clients_file"]).open() as file:
        spent = [float(row["epsilon"]) for row in csv.DictReader(file)]
    assert spent == pytest.approx([2, 3], rel=0.005)
    assert (record["metrics"]["epsilon"], record["privacy"]["is_secret"]) == (spent[1], True)
    assert "2.00 3.00" in " ".join(printed.partition("Each client's epsilon")[2].split())
    printed = cli(*command, "--set", "client_settings=noise_multiplier:0+1").stdout
    assert " inf " in printed.partition("Each client's epsilon")[2]
    short = "--set client_settings=target_epsilon:2+3 --set target_rounds=1".split()
    assert "would exceed a client's target" in " ".join(cli(*command, *short).stdout.split())
    for search, reason in (
        ("noise_multiplier=0,1", "noise_multiplier can't be tuned"),
        ("client_lr=0.1,0.2", "tuned on the clients' own rows"),
    ):
        assert reason in cli(*command, "--tune", search).stderr
