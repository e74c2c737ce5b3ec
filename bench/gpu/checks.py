"""Whether fedreg is right on a device: `python -m bench.gpu.checks CHECK DEVICE` prints JSON."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKS = "vectorized", "sequential", "command"


def references(execution, device):
    """Match every reference file, at the tests' tolerance."""
    from fedreg_jax.backend import JaxBackend
    from tests import toys
    from tests.plugins import test_gan

    # After this, `auto` is that device.
    found, wrong = JaxBackend(device, owns_process=True).describe(), {}
    names = sorted(path.stem for path in Path(toys.__file__).parent.glob("reference/*.json"))
    for name in names:
        try:
            if name == "gan":
                test_gan.test_matches_the_reference("jax", execution)
            else:
                toys.assert_matches(name, "jax", execution=execution)
        except Exception as error:
            wrong[name] = f"{type(error).__name__}: {error}"
    if wrong:
        sys.exit(f"{len(wrong)} of {len(names)} files don't match: {json.dumps(wrong)}")
    return found | {"files": len(names)}


def command(device):
    """Run a real comparison, with its table and figures."""
    with tempfile.TemporaryDirectory() as out:
        bench = f"-m fedreg bench -a fedavg,scaffold -b jax --rounds 30 --device {device} --out"
        subprocess.run([sys.executable, *bench.split(), out], stdout=sys.stderr, check=True)
        runs = json.loads(Path(out, "results.json").read_text())["runs"]
    found = {
        run["algorithm"]: {"device": run["device"], **run["metrics"], **run["runtime"]}
        for run in runs
    }
    if not all(run["device"] == device and run["accuracy"] > 0.8 for run in found.values()):
        sys.exit(f"A run used another device, or learnt too little: {found}")
    return found


if __name__ == "__main__":
    check, device = sys.argv[1:]
    print(json.dumps(command(device) if check == "command" else references(check, device)))
