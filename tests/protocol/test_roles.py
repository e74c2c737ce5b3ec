"""One new row in the table of roles gives a kind of part that is listed, chosen and called."""

import json

import numpy as np
import pytest

import fedreg
from fedreg.protocol import Noise
from fedreg.protocol.parts import RunPart
from fedreg.protocol.roles import ROLES, Role, Stage
from fedreg.protocol.stages import BatchStage, UpdateStage
from tests.toys import aggregate_of, run, sending


class Shift(BatchStage):
    def noise(self, ctx):
        return {"coin": Noise((), "uniform")}

    def change(self, ctx, batch):
        return {"x": batch["x"] + ctx.xp.reshape(ctx.xp.floor(ctx.noise["coin"]) + 10, (-1, 1))}


class Scale(UpdateStage):
    """Multiplies by a factor, and by the number of the client's rounds."""

    factor: float = 2.0

    def init(self, ctx, update):
        return 1.0

    def change(self, ctx, state, update):
        return {name: self.factor * state * value for name, value in update.items()}, state + 1


class Negate(RunPart):
    def change(self, ctx, cohort):
        return {name: -value for name, value in cohort.updates.items()}


@pytest.fixture
def new_role(monkeypatch):
    def add(part, on):
        role = Role("extra", "extra", (part,), is_optional=True, stage=Stage(on, "change"))
        monkeypatch.setitem(ROLES, "extra", role)
        fedreg.register("mine", part)

    return add


@pytest.mark.parametrize(
    ("part", "on", "expected"),
    [(Shift, "batch", [12, 13]), (Scale, "update", [4, 6]), (Negate, "cohort", [-2, -3])],
)
def test_its_part_is_called(quickest, new_role, part, on, expected):
    new_role(part, on)
    process = sending(quickest, [[1, 2], [2, 3], [7, 7]], aggregator="median", extra="mine")
    assert aggregate_of(process) == pytest.approx(expected)


def test_its_part_has_options_and_a_state_and_follows_the_earlier_rows(new_role):
    new_role(Scale, "update")
    options = {"compressor": "topk", "keep_share": 0.5, "error_feedback": False}
    with pytest.raises(fedreg.InputError, match=r"compressor\.error_feedback or extra\."):
        sending("torch", [[1, 2]], extra="mine", **options)
    options["compressor.error_feedback"] = options.pop("error_feedback")
    process = sending("torch", [[1, 2]], extra="mine", factor=5, **options)
    state, _ = run(process)
    assert aggregate_of(process, state=state) == pytest.approx(np.array([0, 2]) * 5 * 2)


def test_it_is_listed_and_shown(cli, new_role):
    new_role(Scale, "update")
    assert [each["name"] for each in json.loads(cli("list", "--json").stdout)["extras"]] == ["mine"]
    assert "factor 2.0" in " ".join(cli("show", "mine").stdout.split())
