"""A worker's start-up time, which each library that it imports adds to."""

import subprocess
import sys

SCRIPT = """
import sys
import fedreg.harness.workers.main
from fedreg.registry import catalog

assert not catalog.load().failures()
print(*{name.partition(".")[0] for name in sys.modules})
"""


def test_a_worker_starts_without_importing_the_commands_slow_libraries():
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True
    )
    loaded = set(done.stdout.split())
    assert "fedreg_standard" in loaded
    assert not loaded & {
        "PIL",
        "chardet",
        "dp_accounting",
        "filelock",
        "jinja2",
        "matplotlib",
        "pooch",
        "pyarrow",
        "rich",
        "scipy",
        "sklearn",
        "typer",
    }
