import subprocess
import sys

import pytest

SCRIPT = """
import resource, sys
import numpy as np
import fedreg

rng = np.random.default_rng(0)
np.savez("data.npz", x_train=rng.normal(size=(2000, 50)), y_train=rng.integers(2, size=2000))
task = fedreg.task("classification", data="data.npz", clients=1000, partition="iid", holdout="none")
for cohort, rounds in ((10, 50), (10, 200), (1000, 1)):
    if rounds != 200:
        options = {"hidden": "400x400", "clients_per_round": cohort}
        process = fedreg.get("fedavg", sys.argv[1], **options).build(task)
        state = process.initialize()
    for _ in range(rounds):
        state, _ = process.next(state)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak resident size")
def test_memory_levels_off_in_rounds_and_in_cohort_size(own_engine):
    # The model has 0.7 MB. Keeping one a round would add 145 MB, and one a client 725 MB.
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, own_engine], capture_output=True, check=True
    )
    early, late, large_cohort = map(int, done.stdout.split())
    assert late - early < 60
    assert large_cohort - late < 200
