"""Rows of totals are never examples, whatever they are called and wherever they stand."""

import numpy as np
import pytest

from tests.data.reading import read, refusal, write

NORTH, SOUTH = "n,1,10\nn,2,30\nn,3,20\n", "s,4,15\ns,5,25\ns,6,50\n"


@pytest.mark.parametrize(
    "rows",
    [
        f"{NORTH}{SOUTH},21,150\n",
        f"{NORTH}{SOUTH}Gesamt,21,150\n",
        f"All regions,21,150\n{NORTH}{SOUTH}",
        f"{NORTH}{SOUTH}Total,21,150\nSource: a survey,,\n",
        f"{NORTH}{SOUTH}Summe,21,150\nMittel,3.5,25\n",
        f"{NORTH}{SOUTH}Average,3.5,25\nTotal,21,150\n",
        f"{NORTH}n Total,6,60\n{SOUTH}s Total,15,90\n",
        f"{NORTH}n Total,6,60\n{SOUTH}s Total,15,90\nGrand Total,21,150\n",
        f"North,6,60\n{NORTH}South,15,90\n{SOUTH}Grand Total,21,150\n",
    ],
)
def test_totals_are_refused_or_dropped(rows):
    assert "summary_row=drop" in refusal(write("t.csv", f"region,a,label\n{rows}"), "regression")
    dataset = read("t.csv", "regression", summary_row="drop")
    assert dataset.train.columns["y"].tolist() == [10, 30, 20, 15, 25, 50]


def test_an_example_below_a_total_is_kept():
    write("t.csv", f"region,a,label\n{NORTH}{SOUTH}Summe,21,150\ns,7,5\n")
    assert read("t.csv", "regression", summary_row="drop").train.columns["y"][-2:].tolist() == [
        50,
        5,
    ]


def test_counts_signs_and_pairs_of_rows_are_no_totals():
    random = np.random.default_rng(0)
    for _ in range(30):
        pairs = np.repeat(random.geometric(0.1, 15), 2)
        others = random.poisson(0.5, 30), random.integers(-3, 4, 30), random.geometric(0.3, 30)
        lines = [",".join(map(str, row)) for row in zip(pairs, *others, strict=True)]
        assert (
            len(read(write("t.csv", "\n".join(["a,b,c,label", *lines])), "regression").train) == 30
        )
