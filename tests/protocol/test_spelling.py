import pytest

from fedreg.protocol import Attack, CohortAggregator, StreamingAggregator
from fedreg_standard import LocalSGD


@pytest.mark.parametrize(
    ("base", "method", "advice"),
    [
        (StreamingAggregator, "tranform", "Did you mean transform"),
        (LocalSGD, "gradient", "Did you mean gradients"),
        (StreamingAggregator, "combine", "its base must be CohortAggregator"),
        (CohortAggregator, "finish", "its base must be StreamingAggregator"),
        (Attack, "forge", "its base must be CohortAttack"),
    ],
)
def test_a_method_that_nothing_would_call_is_refused(base, method, advice):
    with pytest.raises(TypeError, match=advice):
        type("Mine", (base,), {method: lambda self: None})


def test_a_helper_that_is_called_may_have_any_name():
    class Mine(StreamingAggregator):
        def combine(self, value):
            return 2 * value

        def transform(self, ctx, state, update, weight):
            return {name: self.combine(value) for name, value in update.items()}, weight

    assert Mine().transform(None, (), {"w": 1}, 1) == ({"w": 2}, 1)
