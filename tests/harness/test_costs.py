"""Devices, compression and privacy budgets in a study."""

from pathlib import Path

import pytest

import fedreg
from tests.toys import devices_file, small_npz

pytestmark = pytest.mark.usefixtures("numpy_backend")


def bench(name="fedavg", **options):
    options = {"data": small_npz(), "model": "linear", "rounds": 4, "eval_every": 2} | options
    options = {"clients": 4, "partition": "iid", "clients_per_round": 2} | options
    options |= {"noise_seed": 0} if options.get("aggregator") == "dp" else {}
    return fedreg.bench(name, "numpy", progress=False, **options)


def test_a_file_of_devices_counts_by_its_content():
    (first,) = bench(devices=devices_file(dict.fromkeys(range(4), 0.5)), compressor="sign").runs
    assert [row["simulated_s"] for row in first["history"]] == [2 * 6, 4 * 6]  # 12 rows each.
    Path("devices.csv").rename("moved.csv")
    assert bench(devices="moved.csv", compressor="sign").runs[0]["id"] == first["id"]
    (slower,) = bench(devices=devices_file(dict.fromkeys(range(4), 1)), compressor="sign").runs
    assert slower["history"][-1]["simulated_s"] == 4 * 12


@pytest.mark.slow
def test_an_infeasible_budget_skips_its_run_alone_and_a_longer_run_starts_afresh():
    results = bench(aggregator="dp", target_epsilon=[1e-9, 8], delta=1e-12)
    skipped, met = results.runs
    assert (skipped["status"], met["status"], results.ok) == ("skipped", "ok", True)
    assert 7.98 < met["metrics"]["epsilon"] <= 8
    noise = met["options"]["noise_multiplier"]
    assert f"target_epsilon=8 takes noise_multiplier={noise:g}." in " ".join(str(results).split())
    (longer,) = bench(aggregator="dp", target_epsilon=8, delta=1e-12, rounds=6).runs
    assert (longer["stints"][0]["after_round"], len(longer["stints"])) == (0, 1)
    assert longer["options"]["noise_multiplier"] > noise
    statuses = [run["status"] for run in bench(aggregator="dp", max_epsilon=[0.01, 99]).runs]
    assert statuses == ["skipped", "ok"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"aggregator": "dp", "max_epsilon": 0.01}, "Nothing can run. One round already"),
        ({"devices": "nowhere.csv"}, "neither lognormal nor a file"),
        ({"devices": "lognormal", "tune": {"up_mbps": [1, 9]}}, "up_mbps can't be tuned"),
        ({"aggregator": "dp", "tune": {"target_epsilon": [1, 9]}}, "target_epsilon can't be tuned"),
    ],
)
def test_bad_input_is_refused_before_any_run(options, cause):
    with pytest.raises(fedreg.InputError, match=cause):
        bench(**options)
    assert not Path("fedreg-results").exists()
