"""The simulated clock of synchronous rounds."""

import numpy as np
import pytest
from pytest import approx

import fedreg
from fedreg.config.core_options import RunOptions
from fedreg.simulation.rounds.clock import devices_of
from tests.toys import assert_close, devices_file, holding, random_task, run, toy

TASK = {"a": [1, 1, 1], "b": [5], "c": [9, 9]}
SPEEDS = {"a": 0.1, "b": 2, "c": 3}


def test_a_round_lasts_as_long_as_its_slowest_client(quickest):
    devices = devices_file(SPEEDS, ",8e-6,16e-6")  # A byte a second up, and two down.
    options = {"client_update": "local-sgd", "model": "linear", "epochs": 2, "devices": devices}
    process = toy(quickest, holding(**TASK), **options)
    state, metrics = run(process, 2)
    # The model has 4 numbers, and c processes each of its 2 examples twice.
    assert metrics["simulated_s"] == state.simulated_s == 2 * (16 / 2 + 3 * 4 + 16)
    assert process.next(state, ["a"])[1]["simulated_s"] == approx(72 + 8 + 0.6 + 16)


def test_a_compressor_shortens_the_upload(quickest):
    devices = devices_file(dict.fromkeys(TASK, 0), ",8e-6,")
    options = {"client_update": "local-sgd", "model": "linear", "devices": devices}
    assert run(toy(quickest, holding(**TASK), compressor="topk", **options))[0].simulated_s == 8


@pytest.mark.parametrize(
    ("deadline", "weight", "seconds", "late"),
    [(9, 26 / 6, 6, 0), (5, 2, 5, 1), (0.3, 1, 0.3, 2), (0.2, 0, 0.2, 3)],
)
def test_a_late_client_is_absent(quickest, deadline, weight, seconds, late):
    process = toy(quickest, holding(**TASK), devices=devices_file(SPEEDS), deadline=deadline)
    state, metrics = run(process)
    assert (float(state.weights["w"]), metrics["simulated_s"]) == approx((weight, seconds))
    assert metrics["absent"] == state.counters["num_late_clients"] == late
    assert (metrics["bytes_down"], metrics["bytes_up"]) == (12, 4 * (3 - late))


def test_the_clock_alone_changes_no_weight(quickest):
    options = {"model": "linear", "clients_per_round": 2, "client_dropout": 0.3}
    (plain, untimed), (timed, _) = (
        run(
            fedreg.get("fedavg", quickest, devices=each, **options).build(random_task([3, 5, 4])), 4
        )
        for each in (None, "lognormal")
    )
    assert_close(timed.weights, plain.weights, 0)
    assert (timed.simulated_s > 0, "simulated_s" in untimed) == (True, False)


def test_drawn_devices_have_their_medians_and_spread_and_follow_the_seed():
    options = RunOptions(devices="lognormal", device_sigma=0.5, down_mbps=None)
    drawn, again, other = (devices_of(options, np.zeros(4000), seed) for seed in (0, 0, 1))
    for values, median in ((drawn.seconds_per_example, 0.01), (drawn.up_mbps, 5)):
        assert (np.median(values), np.log(values).std()) == approx((median, 0.5), rel=0.04)
    assert np.isinf(drawn.down_mbps).all()
    assert (again.up_mbps == drawn.up_mbps).all()
    assert (other.up_mbps != drawn.up_mbps).all()


@pytest.mark.parametrize("options", [{"deadline": 3}, {"up_mbps": 3, "devices": "devices.csv"}])
def test_an_option_that_would_do_nothing_is_refused(quickest, options):
    with pytest.raises(fedreg.InputError, match="does nothing without devices=lognormal"):
        fedreg.get("fedavg", quickest, **options)
