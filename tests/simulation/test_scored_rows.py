"""Which test rows are scored, and the accuracy of a constant on them."""

import fedreg
from fedreg.protocol import Metric, Phase
from fedreg_standard import evaluation
from tests.toys import examples, task_of

TRAIN = examples([0] * 5, [0, 2, 2, 2, 1], list("aaabb"))
TEST = examples([0] * 7, [2, 0, 0, 2, 0, 1, 2], list("xxxxyyy"))


def scores(backend, task=None, **options):
    process = fedreg.get("fedavg", backend, model="linear", shuffle=False, **options)
    process = process.build(task or task_of(TRAIN, TEST, classes=3))
    return process.evaluate(process.initialize())


class SomeBatches(evaluation.TestSet):
    start: int = 0
    epochs: int = 1

    def phases(self, ctx):
        return [Phase("test", 1, self.epochs, select=lambda n: range(self.start, n, 2))]


class OnlyClassOne(evaluation.TestSet):
    def step(self, ctx, broadcast, carry, batch):
        batch = batch | {"mask": batch["mask"] * (batch["y"] == 1)}
        return super().step(ctx, broadcast, carry, batch)


def test_the_constant_is_the_training_rows_most_common_class(quickest):
    found = scores(quickest)
    assert found["baseline_accuracy"] == 3 / 7
    assert "scored_checksum" not in found
    test = examples([0] * 4, [0, 0, 0, 2])
    assert scores(quickest, task_of(TRAIN, test, classes=3))["baseline_accuracy"] == 1 / 4


def test_the_constant_is_scored_on_the_same_rows_as_the_model(quickest):
    # The odd places of x hold the classes 0 and 2, and that of y holds a 1.
    found = scores(quickest, local="dense0/bias", eval_batch_size=1)
    assert (found["scored_examples"], found["baseline_accuracy"]) == (3, 1 / 3)


def test_only_the_rows_that_train_choose_the_constant(numpy_backend):
    task = task_of(examples([0] * 4, [1, 2, 2, 2], list("abbb")), TEST, classes=3)
    assert scores(numpy_backend, task, mode="local")["baseline_accuracy"] == 1 / 7


def test_two_halves_of_one_size_are_told_apart_even_if_each_is_scored_twice(numpy_backend):
    task = task_of(TRAIN, examples([0] * 4, [2, 0, 2, 2]), classes=3)
    even, odd, twice = (
        scores(numpy_backend, task, evaluation=SomeBatches(**options))
        for options in ({}, {"start": 1}, {"epochs": 2})
    )
    assert [each["scored_examples"] for each in (even, odd, twice)] == [2, 2, 2]
    assert [each["baseline_accuracy"] for each in (even, odd, twice)] == [1, 0.5, 1]
    assert even["scored_checksum"] != odd["scored_checksum"]


def test_an_evaluation_that_masks_rows_is_told_apart_and_gets_no_false_baseline(numpy_backend):
    found = scores(numpy_backend, evaluation=OnlyClassOne())
    assert ("scored_checksum" in found, "baseline_accuracy" in found) == (True, False)


class WithBaselines(Metric):
    def compute(self, labels, predictions):
        return 0.5

    def baselines(self, data, train, test):
        return {"seen_train": train("y").sum(), "seen_test": test("y").sum(), "seen": data.classes}


def test_a_metrics_baselines_get_the_rows_that_train_and_those_that_are_scored(quickest):
    task = task_of(examples([0] * 6, [0, 2, 2, 2, 1, 2], list("aaabbc")), TEST, classes=3)
    for mode, labels in (("federated", 9), ("local", 4)):
        found = scores(quickest, task, metric=WithBaselines(), mode=mode)
        assert (found["seen_train"], found["seen_test"], found["seen"]) == (labels, 7, 3)
