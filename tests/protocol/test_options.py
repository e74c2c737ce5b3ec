import dataclasses
from pathlib import Path
from typing import Literal

import numpy as np
import pytest

from fedreg import InputError
from fedreg.protocol import option
from fedreg.protocol.options import Part, options_of, plain


class Sample(Part):
    rate: float = option(0.1, "A rate.", above=0, at_most=1)
    count: int | Literal["all"] = option(3, "A count.", at_least=1)
    cap: int | None = None
    flag: bool = True
    widths: tuple[int, ...] = option((2, 2), "Widths.", at_least=1)
    file: Path | None = None
    rule: Literal["fixed", "poisson"] = "fixed"


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("rate", "1e-2", 0.01),
        ("rate", 1, 1.0),
        ("rate", np.float32(0.5), 0.5),
        ("count", "ALL", "all"),
        ("count", "1e3", 1000),
        ("count", np.int64(4), 4),
        ("cap", "none", None),
        ("flag", "False", False),
        ("widths", "200x100", (200, 100)),
        ("widths", 8, (8,)),
        ("widths", [3, 4], (3, 4)),
        ("file", "a.npz", Path("a.npz")),
        ("file", "none", None),
    ],
)
def test_text_and_python_values_are_read_alike_and_survive_json(name, given, expected):
    value = getattr(Sample(**{name: given}), name)
    assert (value, type(value)) == (expected, type(expected))
    assert getattr(Sample(**{name: plain(value)}), name) == expected


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("rate", "0", "above 0 and at most 1"),
        ("rate", "nan", "finite"),
        ("rate", True, "number"),
        ("count", 2.5, "whole number"),
        ("count", "inf", "whole number"),
        ("count", 10**400, "whole number"),
        ("flag", "maybe", "true or false"),
        ("widths", "200x0", "at least 1"),
        ("widths", "", "joined by x"),
        ("rule", "poison", "Did you mean 'poisson'"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_value_names_the_option_and_what_it_takes(name, given, message):
    with pytest.raises(InputError, match=f"{name}=.*{message}"):
        Sample(**{name: given})


def test_a_subclass_changes_a_default_and_keeps_the_help_and_range():
    class Faster(Sample):
        rate = 0.9

    assert (Faster().rate, Sample().rate, options_of(Faster)["rate"].help) == (0.9, 0.1, "A rate.")
    with pytest.raises(InputError):
        Faster(rate=2)


def test_parts_are_frozen_and_every_option_has_a_default():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Sample().rate = 1
    with pytest.raises(TypeError, match="needs a default"):

        class Incomplete(Part):
            rate: float
