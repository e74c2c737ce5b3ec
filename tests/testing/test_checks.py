import re
import types
from pathlib import Path

import pytest

import fedreg
import fedreg.testing
from fedreg.protocol.roles import recipe_roles
from fedreg.registry import catalog
from fedreg.registry.registration import kinds
from fedreg.testing import checks, targets
from fedreg.testing.case import Case
from fedreg.testing.runner import examine
from fedreg_standard.models.networks import ResNet18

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
    "own-options": "Read such an option only in phases",
    "holds": "changes entries that it doesn't hold",
    "privacy": "is never added",
    "privacy.weight": "Send ctx.client.size as the weight",
    "effect.shift": "changes no client's rows",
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


@pytest.mark.slow
@pytest.mark.parametrize("name", ADVICE)
def test_a_broken_part_fails_its_own_check_alone_and_is_told_what_to_change(name, monkeypatch):
    if name == "learning":
        monkeypatch.setattr(checks, "MOST_ROUNDS", checks.LEAST_ROUNDS)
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


def is_checked_here(target):
    """A back end's own check is that of fedavg, and TFF's algorithms need its environment."""
    return target.of.kind != "backend" and target.of.plugin.name != "tff"


CHECKED = [target for target in targets.find("fedreg", ())[1] if is_checked_here(target)]
SMALL = {
    "resnet8": {"input_shape": "6x6"},
    "resnet18": {"input_shape": "6x6"},
    "lstm": {"hidden": 8},
    "transformer": {"width": 8},
    "gan-conv": {"filters": 4},
    "pfedme": {"inner_steps": 2},
    "dp-sgd": {"input_shape": "4x4"},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", dict.fromkeys(target.of.entry.name for target in CHECKED))
def test_every_built_in_part_passes_on_torch(name, monkeypatch):
    """resnet18 has an eighth of its filters here, since with all of them it takes too long."""
    monkeypatch.setattr(ResNet18, "widths", tuple(each // 8 for each in ResNet18.widths))
    for report in examine(name, ["torch"], SMALL.get(name, {})):
        assert report.failures() == []
        assert "determinism" in report.problems["torch"]


def test_no_built_in_part_is_left_out():
    """The tasks are apart, since most of them would be downloaded."""
    known = catalog.load()
    checked = {(target.of.kind, target.of.entry.name) for target in CHECKED}
    for recipe in (target.recipe for target in CHECKED if target.of.kind == "algorithm"):
        checked |= {(role.kind, getattr(recipe, role.name)) for role in recipe_roles()}
    parts = {
        (kind, name) for kind in {*kinds()} - {"task", "backend"} for name in known.names(kind)
    }
    assert {name for _, name in parts - checked} == {
        f"tff-{name}{end}" for name in ("fedavg", "reconstruction") for end in ("", "-client")
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fedavg", "gan", "krum"])
def test_a_built_in_part_passes_on_jax_and_tf_and_agrees_with_torch(name):
    (report,) = examine(name, ["torch", "jax", "tf"], {})
    assert report.failures() == []
    assert [each for each, run in report.problems.items() if "agreement" in run] == [
        "torch",
        "jax",
        "tf",
    ]


@pytest.mark.parametrize("name", ["digits", "digits-gan", "synthetic-ratings", "gaussian-mixture"])
def test_a_built_in_task_that_needs_no_download_passes_on_its_data(name):
    (report,) = examine(name, ["torch"], {})
    assert report.problems == {"torch": {"shapes": None, "determinism": None}}


@pytest.mark.slow
def test_dropout_is_no_disagreement():
    (model,) = examine("mlp", ["torch", "tf"], {"dropout": 0.5, "hidden": 8})
    assert model.failures() == []
    assert model.problems["tf"]["agreement"] is None


def test_the_command_and_the_function_report_a_failure(cli, monkeypatch):
    done = cli("check", "inputs", "--plugin", BROKEN, "-b", "torch")
    assert done.returncode == 1
    assert re.search(r"inputs +FAILED", done.stdout)
    assert done.stdout.endswith("8 passed, 1 failed.\n")
    monkeypatch.setattr(checks, "MOST_ROUNDS", checks.LEAST_ROUNDS)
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


def test_the_function_takes_one_plugin_without_a_list():
    with pytest.raises(AssertionError, match="inputs failed on torch"):
        fedreg.testing.check("inputs", "torch", plugins=str(BROKEN))


def test_checking_nothing_is_no_pass():
    Path("two.py").write_text(
        "import fedreg\nfor name in 'ab':\n"
        "    fedreg.register(name, fedreg.protocol.StreamingAggregator, backend='jax')"
    )
    with pytest.raises(fedreg.InputError, match=r"Nothing can be checked.*written for jax"):
        fedreg.testing.check("two.py", "tf")


@pytest.mark.slow
def test_the_example_plugin_passes_where_parts_are_compiled(cli):
    example = Path(__file__).parents[2] / "plugins/example/fedreg_fedexp.py"
    done = cli("check", example, "-b", "jax")
    assert done.returncode == 0, done.stdout + done.stderr
