"""Whether fedreg is right on a device: `python -m bench.gpu.checks CHECK DEVICE`.

It writes `CHECK.json` if so, and otherwise exits with the cause.
"""

import functools
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import fedreg
from bench.synthetic import Images
from fedreg.registry import catalog


def resnet8(input_shape):
    from bench.contenders import torch_models

    return torch_models.resnet8(input_shape)


def unusual(input_shape):
    """Return a network whose convolutions can't be matrix products."""
    from torch import nn

    grouped, dilated = nn.Conv2d(8, 16, 3, padding=1, groups=2), nn.Conv2d(16, 8, 3, dilation=2)
    body = nn.Conv2d(input_shape[0], 8, 9, padding=4), nn.Tanh(), grouped, nn.ReLU(), dilated
    return nn.Sequential(*body, nn.MaxPool2d(3, 2), nn.Flatten(), nn.Linear(72, 10))


PARTS = {
    "median": {"aggregator": "median"},
    "krum": {"aggregator": "krum"},
    "quantize": {"compressor": "quantize"},
    "scaffold": {"name": "scaffold"},
    "geometric-median": {"aggregator": "geometric-median"},
    "bulyan": {"aggregator": "bulyan"},
}
CONVOLUTIONS = {
    "cnn": {"model": "cnn"},
    "tf32": {"model": "cnn", "precision": "tf32"},
    "bfloat16": {"model": "cnn", "precision": "bfloat16"},
}
DEEP = {
    "resnet8": {"model": "resnet8", "augment": "crop+flip"},
    "bfloat16": CONVOLUTIONS["bfloat16"],
}
MODULES = {"resnet8": {"model": resnet8}, "unusual": {"model": unusual}}
TOLERANCES = {"quantize": 0.05, "tf32": 0.1, "bfloat16": 0.3}
"""Of the distance moved. Other noise and other rounding are meant to show. The others get 1%."""


def references(backend, execution, share, device):
    """Match a share of the reference files, at the tests' tolerance."""
    from tests.references import ON_PEFT, REFERENCES, assert_matches

    # After this, `auto` is that device.
    started = catalog.load().find("backend", backend).load()(device, owns_process=True)
    found, wrong = started.describe(), {}
    has_peft = importlib.util.find_spec("peft") and backend != "tf"
    names = [name for name in REFERENCES[share] if has_peft or name not in ON_PEFT]
    for name in names:
        try:
            assert_matches(name, backend, execution=execution)
        except Exception as error:
            wrong[name] = f"{type(error).__name__}: {error}"
        print(name, wrong.get(name, "matches"), flush=True)
    if wrong:
        sys.exit(f"{len(wrong)} of {len(names)} files don't match: {json.dumps(wrong)}")
    return found | {"files": len(names)}


def beside_the_cpu(backend, cases, device):
    """Compare one vectorized round on the device with the CPU's lanes in float32."""

    def moved(device, name="fedavg", **options):
        task = Images(population=20, rows_each=10, side=12)
        options = {"model": "mlp", "clients_per_round": 10, "batch_size": 5} | options
        process = fedreg.get(name, backend, client_lr=0.01, **options).build(task, device=device)
        assert process.runtime["execution"] == options["execution"], process.notes
        old = process.initialize()
        new = process.next(old)[0].weights
        return np.concatenate([np.ravel(new[k] - np.asarray(v)) for k, v in old.weights.items()])

    @functools.cache
    def on_the_cpu(**options):
        return moved("cpu", **options, execution="lanes")

    gaps = {}
    for case, options in cases.items():
        expected = on_the_cpu(**options | {"precision": "float32"})
        found = moved(device, **options, execution="vectorized")
        gaps[case] = float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
    if not all(gap <= TOLERANCES.get(case, 0.01) for case, gap in gaps.items()):
        sys.exit(f"A round differs from the CPU's, by these shares of its step: {gaps}")
    return gaps


def compared(flags, device):
    """Run `fedreg bench` with an empty cache. Return each run's scores."""
    with tempfile.TemporaryDirectory() as folder:
        bench = f"-m fedreg bench {flags} --rounds 30 --device {device} --out {folder}/out"
        variables = os.environ | {"FEDREG_CACHE": folder}
        if status := subprocess.run([sys.executable, *bench.split()], env=variables).returncode:
            sys.exit(status)
        runs = json.loads(Path(folder, "out/results.json").read_text())["runs"]
    if not all(run["device"] == device and run["metrics"]["accuracy"] > 0.8 for run in runs):
        sys.exit(f"A run used another device, or learnt too little: {runs}")
    return {f"{run['algorithm']} {run['backend']}": run["metrics"] for run in runs}


def repeats(device):
    """One command must give the same scores twice, in every digit."""
    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(
            compared, ["-a fedavg -b jax,torch --set model=cnn"] * 2, [device] * 2
        )
    if one != other:
        sys.exit(f"Two runs differ: {one} and {other}")
    return one


LOOP = "--set client_update=bench/contenders/torch_models.py:train --set client_lr=0.3"
SHARES = (
    ("jax", "vectorized", 6),
    ("jax", "sequential", 3),
    ("torch", "vectorized", 1),
    ("torch", "sequential", 1),
)
"""JAX compiles for each file, which many processes must share."""
CHECKS = {
    **{
        f"references {backend} {execution} {n + 1} of {shares}": functools.partial(
            references, backend, execution, slice(n, None, shares)
        )
        for backend, execution, shares in SHARES
        for n in range(shares)
    },
    "command": functools.partial(compared, "-a fedavg,scaffold -b jax,torch"),
    "loop": functools.partial(compared, f"-a fedavg -b torch {LOOP}"),
    "repeats": repeats,
    "parts": functools.partial(beside_the_cpu, "jax", PARTS),
    "convolutions": functools.partial(beside_the_cpu, "jax", CONVOLUTIONS),
    "modules": functools.partial(beside_the_cpu, "jax", MODULES),
    "torch parts": functools.partial(beside_the_cpu, "torch", PARTS | DEEP),
}

if __name__ == "__main__":
    check, device = sys.argv[1:]
    Path(f"{check}.json").write_text(json.dumps(CHECKS[check](device)))
