import functools
import gc
import hashlib
import http.server
import importlib.util
import inspect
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

from fedreg.registry import catalog, discovery, own_modules, registration, single_file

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
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")  # bench/gpu has the checks for a GPU.
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    gc.set_threshold(100_000, 20, 100)  # Three frameworks make each collection slow.


def pytest_runtest_setup():
    """A worker collects garbage after each run, and needn't visit what earlier tests imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _compiling_quickly():
    """Toys gain nothing from fast machine code. Worker processes compile as for users."""
    if jax := sys.modules.get("jax"):
        jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(scope="session", autouse=True)
def _watching_no_modules():
    """Here they would be those of all the tests, and the audit hook would slow each later one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(own_modules, "watch", lambda: None)
        patch.setattr(own_modules, "libraries", list)
        yield


@pytest.fixture(autouse=True)
def _with_older_emitters(monkeypatch):
    """XLA's older code generator takes half the time. Worker processes keep the usual one."""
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
    monkeypatch.setattr(single_file, "_folders", set())
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEDREG_CACHE", str(tmp_path / "cache"))
    if "tff" in BACKENDS or request.node.get_closest_marker("tff"):
        monkeypatch.setenv("FEDREG_CACHE", str(CACHE))
    before = set(sys.modules)
    yield
    for name in sys.modules.keys() - before:  # Another test may write a module of the same name.
        file = inspect.getattr_static(sys.modules[name], "__file__", None)
        if str(file).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture(autouse=True)
def _without_the_page(request, monkeypatch):
    """Its figures take seconds, so only the tests marked `page` draw them."""
    if importlib.util.find_spec("matplotlib") and not request.node.get_closest_marker("page"):
        monkeypatch.setattr("fedreg.report.formats.html.write_own_page", lambda *_: None)
        monkeypatch.setattr("fedreg.report.formats.html.get_ready", lambda: None)


@pytest.fixture(autouse=True)
def _worker_in_a_thread(request, monkeypatch):
    """A study's one worker is a thread of this process, which has its framework imported."""
    has_own_python = "tff" in BACKENDS or request.node.get_closest_marker("tff")
    if has_own_python or "worker_processes" in request.fixturenames:
        yield
        return
    from fedreg.harness.workers import local, main

    class InThread(local.LocalWorkers):
        def __init__(self, count, device, folder, say, debug):
            super().__init__(count, device, folder, say, debug=count == 1)

        def start(self, start):
            """A thread must not import its back end while the command imports its readers."""

    def serve(*arguments, **keywords):
        main._programs = main.SharedPrograms()  # As in a new process.
        main.serve(*arguments, **keywords)

    monkeypatch.setattr(local, "serve", serve)
    monkeypatch.setattr("fedreg.harness.bench.LocalWorkers", InThread)
    yield
    for thread in threading.enumerate():
        if thread.name == "fedreg-worker":
            thread.join(60)


@pytest.fixture
def worker_processes():
    """Ask for workers as users have them, which several jobs at once and a cluster always get.

    Only a process can crash or be killed, has its own imports, and records the user's modules.
    """


@pytest.fixture
def cli(capfd, monkeypatch):
    """Run the command in this process."""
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
    """Install a back end that imports no framework and compiles nothing. Its model is `linear`."""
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
