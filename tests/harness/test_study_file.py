from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedreg
from fedreg import InputError
from fedreg.harness.study import tuning
from fedreg.harness.study.expand import expand
from fedreg.harness.study.spec import Settings, Study
from fedreg.harness.study.toml import read_study
from fedreg.registry import catalog

STUDY = """
algorithms = ["flars"]
backends = "jax"
rounds = 7

[set]
epochs = 2
fedavg.batch_size = 5

[[entry]]
label = "Plain"
algorithm = "fedavg"

[[entry]]
label = "Robust"
algorithm = "fedavg"
aggregator = "median"
set = { epochs = [3, 4], batch_size = 6 }
"""


def study(text, path="s.toml"):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text)
    return read_study(Path(path))


def summary(asked):
    return [
        (run.label, *(run.config.options()[key] for key in ("aggregator", "epochs", "batch_size")))
        for run in expand(asked, catalog.load())[0]
    ]


def test_an_entry_overrides_the_file():
    assert summary(study(STUDY)) == [
        (None, "mean", 2, 20),
        ("Plain", "mean", 2, 5),
        ("Robust", "median", 3, 6),
        ("Robust", "median", 4, 6),
    ]


def test_flags_override_both_and_pick_entries():
    flags = Settings({"epochs": ["9"], "batch_size": ["8"]})
    found = summary(study(STUDY).overridden(flags, (), algorithms=["Robust", "Plain"]))
    assert found == [("Plain", "mean", 9, 8), ("Robust", "median", 9, 8)]


def test_the_later_layer_prevails_over_the_option_that_it_reaches_and_no_other():
    text = 'algorithms = ["reconstruction", "fedprox"]\n[set]\nmu = 1\n'
    text += "evaluation.recon_steps = 5\nreconstruction.client_lr = 0.5"
    flags = Settings({"recon_steps": [20], "client_update.client_lr": [0.01]})
    asked = study(text).overridden(flags, (), algorithms=["reconstruction"])
    options = expand(asked, catalog.load())[0][0].config.options()
    assert [options[k] for k in ("recon_steps", "evaluation.recon_steps", "client_lr")] == [
        20,
        5,
        0.01,
    ]


def test_paths_are_relative_to_the_file():
    text = 'data = "d.csv"\nplugins = ["p.py"]\nout = "/o"\nset = { model = "m.py:f" }'
    found = study(text, "sub/s.toml")
    assert found.settings.grid == {"data": ["sub/d.csv"], "model": ["sub/m.py:f"]}
    assert (found.plugins, found.out) == (["sub/p.py"], Path("/o"))


def test_from_python_a_study_and_its_results_may_lie_in_the_home_folder(numpy_backend, monkeypatch):
    study('algorithms = "fedavg"\nrounds = 1\nset.model = "linear"', "home/s.toml")
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    fedreg.bench(backends=numpy_backend, study="~/s.toml", out="~/out")
    assert Path("home/out/results.json").is_file()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "s.toml is empty"),
        ("# seeds = 3\n", "s.toml is empty"),
        ("seeds = ", "s.toml.*TOML.*at "),
        ('algorithm = "fedavg"', "Did you mean 'algorithms'"),
        ("client_lr = 1", r"goes in \[set\]"),
        ("[set]\nseeds = 3", "Move it above"),
        ('seeds = "3"', "expected a count"),
        ("rounds = 1\n[set]\nrounds = 2", "set twice"),
        ('[entry]\nalgorithm = "fedavg"', "double brackets"),
        ('[[entry]]\nlabel = "a"', "entry 1: It needs an algorithm"),
        ('[[entry]]\nlabel = "a"\nalgorithm = "fedavg"\n' * 2, "Two entries"),
        ('[[entry]]\nalgorithm = "fedavg"\nset.eeta = 1', "entry 'fedavg': eeta fits no run"),
        ('algorithms = "fedavg"\ntune.attack = ["none", "nan"]', "attack can't be tuned"),
        ('algorithms = "reconstruction"\ntune.eval_batch_size = [2, 9]', "can't be tuned"),
        ("seeds = 1000000", "over 100,000 runs"),
    ],
)
def test_a_bad_study_names_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        summary(study(text))


VALUES = ["1", '"jax"', '""', "[]", "[1, [2]]", "{ a = 1 }", "[{ algorithm = 1 }]"]
VALUES += ["2020-01-01", "nan"]
KEYS = {
    "algorithms": ([], "algorithms takes text|Unknown algorithm 'jax'|at least one algorithm"),
    "backends": (['"jax"'], "backends takes text|at least one back end"),
    "task": ([], "task takes text|Unknown task 'jax'|at least one task"),
    "device": ([], "device takes text|Unknown device 'jax'"),
    "seeds": (["1"], "seeds=.* expected a count"),
    "jobs": (["1"], "jobs=.* expected a count"),
    "out": (['"jax"'], "out takes text"),
    "plugins": (["[]"], "plugins takes text|jax: no such file"),
    "rounds": (["1"], "rounds=.* expected a whole number|rounds is an empty list"),
    "data": (['"jax"', *VALUES[5:7]], "data=.* or a path|data is an empty list"),
    "set": ([], "set must be a table|Unknown option 'a'"),
    "tune": ([], "tune must be a table|Unknown option 'a'|a is both set and tuned"),
    "entry": (["[]"], "in double brackets|entry 1: algorithm takes text"),
}
"""For each key, which of the values it takes, and what it says to the others."""


def assert_runs_or_names_a_bad_key(pairs):
    def runs():
        asked = study("\n".join(f"{key} = {value}" for key, value in pairs.items()))
        return expand(asked, catalog.load(asked.plugins))[0]

    if causes := [KEYS[key][1] for key, value in pairs.items() if value not in KEYS[key][0]]:
        with pytest.raises(InputError, match="|".join(causes)) as caught:
            runs()
        assert "\n" not in str(caught.value)
    else:
        assert runs()


@pytest.mark.parametrize("key", KEYS)
def test_a_value_of_the_wrong_kind_is_refused_by_its_key(key):
    for value in VALUES:
        assert_runs_or_names_a_bad_key({key: value})


@given(st.dictionaries(st.sampled_from([*KEYS]), st.sampled_from(VALUES), min_size=1, max_size=3))
def test_among_several_keys_a_bad_one_is_named(pairs):
    assert_runs_or_names_a_bad_key(pairs)


@pytest.mark.parametrize(
    "file", sorted((Path(__file__).parents[2] / "bench").glob("*.toml")), ids=lambda p: p.name
)
def test_the_shipped_studies_are_valid_and_tune_all_alike(file):
    study = read_study(file)
    runs, _ = expand(study, catalog.load(study.plugins))
    assert not any(run.skipped for run in runs)
    assert len({len(run.candidates) for run in runs}) == 1


def contest(better, *scores):
    """Return the rate that wins, where rate n has the scores `scores[n - 1]` on two seeds."""
    rates = Settings({"aggregator": ["mean"]}, {"client_lr": [1, 2, 3]})
    runs, _ = expand(Study(["fedavg"], ["jax", "tf"], None, rates, seeds=2), catalog.load())
    trials = tuning.trials_of(runs, {})
    skipped = {trials[0].tuning_group: [(each, {"status": "skipped"}) for each in trials]}
    assert [trial.backend for trial in tuning.trials_of(runs, skipped)] == ["tf"] * 6
    assert [(t.backend, t.config.options()["score_on"]) for t in trials] == [
        ("jax", "validation")
    ] * 6
    records = [
        {"score": scores[t.given["client_lr"] - 1][t.seed], "better": better, "status": "ok"}
        for t in trials
    ]
    winner, told = tuning.choose(runs[-1], list(zip(trials, records, strict=True)))
    assert (winner.backend, winner.config.options()["score_on"]) == ("tf", "test")
    return told["chosen"] and winner.config.options()["client_lr"]


def test_the_best_mean_wins_and_a_diverged_seed_counts_against_its_setting():
    assert contest("higher", (1, 5), (4, 4), (3, 3)) == 2
    assert contest("lower", (1, 5), (4, 4), (3, 3)) == 1
    assert contest("higher", (9, None), (1, 1), (2, 2)) == 3
    assert contest("higher", (None, 1), (2, None), (None, None)) == 2
    assert contest("higher", *[(None, None)] * 3) is None


def test_an_entry_may_have_its_own_tasks_and_share_its_label_with_anothers():
    entries = (
        f'{{ label = "a", algorithm = "fedavg", task = "{task}", rounds = {rounds} }}'
        for task, rounds in (("digits", 3), ("mnist", 4))
    )
    asked = study(f'backends = ["jax"]\nentry = [{", ".join(entries)}]')

    def runs(asked):
        return [(run.task, run.config.bench.rounds) for run in expand(asked, catalog.load())[0]]

    assert runs(asked) == [("digits", 3), ("mnist", 4)]
    assert runs(asked.overridden(Settings(), [], tasks=["mnist"])) == [("mnist", 4)]
    with pytest.raises(InputError, match="for another task"):
        asked.overridden(Settings(), [], tasks=["cifar10"])
