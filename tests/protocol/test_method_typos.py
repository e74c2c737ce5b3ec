import pytest

import fedreg
from fedreg.protocol import Attack, CohortAggregator, StreamingAggregator
from fedreg.protocol.method_typos import require_right_spelling
from fedreg_standard import LocalSGD
from tests.toys import Quadratic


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
def test_a_method_that_may_be_misspelt_is_refused(role, base, method, advice):
    part = type("Mine", (base,), {method: lambda self: None})()
    with pytest.raises(fedreg.InputError, match=f"never calls Mine.{method}. {advice}"):
        fedreg.get("fedavg", **{role: part})


def test_a_helper_that_is_called_may_have_any_name():
    class Mine(StreamingAggregator):
        def combine(self, value):
            return 2 * value

        def transform(self, ctx, state, update, weight):
            return {name: self.combine(value) for name, value in update.items()}, weight

    assert Mine().transform(None, (), {"w": 1}, 1) == ({"w": 2}, 1)


def test_a_helper_named_table_or_rates_is_no_error_if_it_is_called():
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

    require_right_spelling(Scaled)
    require_right_spelling(Looking)
    with pytest.raises(fedreg.InputError, match=r"never calls Idle\.table\. Did you mean tables"):
        require_right_spelling(type("Idle", (Quadratic,), {"table": lambda self: None}))
