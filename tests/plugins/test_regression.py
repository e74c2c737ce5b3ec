import numpy as np
import pytest

import fedreg
from tests.toys import run


def test_a_linear_model_reaches_least_squares_in_the_labels_own_units(quickest):
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=(200, 2)), np.ones(200)]
    y = x @ [3e4, -1e4, 5e5] + 2e3 * rng.normal(size=200)
    arrays = {"x_train": x[:150, :2], "y_train": y[:150], "x_test": x[150:, :2], "y_test": y[150:]}
    algorithm = fedreg.get("fedsgd", quickest, model="linear", client_lr=0.3)
    process = algorithm.build(fedreg.task("regression", data=arrays))
    scores = process.evaluate(run(process, 40)[0])
    errors = x[150:] @ np.linalg.lstsq(x[:150], y[:150], rcond=None)[0] - y[150:]
    assert scores["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-3)
    assert scores["mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-3)
    constant = np.sqrt(np.mean((y[150:] - y[:150].mean()) ** 2))
    assert scores["baseline_rmse"] == pytest.approx(constant, rel=1e-4)


def test_the_worst_tenth_is_the_lowest_accuracy_or_the_highest_error(quickest):
    zero = {"dense0/kernel": np.zeros((1, 1)), "dense0/bias": np.zeros(1)}
    arrays = {"x_train": np.ones(2), "y_train": [-1, 1], "x_test": np.ones(11)}
    arrays |= {"y_test": np.arange(11), "client_test": np.arange(11)}
    algorithm = fedreg.get("fedavg", quickest, model="linear", init=zero)
    process = algorithm.build(fedreg.task("regression", data=arrays, clients=1))
    scores = process.evaluate(process.initialize())
    assert (scores["rmse_by_client"], scores["rmse_worst_tenth"]) == (5, 9.5)

    first = {"dense0/kernel": np.zeros((1, 2)), "dense0/bias": np.array([1, 0])}
    arrays |= {"y_train": [0, 1], "y_test": [0] * 10 + [1]}
    algorithm = fedreg.get("fedavg", quickest, model="linear", init=first)
    process = algorithm.build(fedreg.task("classification", data=arrays, clients=1))
    assert process.evaluate(process.initialize())["accuracy_worst_tenth"] == 0.5
