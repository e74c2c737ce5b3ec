"""Times `fedreg data` on large tables, with its peak memory: `python -m bench.reading`.

`--beside FOLDER` also reads each file with the fedreg in that checkout, turn by turn.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent
REPEATS, LONGEST_S = 3, 60
CASES = (
    # Rows, columns, files, and how a number is written.
    (100, 20, 1, "%.4f"),
    (100_000, 20, 1, "%.4f"),
    (1_000_000, 20, 1, "%.4f"),
    (1_000_000, 20, 1, "%.8f"),
    (1_000_000, 20, 1, "%d"),
    (30, 2_000, 1, "%.4f"),
    (30, 20_000, 1, "%.4f"),
    (1_000, 2_000, 1, "%.4f"),
    (1_000, 20_000, 1, "%.4f"),
    (10_000, 20, 200, "%.4f"),
    (100_000, 20, 2_000, "%.4f"),
)
MEASURE = """
import contextlib, pathlib, time
from fedreg.cli import main

for data in ("warm.csv", "data"):  # The first command does the imports.
    started = time.perf_counter()
    with contextlib.redirect_stdout(None), contextlib.suppress(SystemExit):
        main(["data", data, "--out", f"{data}.png"])
    assert pathlib.Path(f"{data}.png").exists()
peak = pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
print(time.perf_counter() - started, 1024 * int(peak))
"""


def write(folder, rows, columns, files, spelling):
    """Write features and a label, and a column of clients if there is one file. Return the size."""
    rng, ids = np.random.default_rng(0), ["label"] if files > 1 else ["client", "label"]
    features = rng.normal(size=(rows, columns - len(ids)))
    features = abs(2 * features) if spelling == "%d" else features
    counts = {"client": max(2, rows // 1000), "label": 3}
    table = np.c_[features, rng.integers([counts[each] for each in ids], size=(rows, len(ids)))]
    header = ",".join([*(f"x{n}" for n in range(features.shape[1])), *ids])
    formats = [spelling] * features.shape[1] + ["%d"] * len(ids)
    (folder / "data").mkdir()
    (folder / "warm.csv").write_text("a,client,label\n" + "1,a,0\n2,b,1\n" * 5)
    for n, part in enumerate(np.array_split(table, files)):
        np.savetxt(folder / f"data/{n}.csv", part, formats, ",", header=header, comments="")
    return sum(file.stat().st_size for file in (folder / "data").iterdir())


def measure(folder, checkout):
    """Return the seconds and the peak bytes of a new process, or None if it takes too long."""
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(checkout), str(checkout / "plugins")])}
    command = [sys.executable, "-c", MEASURE]
    try:
        printed = subprocess.check_output(command, cwd=folder, env=env, timeout=LONGEST_S)
    except subprocess.TimeoutExpired:
        return None
    return [float(each) for each in printed.split()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", type=Path)
    checkouts = [each.resolve() for each in (ROOT, parser.parse_args().beside) if each]
    for case in CASES:
        found = {each: [] for each in checkouts}
        with tempfile.TemporaryDirectory() as folder:
            size = write(Path(folder), *case)
            for _ in range(REPEATS):
                for checkout, taken in found.items():
                    if None not in taken:
                        taken.append(measure(folder, checkout))
        cells = ["{:,} rows, {:,} columns, {:,} file(s), {}".format(*case), f"{size / 1e6:.1f} MB"]
        for taken in found.values():
            if None in taken:
                cells.append(f"over {LONGEST_S} s")
            else:
                seconds, peak = np.median(taken, axis=0)
                cells.append(f"{seconds:.2f} s, peak {peak / 1e6:.0f} MB")
        print(" | ".join(cells), flush=True)


if __name__ == "__main__":
    main()
