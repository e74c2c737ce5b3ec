"""A class's claim about its methods lapses in a subclass that replaces one of them."""

from typing import ClassVar

import pytest

import fedreg
from fedreg.errors import NotOnBackend
from fedreg.protocol import Model
from fedreg.protocol.options import Part
from fedreg_standard import evaluation, samplers
from tests.toys import Quadratic, holding, run


@pytest.mark.parametrize(
    ("base", "claim", "value", "methods"),
    [
        (Model, "applies_class_weight", True, "measure forward gradients"),
        (Model, "has_usual_loss", True, "loss measure forward"),
        (evaluation.TestSet, "scored_model", "global", "phases begin step end"),
        (samplers.Poisson, "accounted_as", "poisson", "sample observe"),
    ],
)
def test_it_lapses_also_through_a_mixin_unless_it_is_declared_again(base, claim, value, methods):
    def claimed(*bases, **body):
        return getattr(type("Mine", bases, body), claim)

    assert claimed(base, notes=lambda *_: ()) == value
    for method in methods.split():
        body = {method: lambda *_: None}
        mixin, lapsed = type("Mixin", (), body), type("Lapsed", (base,), body)
        assert claimed(base, **body) is claimed(mixin, base) is claimed(lapsed) is None
        assert claimed(base, mixin) == value  # The base's own method comes first.
        assert claimed(base, **body, **{claim: value}) == value
        assert claimed(mixin, base, **{claim: value}) == value
        again = type("Again", (lapsed,), {claim: value})
        assert (claimed(again), claimed(again, **body)) == (value, None)


def test_a_subclass_adds_claims_to_those_of_its_bases():
    class Base(Part):
        is_fast: ClassVar = True
        rests_on: ClassVar = {"is_fast": ("go",)}

    class More(Base):
        is_safe: ClassVar = True
        rests_on: ClassVar = {"is_safe": ("stop",)}

    going, stopping = (type("Mine", (More,), {name: lambda _: None}) for name in ("go", "stop"))
    assert (going.is_fast, going.is_safe) == (None, True)
    assert (stopping.is_fast, stopping.is_safe) == (True, None)


def test_class_weight_skips_a_model_with_its_own_gradients_unless_it_claims_to_apply_it(quickest):
    class Own(Quadratic):
        def gradients(self, ctx, weights, trained, batch):
            return super().gradients(ctx, weights, trained, batch)

    class Claiming(Own):
        applies_class_weight = True

    def built(model):
        algorithm = fedreg.get(
            "fedavg", quickest, model=model, class_weight="balanced", client_lr=1
        )
        return algorithm.build(holding(a=[3]))

    with pytest.raises(NotOnBackend, match="may pass over class_weight"):
        built(Own())
    assert float(run(built(Claiming()))[0].weights["w"]) == 3
