from pathlib import Path

import pytest

from fedreg.protocol import Attack, CohortAggregator, StreamingAggregator
from fedreg.protocol.method_typos import misspellings
from fedreg_standard import LocalSGD
from tests.toys import Quadratic, holding, toy


@pytest.mark.parametrize(
    ("base", "method", "advice"),
    [
        (StreamingAggregator, "combine", "its base must be CohortAggregator"),
        (CohortAggregator, "finish", "its base must be StreamingAggregator"),
        (Attack, "forge", "its base must be CohortAttack"),
    ],
)
def test_a_method_of_another_base_is_refused(base, method, advice):
    with pytest.raises(TypeError, match=advice):
        type("Mine", (base,), {method: lambda self: None})


@pytest.mark.parametrize(
    ("role", "base", "method", "advice"),
    [
        ("aggregator", StreamingAggregator, "tranform", "Did you mean transform"),
        ("client_update", LocalSGD, "gradient", "Did you mean gradients"),
    ],
)
def test_a_method_that_may_be_misspelt_is_a_warning_and_a_note(backend, role, base, method, advice):
    part = type("Mine", (base,), {method: lambda self: None})()
    with pytest.warns(UserWarning, match=f"never calls Mine.{method}. {advice}"):
        process = toy(backend, holding(a=[1]), model=Quadratic(), **{role: part})
    (note,) = process.notes
    assert note.startswith("Warning: ") and advice in note


def test_a_helper_that_is_called_may_have_any_name():
    class Mine(StreamingAggregator):
        def combine(self, value):
            return 2 * value

        def transform(self, ctx, state, update, weight):
            return {name: self.combine(value) for name, value in update.items()}, weight

    assert Mine().transform(None, (), {"w": 1}, 1) == ({"w": 2}, 1)


def test_a_helper_named_table_or_rates_is_no_error_and_no_warning_if_it_is_called():
    class Scaled(LocalSGD):
        def rates(self):
            return [0.5]

        def rate(self, ctx):
            return self.rates()[0]

    class Looking(Quadratic):
        def table(self, weights):
            return weights["w"]

        def apply(self, ctx, weights, batch, training):
            return self.table(weights), {}

    assert [*misspellings(Scaled), *misspellings(Looking)] == []
    (warning,) = misspellings(type("Idle", (Quadratic,), {"table": lambda self: None}))
    assert "never calls Idle.table. Did you mean tables?" in warning


TYPO = """
import fedreg

@fedreg.register("mine")
class Mine(fedreg.protocol.StreamingAggregator):
    def tranform(self, ctx, state, update, weight):
        return update, weight
"""


@pytest.mark.slow_except("check")
@pytest.mark.parametrize(
    "command",
    ["check mine", "bench -a fedavg --aggregator mine --rounds 1"],
    ids=["check", "bench"],
)
def test_the_commands_report_a_misspelt_method(cli, numpy_backend, command):
    Path("idea.py").write_text(TYPO)
    done = cli(*command.split(), *"-b numpy --plugin idea.py --set model=linear".split())
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Warning: fedreg never calls Mine.tranform. Did you mean transform?" in done.stdout
