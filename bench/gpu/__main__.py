"""The GPU benchmark. It checks fedreg on the device, and then times it beside pfl.

This file needs only the standard library, since fedreg may not be installed yet.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]


def main():
    parser = argparse.ArgumentParser("python -m bench.gpu", description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--wheels", type=Path, help="a folder from `make wheels`, in place of what is installed")
    add("--out", type=Path, default=Path("gpu.json"), help="the results, rewritten after each case")
    add("--device", choices=["gpu", "cpu"], default="gpu", help="cpu rehearses it")
    add("--minutes", type=float, default=15, help="when to stop, whatever is left")
    add("--only", default="", help="a regular expression for the cases to run, such as 'cnn|check'")
    add("--together", type=int, default=min(8, os.cpu_count()), help="the cases to compile at once")
    given = parser.parse_args()
    deadline = time.time() + 60 * given.minutes
    with tempfile.TemporaryDirectory(prefix="fedreg-gpu-") as site:
        if given.wheels:
            wheels = sorted(given.wheels.glob("*.whl"))
            if sum(each.name.startswith("fedreg-") for each in wheels) != 1:
                parser.error(f"{given.wheels} must hold one wheel of fedreg. Run `make wheels`.")
            pip = "-m pip install --quiet --no-index --no-deps --no-compile --target".split()
            subprocess.run([sys.executable, *pip, site, *wheels], check=True)
        # In the clone, its folder `fedreg` would hide the wheel's.
        for folder in ("bench", "tests"):
            shutil.copytree(ROOT / folder, Path(site, folder))
            Path(site, folder, "__init__.py").touch()  # Or an installed one of that name would win.
        arguments = (
            given.out.absolute(),
            given.device,
            str(deadline),
            given.only,
            str(given.together),
        )
        variables = os.environ | {"PYTHONPATH": site, "FEDREG_CACHE": f"{site}/cache"}
        variables["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Many processes share the device.
        command = sys.executable, "-m", "bench.gpu.cases", *arguments
        return subprocess.run(command, cwd=site, env=variables).returncode


if __name__ == "__main__":
    sys.exit(main())
