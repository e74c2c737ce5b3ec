"""The files that make an exported run a Flower app. Writing them doesn't need Flower."""

import fnmatch
import re
from collections.abc import Mapping

import tomli_w

import fedreg

MOST_BYTES = 10 * 2**20
"""Flower's limit for an app."""
LEFT_OUT = "*/test_*.py", "*_test.py"
"""Flower takes such a file for a test, and sends it to nobody."""
TIMEOUT_S = 600
MODULE = '''"""The ServerApp and the ClientApp of this folder's deployment.json."""

from pathlib import Path

from fedreg_flower.deployed import apps

both = apps(Path(__file__).parent)
server = both[0]  # Flower looks for a plain assignment.
client = both[1]
'''
README = """# {title}

This Flower app trains the algorithm and the model in deployment.json. It holds no rows.
The manual of fedreg has the whole guide, in docs/how-to/deploy.md.

1. On every machine, install fedreg {version} with its extra `flower`, and what the model needs.
2. On every machine, set these before any of Flower's commands:

       export FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1
       export FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION=1

3. Start a SuperLink with TLS, and a SuperNode for each of the {clients} clients. Give each node its
   own index, counted from 0, and its own file:

       --node-config 'partition-id=0 data="/path/to/rows.csv"'

4. Start the run, with the name of your SuperLink:

       flwr run . NAME --stream

The server keeps its checkpoint and its model in the folder `out`, which pyproject.toml sets. A node
that hasn't answered after `timeout` seconds, {timeout} at first, is absent from that round.
"""


def files_of(files: Mapping[str, bytes], name: str, rounds: int, clients: int) -> dict[str, bytes]:
    """Return an app's files, from those that fedreg has made of a run."""
    for path in (path for path in files for each in LEFT_OUT if fnmatch.fnmatch(path, each)):
        raise fedreg.InputError(f"Flower would take {path} for a test, and drop it. Rename it.")
    if (size := sum(map(len, files.values()))) > MOST_BYTES:
        raise fedreg.InputError(
            f"The app would have {size:,} bytes, and Flower takes {MOST_BYTES:,}. Have the model's "
            "function load any large starting weights, in place of init."
        )
    title = "-".join(["fedreg", *re.findall("[a-z0-9]+", name.lower())])[:32].rstrip("-")
    own = {"fedreg_app.py": MODULE.encode(), **files}
    app = {
        "publisher": "local",
        # Nothing else that lies in the folder is ever sent.
        "fab-include": ["/" + re.sub(r"([][*?\\])", r"\\\1", path) for path in own],
        "components": {"serverapp": "fedreg_app:server", "clientapp": "fedreg_app:client"},
        "config": {"rounds": rounds, "clients": clients, "timeout": TIMEOUT_S, "out": title},
    }
    # Without dependencies, Flower installs nothing under these names from an index.
    project = {"name": title, "version": "1.0.0", "description": title, "dependencies": []}
    about = {"title": title, "version": fedreg.__version__, "clients": clients}
    return own | {
        "pyproject.toml": tomli_w.dumps(
            {"project": project, "tool": {"flwr": {"app": app}}}
        ).encode(),
        "README.md": README.format(**about, timeout=TIMEOUT_S).encode(),
    }
