"""How the time of `fedreg report` grows with the number of runs.

A few real runs are copied under other names, settings and seeds, each with its own `clients.csv`.
"""

import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import fedreg

SHAPES = {
    "more seeds": [(10, 4, 25), (10, 4, 250)],
    "more methods": [(50, 4, 5), (500, 4, 5)],
    "more columns": [(10, 20, 5), (10, 200, 5)],
    "more rows, without columns": [(200, 1, 5), (2000, 1, 5)],
}
"""The methods, alphas and seeds of 1,000 runs, and of 10,000."""


def copied(real: Path, folder: Path, shape: tuple[int, int, int]) -> None:
    stored, rng = json.loads((real / "results.json").read_text()), random.Random(0)
    (model,), runs = stored["runs"], []
    for method, column, seed in product(*map(range, shape)):
        id, alpha = f"run-{len(runs)}", {"alpha": (column + 1) / 10}
        (folder / "runs" / id).mkdir(parents=True)
        shutil.copy(real / model["clients_file"], folder / "runs" / id)
        own = {"id": id, "label": f"method {method}", "seed": seed, "seeds": shape[2]}
        own |= {key: model[key] | alpha for key in ("given", "options", "data")}
        own |= {"metrics": model["metrics"] | {"accuracy": rng.uniform(0.8, 0.9)}}
        runs.append(model | own | {"clients_file": f"runs/{id}/clients.csv"})
    (folder / "results.json").write_text(json.dumps(stored | {"runs": runs, "planned": len(runs)}))


def seconds(folder: Path, format: str) -> float:
    command = [sys.executable, "-m", "fedreg", "report", str(folder), "--format", format]
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    print("| Growth | Format | 1,000 runs | 10,000 runs | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        real = Path(scratch, "real")
        fedreg.bench("fedper", "jax", "digits", alpha=0.5, rounds=100, out=real, progress=False)
        for name, shapes in SHAPES.items():
            folders = [Path(scratch, str(shape)) for shape in shapes]
            for folder, shape in zip(folders, shapes, strict=True):
                copied(real, folder, shape)
            for format in ("latex", "html"):
                few, many = (seconds(folder, format) for folder in folders)
                print(
                    f"| {name} | {format} | {few:.1f} s | {many:.1f} s | {many / few:.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
