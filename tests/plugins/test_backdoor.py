import numpy as np
import pytest

import fedreg
from fedreg.protocol import Mean
from tests.toys import SendMean, examples, task_of, toy


class Counts(SendMean):
    """Its delta is the number of its rows that have the trigger and the target class."""

    def step(self, ctx, broadcast, carry, batch):
        is_poisoned = (batch["x"][:, 2, 2] == 1) & (batch["y"] == 1)
        return Mean(carry.total + ctx.xp.sum(is_poisoned * batch["mask"]), 1.0)


def test_a_share_of_an_attackers_rows_is_poisoned_and_its_delta_scaled(quickest):
    task = task_of(examples(np.zeros((40, 3, 3)), clients=np.arange(40) % 2))
    options = {"attackers": 0.5, "poison_share": 0.3, "target_class": 1, "attack_scale": 10}
    process = toy(
        quickest,
        task,
        client_update=Counts(batch_size=7),
        attack="backdoor",
        trigger_size=1,
        **options,
    )
    moved = {id: float(process.next(process.initialize(), [id])[0].weights["w"]) for id in "01"}
    assert moved == {id: 10 * 6 * (id in process.attacker_ids) for id in "01"}


def test_success_counts_only_the_stamped_rows_of_other_classes(quickest):
    """The model gives class 0 if the first column, which becomes 3, exceeds the second."""
    rows = examples([[0, 1], [0, 2], [0, 9], [0, 9], [9, 0]], [1, 1, 1, 0, 0], [*"aaaaa"])
    options = {"model": "linear", "init": {"dense0/kernel": np.eye(2)}, "attackers": 0}
    process = fedreg.get("fedavg", quickest, attack="backdoor", trigger_size=1, **options).build(
        task_of(rows, rows)
    )
    scores = process.evaluate(process.initialize())
    assert (scores["accuracy"], scores["attack_success"]) == pytest.approx((4 / 5, 2 / 3))
