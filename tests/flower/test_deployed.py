"""The guide to deploying, on a real SuperLink and four SuperNodes, with TLS on 127.0.0.1.

If HEART_DISEASE names a folder with UCI's files, it uses those. Otherwise it makes patients up.
"""

import contextlib
import csv
import hashlib
import os
import re
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import safetensors.numpy

import fedreg
from fedreg_standard.tasks import heart_disease
from tests.helpers import blocks
from tests.toys import gap

GUIDE, PATIENCE_S = "docs/how-to/deploy.md", 300
HOSPITALS = list(heart_disease.HOSPITALS)


@pytest.fixture
def patients(monkeypatch):
    """Return the task's folder, and write each hospital's own file."""
    if not (folder := os.environ.get("HEART_DISEASE")):
        (folder := Path("uci")).mkdir()
        rng, hashes = np.random.default_rng(0), {}
        highs = [80, 2, 5, 180, 300, 2, 3, 190, 2, 4, 1, 1, 1, 2]
        for place, hospital in enumerate(HOSPITALS):
            file = folder / f"processed.{hospital}.data"
            np.savetxt(file, rng.integers(highs, size=(50 + 40 * place, 14)), "%d", ",")
            hashes[hospital] = hashlib.sha256(file.read_bytes()).hexdigest()
        monkeypatch.setattr(heart_disease, "HOSPITALS", hashes)
    for place, hospital in enumerate(HOSPITALS):
        table = heart_disease.HeartDisease(data=folder)._table(hospital)
        with Path(f"rows-{place}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([table, *zip(*table.values(), strict=True)])
    return folder


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return str(taken.getsockname()[1])


def wait_until(condition):
    ends = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < ends, "\n".join(f.read_text() for f in Path().glob("*.log"))
        time.sleep(0.1)


class Federation:
    """It runs the guide's commands, on free ports."""

    def __init__(self):
        self.port, self.processes = free_port(), {}

    def command(self, start, client=0):
        (line,) = (each for each in blocks(GUIDE, "sh") if each.startswith(start))
        line = re.sub(r"(node-|rows-|id=)0", rf"\g<1>{client}", line)
        return shlex.split(line.replace("48600", self.port).replace("48610", free_port()))

    def run(self, start, client=0):
        subprocess.run(self.command(start, client), check=True, timeout=PATIENCE_S)

    def start(self, name, command):
        with Path(f"{name}.log").open("w") as log:
            self.processes[name] = subprocess.Popen(command, stdout=log, stderr=log)

    def kill(self, name):
        """Kill a process, and all that it has started."""
        process = self.processes.pop(name)
        with contextlib.suppress(psutil.NoSuchProcess):
            (own := psutil.Process(process.pid)).suspend()
            for each in (*own.children(recursive=True), own):
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()

    def start_app(self, app, config):
        command = [app if each == "app" else each for each in self.command("flwr run")]
        self.start(app, [*command[:-1], f'out="{app}-model" {config}'])

    def weights(self, app):
        assert self.processes[app].wait(PATIENCE_S) == 0
        assert "The model is in" in log_of(app), log_of(app)
        return safetensors.numpy.load_file(f"{app}-model/weights.safetensors")


def log_of(name):
    return Path(f"{name}.log").read_text()


@pytest.fixture
def federation(patients, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    ours, (config,) = Federation(), blocks(GUIDE, "toml")
    Path("flwr").mkdir()
    config = config.replace("48600", ours.port).replace("/path/to", str(Path.cwd()))
    Path("flwr/config.toml").write_text(config)
    try:
        ours.run("openssl")
        ours.start("link", ours.command("flower-superlink"))
        wait_until(lambda: is_listening(ours.port))
        for client in range(len(HOSPITALS)):
            ours.run("ssh-keygen", client)
            ours.run("flwr supernode", client)
            ours.start(f"node-{client}", ours.command("flower-supernode", client))
        yield ours
    finally:
        for name in list(ours.processes):
            ours.kill(name)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(port))) == 0


def test_hospitals_reach_the_simulators_weights_and_outlast_a_killed_node(
    federation, patients, cli
):
    both, given = ("fedavg", "scaffold"), {"data": patients, "client_lr": 0.2, "rounds": 2}
    results = fedreg.bench(both, "jax", "heart-disease", out="results", **given)
    for app, run in zip(both, results.runs, strict=True):
        done = cli("export", "results", "--run", run["id"], "--to", "flower", "--out", app)
        assert done.returncode == 0, done.stderr
        federation.start_app(app, "")
        found = gap(federation.weights(app), results.model(run["id"]).weights)
        assert found < 1e-6
        print(f"{app}: the weights differ by {found:.1e}")
    assert cli("predict", "scaffold-model", "--data", "rows-0.csv").returncode == 0

    # SCAFFOLD goes on from its checkpoint. A node dies once it has round 3's message.
    received = log_of("node-1").count("Received successfully")
    federation.start_app("scaffold", "rounds=4 timeout=45")
    wait_until(lambda: log_of("node-1").count("Received successfully") >= received + 2)
    federation.kill("node-1")
    weights = federation.weights("scaffold")
    assert "4 rounds have run, with 2 absence(s)" in log_of("scaffold")
    process = fedreg.get("scaffold", "jax").build(fedreg.task("heart-disease", data=patients))
    state, others = process.initialize(), [HOSPITALS[0], *HOSPITALS[2:]]
    for cohort in (HOSPITALS, HOSPITALS, others, others):
        state, _ = process.next(state, cohort)
    assert gap(weights, state.weights) < 1e-6
