"""`init` from PyTorch's files, and with the names that its wrappers give."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import fedreg
from fedreg.data.initial_weights import read_weights, replace_weights

LINEAR = nn.Linear(2, 1)


@pytest.mark.parametrize(
    "saved",
    [
        LINEAR.state_dict(),
        {"epoch": 3, "ema": nn.Linear(2, 1).state_dict(), "model": LINEAR.state_dict()},
        {"weights": LINEAR.state_dict(), "adam": torch.optim.Adam([LINEAR.bias]).state_dict()},
    ],
)
def test_a_state_dict_is_found_in_a_checkpoint(saved):
    torch.save(saved, "start.pt")
    assert read_weights(Path("start.pt"))["weight"].tolist() == LINEAR.weight.tolist()


class Touching:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_no_code_runs_and_a_bad_file_is_named():
    torch.save({"model": LINEAR.state_dict(), "more": Touching()}, "code.pt")
    torch.save(LINEAR.state_dict(), "cut.pth")
    Path("cut.pth").write_bytes(Path("cut.pth").read_bytes()[:200])
    Path("text.pt").write_text("hello")
    Path("empty.pt").touch()
    for name in "code.pt", "cut.pth", "text.pt", "empty.pt":
        with pytest.raises(fedreg.InputError, match=f"{name} (holds a|can't be read)"):
            read_weights(Path(name))
    assert not Path("ran").exists()


def matched(stored, own):
    given = {name: np.float32(1 + place) for place, name in enumerate(stored.split())}
    weights, _ = replace_weights(dict.fromkeys(own.split(), np.float32(0)), given, {}, [])
    return [int(each) for each in weights.values()]


@pytest.mark.parametrize(
    ("stored", "own", "expected"),
    [
        ("module.b.w module.a.w", "a.w b.w", [2, 1]),
        ("_orig_mod.module.w", "w", [1]),
        ("a.w", "module.a.w module.b.w", [1, 0]),
        ("model.a.w model.b.w", "a.w b.w", [1, 2]),
        ("a.w b.w", "body.a.w body.b.w head.a.w", [1, 2, 0]),
        ("q.lora_B.weight q.lora_A.weight", "q.lora_A.x.weight q.lora_B.x.weight", [2, 1]),
        (
            "q.w c.w",
            "peft.q.base_layer.w peft.c.original_module.w peft.c.modules_to_save.default.w",
            [1, 0, 2],
        ),
    ],
)
def test_names_may_differ_by_wrappers_and_a_prefix(stored, own, expected):
    assert matched(stored, own) == expected


@pytest.mark.parametrize(
    ("stored", "own", "cause"),
    [
        ("a.w", "left.a.w right.a.w", "fits several parts of the model: left, right"),
        (
            "fc2.w fc2.b",
            "fc1.w fc1.b",
            "2 weights that the model lacks: fc2.w, fc2.b. The model has fc1.w",
        ),
    ],
)
def test_no_name_is_guessed(stored, own, cause):
    with pytest.raises(fedreg.InputError, match=cause):
        matched(stored, own)
