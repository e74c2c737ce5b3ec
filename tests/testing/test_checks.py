import re
import types
from pathlib import Path

import pytest

import fedreg
import fedreg.testing
from fedreg.protocol.roles import recipe_roles
from fedreg.registry import catalog
from fedreg.testing import checks, targets
from fedreg.testing.case import Case
from fedreg.testing.runner import examine

BROKEN = Path(__file__).with_name("broken.py")
ADVICE = {
    "shapes": "Return the names, shapes and types that came in",
    "shapes.dtype": "expected float32[3], found int32[3]",
    "shapes.task": "y must be whole numbers from 0 to 1",
    "state": "0.0 is a float, 0 is not",
    "state.self": "Keep nothing on self",
    "determinism": "declare noise and read ctx.noise",
    "determinism.task": "Seed what read draws",
    "inputs": "transform of the aggregator 'inputs'",
    "padding": "batch['mask']",
    "zero-weight": "xp.where(examples > 0, weight, 0.0)",
    "zero-weight.nan": "divide by xp.maximum(count, 1.0)",
    "weights": "Divide by the sum of the weights",
    "weights.claim": "Set weighted = False",
    "non-finite": "Let NaN through",
    "degenerate": "When every delta is zero",
    "statistics": "A client keeps forward.statistics",
    "statistics.server": "ctx.select(weights, 'trainable')",
    "padding.metric": "train_accuracy is",
    "tables": "Return False from row_wise",
    "learning": "Check the signs",
    "effect": "Override poison, corrupt or forge",
    "direction": "Set better = 'lower'",
    "idle": "Choose from pool.idle",
    "determinism.sampler": "A sampler draws from pool.rng",
    "upload": "bytes, and not bits",
    "degenerate.compressor": "When every delta is zero",
    "agreement": "It disagrees with jax",
    "agreement.state": "It disagrees with jax",
}


@pytest.mark.exhaustive_if("agreement.state")
@pytest.mark.slow_except("^(shapes|state|effect)")
@pytest.mark.parametrize("name", ADVICE)
def test_a_broken_part_fails_its_own_check_alone_and_is_told_what_to_change(name):
    check = name.partition(".")[0]
    # TensorFlow gives an unpadded batch no fixed length to count.
    special = {"agreement": ["jax", "tf"], "padding": ["jax", "tf"], "padding.metric": ["jax"]}
    backends = special.get(name) or special.get(check, ["torch"])
    (report,) = examine(name, backends, {}, [BROKEN])
    (failure,) = report.failures()
    assert failure.startswith(
        f"{check} failed on {'tf' if check == 'agreement' else ', '.join(backends)}. "
    )
    assert ADVICE[name] in failure


def test_every_check_has_a_broken_part_and_a_line_in_the_manual():
    names = {"shapes", "state", "agreement", *checks.CHECKS}
    manual = (Path(__file__).parents[2] / "docs/how-to/check.md").read_text()
    assert names == {name.partition(".")[0] for name in ADVICE}
    assert names == set(re.findall(r"^\| `([\w-]+)`", manual, re.M))


BUILT_IN = [target.of.entry.name for target in targets.find("fedreg", ())[1]]


# resnet18 is resnet8's code with 140 times the weights, and a back end's own check is fedavg's.
CHECKED = sorted(n for n in set(BUILT_IN) - {"jax", "tf", "torch", "resnet18"} if "tff" not in n)
# The parts that are written in each framework, and some of every other kind.
COMPILED = "fedavg flars reconstruction gan mlp lstm scaffold ditto fedbn fedbuff".split()
COMPILED += "krum median dp alie label-flip crop auroc topk".split()
SMALL = {"resnet8": {"input_shape": "6x6"}, "lstm": {"hidden": 8}, "transformer": {"width": 8}}


@pytest.mark.slow
@pytest.mark.exhaustive_if("^(?!fedavg-).*jax|^(gan|cnn|lenet|resnet|lstm|transformer)")
@pytest.mark.parametrize(
    ("name", "backends"),
    [*((name, "torch") for name in CHECKED), *((name, "jax,tf,torch") for name in COMPILED)],
)
def test_every_built_in_part_passes(name, backends):
    for report in list(examine(name, backends.split(","), SMALL.get(name, {}))):
        assert report.failures() == []
        assert ",".join(report.problems) == backends
        assert "determinism" in report.problems["torch"]
        assert ("agreement" in report.problems["torch"]) == (backends != "torch")


def test_no_built_in_part_is_left_out():
    known = catalog.load()
    recipes = [target.recipe for target in targets.find("fedreg", ())[1]]
    used = {getattr(recipe, role.name) for recipe in recipes for role in recipe_roles()}
    for kind in (
        "client_update",
        "aggregator",
        "server_update",
        "attack",
        "augmentation",
        "sampler",
        "compressor",
        "buffer",
        "mixing",
        "model",
        "algorithm",
    ):
        assert set(known.names(kind)) <= {*used, *BUILT_IN}


@pytest.mark.slow
def test_dropout_is_no_disagreement_and_a_task_is_checked_on_its_data():
    (model,) = examine("mlp", ["torch", "tf"], {"dropout": 0.5, "hidden": 8})
    (task,) = examine("digits", ["tf"], {"hidden": 8})
    assert model.failures() == []
    assert model.problems["tf"]["agreement"] is None
    assert task.problems == {"tf": {"shapes": None, "determinism": None}}


@pytest.mark.slow
def test_the_command_and_the_function_report_a_failure(cli):
    done = cli("check", "inputs", "--plugin", BROKEN, "-b", "torch")
    assert done.returncode == 1
    assert re.search(r"inputs +FAILED", done.stdout)
    assert done.stdout.endswith("8 passed, 1 failed.\n")
    with pytest.raises(
        AssertionError, match="server update server-sgd, in fedavg: learning failed"
    ):
        fedreg.testing.check("server-sgd", "torch", server_lr=0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("medain", "Did you mean 'median'"),
        ("nowhere.py", "no such file"),
        ("median --set trim=0.1", "trim fits no run"),
        ("clip --set clip=1,2", "not a grid"),
        ("median -b mxnet", "Unknown back end"),
        ("median --device tpu", "auto, cpu, gpu"),
    ],
)
def test_bad_input(cli, arguments, cause):
    done = cli("check", *arguments.split())
    assert (done.returncode, cause in done.stderr) == (2, True)


def test_a_missing_gpu_is_no_fault_of_the_part(cli, monkeypatch):
    monkeypatch.setattr("fedreg_jax.backend.find_gpus", lambda: ([], None))
    done = cli("check", "median", "-b", "jax", "--device", "gpu")
    assert (done.returncode, done.stdout) == (2, "")
    assert "JAX finds no GPU" in done.stderr


@pytest.mark.slow
def test_on_a_gpu_two_runs_may_differ_by_rounding_but_no_more():
    def problem(device, client_lr):
        known, (target,) = targets.find("linear", [])
        case = Case(known, target, "torch", {"client_lr": 0.1}, "cpu")
        again = case.changing(client_lr=client_lr)
        again.backend = types.SimpleNamespace(device=device, put=again.backend.put)
        case.changing = lambda: again
        return checks.determinism(case)

    assert problem("gpu", 0.1000001) is None
    assert "Two runs of one seed differ" in problem("cpu", 0.1000001)
    assert "Two runs of one seed differ" in problem("gpu", 0.11)


def test_checking_nothing_is_no_pass():
    Path("two.py").write_text(
        "import fedreg\nfor name in 'ab':\n"
        "    fedreg.register(name, fedreg.protocol.StreamingAggregator, backend='jax')"
    )
    with pytest.raises(fedreg.InputError, match=r"Nothing can be checked.*written for jax"):
        fedreg.testing.check("two.py", "tf")
