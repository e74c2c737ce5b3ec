import functools
import gc
import hashlib
import http.server
import importlib.util
import math
import os
import subprocess
import sys
import tempfile
import textwrap
import threading
import types
from pathlib import Path

import pytest
from hypothesis import settings

from fedreg.registry import catalog, discovery, registration

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

BACKENDS = (
    ["jax", "tf", "torch"] if importlib.util.find_spec("tensorflow_federated") is None else ["tff"]
)
# TFF's environment and executor are too large to make for each test.
CACHE = Path(os.environ.get("FEDREG_CACHE") or Path.home() / ".cache/fedreg").absolute()


def pytest_configure(config):
    """Let all the session's processes share what JAX compiles, since many build the same toys."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        cache = tempfile.TemporaryDirectory(prefix="fedreg-tests-")
        config.add_cleanup(cache.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = cache.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    gc.set_threshold(100_000, 20, 100)  # Three frameworks make each collection slow.


@pytest.fixture(scope="session", autouse=True)
def _compiling_quickly():
    """Toys gain nothing from fast machine code. Workers still compile as they do for users."""
    if jax := sys.modules.get("jax"):
        jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(autouse=True)
def _with_older_emitters(monkeypatch):
    """XLA's older code generator takes half the time. Workers keep the usual one."""
    if "jax" in sys.modules:
        lowered = sys.modules["jax"].stages.Lowered
        more, compile = quick_options(), lowered.compile
        monkeypatch.setattr(lowered, "compile", lambda x, own=None: compile(x, (own or {}) | more))


@functools.cache
def quick_options():
    options = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 1}
    try:
        sys.modules["jax"].jit(abs).lower(1).compile(options)
    except RuntimeError:  # This release of XLA lacks them.
        return {}
    return options


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture
def quickest():
    """The back end for what runs on the host, and so is the same on all."""
    return "torch" if "torch" in BACKENDS else "tf"  # TFF's environment has an old NumPy.


@pytest.fixture
def xp(backend):
    return catalog.load().find("backend", backend).load().xp


@pytest.fixture(autouse=True)
def _in_an_empty_folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr(registration, "made", dict(registration.made))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEDREG_CACHE", str(tmp_path / "cache"))
    if "tff" in BACKENDS or request.node.get_closest_marker("tff"):
        monkeypatch.setenv("FEDREG_CACHE", str(CACHE))


@pytest.fixture(autouse=True)
def _without_the_page(request, monkeypatch):
    """Its figures take seconds, so only the tests marked `page` draw them."""
    if importlib.util.find_spec("matplotlib") and not request.node.get_closest_marker("page"):
        monkeypatch.setattr("fedreg.report.formats.html.write_own_page", lambda *_: None)


@pytest.fixture
def cli(capfd, monkeypatch):
    """Run the command in this process. Its workers are real."""
    pytest.importorskip("typer")  # The oldest environment has only what a worker needs.
    from fedreg.cli import main

    # What it prints must not depend on the machine's speed, so it tells of no long wait.
    monkeypatch.setattr("fedreg.harness.progress.PREPARING_S", math.inf)
    monkeypatch.setattr("fedreg.harness.progress.RUNNING_S", math.inf)

    def run(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(each) for each in arguments])
        return subprocess.CompletedProcess(arguments, stop.value.code, *capfd.readouterr())

    return run


def forget_installed_plugins():
    discovery._entry_points.cache_clear()
    discovery._installed.cache_clear()


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """Install a one-module distribution, as pip would, for this process and its workers."""
    site, installed = tmp_path / "site", []
    site.mkdir()
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)

    def install(name, source):
        (site / f"{name}.py").write_text(textwrap.dedent(source))
        info = site / f"{name}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[fedreg]\n{name} = {name}\n")
        installed.append(name)
        importlib.invalidate_caches()
        forget_installed_plugins()

    yield install
    for name in installed:
        sys.modules.pop(name, None)
    forget_installed_plugins()


@pytest.fixture
def numpy_backend(install_plugin):
    """Install a back end whose workers start at once. Its one model is `linear`."""
    source = Path(__file__).parent / "numpy_backend.py"
    install_plugin("numpy_backend", source.read_text())
    return "numpy"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serve files on the loopback address."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    root = tmp_path / "served"
    root.mkdir()

    def publish(name, content):
        (root / name).write_bytes(content)
        return hashlib.sha256(content).hexdigest()

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as web:
        threading.Thread(target=web.serve_forever, args=(0.01,), daemon=True).start()
        yield types.SimpleNamespace(url=f"http://127.0.0.1:{web.server_port}", publish=publish)
        web.shutdown()
