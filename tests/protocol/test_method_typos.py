import pytest

from fedreg.protocol import Attack, CohortAggregator, StreamingAggregator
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
