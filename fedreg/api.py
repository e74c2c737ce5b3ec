"""The functions and classes of `import fedreg`."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, overload

from fedreg.config.core_options import require_device
from fedreg.config.resolve import choose_task, make_task, resolve
from fedreg.config.run_config import RunConfig
from fedreg.config.settings import parse_key
from fedreg.config.suggestions import owners_of, unused
from fedreg.data.datasets.returned import as_data
from fedreg.errors import BelongsElsewhere, InputError, NotOnBackend, suggest
from fedreg.prediction.saved_model import SavedModel
from fedreg.prediction.trained_model import TrainedModel
from fedreg.protocol import Aggregator, Arrays, ClientUpdate, Recipe, ServerUpdate, Task
from fedreg.protocol.options import options_of
from fedreg.registry import catalog, registration
from fedreg.registry.discovery import Plugin
from fedreg.report import frames
from fedreg.report.comparison import View, report_of
from fedreg.report.formats import TEXT_FORMATS
from fedreg.results import merging
from fedreg.results.files import SavedResults, find_run
from fedreg.simulation.loaded_task import load_task, unpooled
from fedreg.simulation.process import Process

T = TypeVar("T")


@overload
def register(name: Recipe, /, *, stacklevel: int = 1) -> Recipe: ...
@overload
def register(
    name: str, /, *, backend: str | None = None, kind: str = "model", stacklevel: int = 1
) -> Callable[[T], T]: ...
@overload
def register(
    name: str, part: T, /, *, backend: str | None = None, kind: str = "model", stacklevel: int = 1
) -> T: ...
def register(
    name: Any,
    part: Any = None,
    /,
    *,
    backend: str | None = None,
    kind: str = "model",
    stacklevel: int = 1,
) -> Any:
    """Register a `Recipe`, or a part under a name, as in `@fedreg.register("mine")`.

    A part is a class, an instance, or a function that makes a PyTorch, Keras or Flax model. A
    PyTorch loss has the `kind` "loss", and a loop "client_update". A part that is written in a
    framework names its `backend`. A helper that registers for its caller gives `stacklevel=2`.
    """
    caller = sys._getframe(stacklevel)

    def keep(part: T) -> T:
        new = registration.describe(name, part, backend, kind, caller)
        # A plugin's clash is reported when the name is used, but a notebook would be stuck with it.
        if new.module == "__main__":
            mine = catalog.Registered(new.kind, new.entry, Plugin("", "", "", None))
            if old := catalog.load().rival_of(mine):
                raise InputError(f"That name is taken: there is {old}. Choose another.")
        registration.add(new)
        return part

    if isinstance(name, Recipe):
        return keep(name)
    if not isinstance(name, str):
        raise InputError("fedreg.register needs a name first, as in @fedreg.register('mine').")
    return keep if part is None else keep(part)


def algorithms() -> dict[str, list[str]]:
    """Return each usable algorithm's name, with the installed back ends that run it."""
    found, known = {}, catalog.load()
    for name in known.names("algorithm"):
        try:
            backends = known.backends_of(known.recipe(name))
            found[name] = [backend for backend in backends if not known.missing(backend)]
        except InputError:
            continue  # `fedreg list` and `get` give the reason.
    return found


def task(name: str, /, **options: Any) -> Task:
    """Return a task, as in `task("digits", clients=50)` or `task("classification", data=path)`."""
    data = {key: as_data(options[key]) for key in options.keys() & {"data", "test_data"}}
    return make_task(catalog.load(), name, options | data)


def get(name: str, /, backend: str = "jax", **options: Any) -> Algorithm:
    """Return an algorithm on a back end. Options may also swap a part: `aggregator="mean"`."""
    return Algorithm(name, backend, options)


class Algorithm:
    """An algorithm with its options. Its parts have the values for its default task."""

    def __init__(self, name: str, backend: str, options: Mapping[str, Any]) -> None:
        self._catalog = catalog.load()
        self._recipe, self._settings = self._catalog.recipe(name), dict(options)
        self.name, self.backend = name, backend
        if reason := self._catalog.missing(backend):
            raise InputError(reason)
        self._config = self._resolve(self._recipe.task, task_is_final=False)

    def __repr__(self) -> str:
        options = "".join(f", {key}={value!r}" for key, value in self._settings.items())
        return f"fedreg.get({self.name!r}, backend={self.backend!r}{options})"

    @functools.cached_property
    def client_update(self) -> ClientUpdate:
        """What each client does."""
        return self._config.parts["client_update"].make()  # type: ignore[no-any-return]

    @functools.cached_property
    def aggregator(self) -> Aggregator:
        """How the updates are combined."""
        return self._config.parts["aggregator"].make()  # type: ignore[no-any-return]

    @functools.cached_property
    def server_update(self) -> ServerUpdate:
        """What the server does with the aggregate."""
        return self._config.parts["server_update"].make()  # type: ignore[no-any-return]

    def build(self, task: Task | str, *, seed: int = 0, device: str = "auto") -> Process:
        """Compile the algorithm for a task, in this process. The task's tuned defaults apply."""
        config = self._resolve(task, task_is_final=True)
        made = self._catalog.find("task", task).load()() if isinstance(task, str) else task
        made = unpooled(made, config.unpooled)
        loaded = load_task(made, f"the task {type(made).__name__}", keep=True)

        def process(config: RunConfig) -> Process:
            backend = self._catalog.find("backend", config.backend).load()
            started = backend(require_device(device), owns_process=False)
            return Process(config, loaded, started, seed)

        try:
            return process(config)
        except BelongsElsewhere as error:
            reason, home = str(error), error.home
        try:
            config = Algorithm(self.name, home, self._settings)._resolve(task, task_is_final=True)
        except InputError as error:
            raise NotOnBackend(f"{reason} {error}") from error
        return process(config.noting(reason))

    def _resolve(self, task: Task | str, task_is_final: bool) -> RunConfig:
        known, settings = self._catalog, self._settings
        choice = choose_task(known, task)
        config, fitting, _ = resolve(
            known, self._recipe, self.backend, choice, settings, for_bench=False
        )
        if task_is_final and (reason := config.misfit(choice)):
            raise InputError(reason)
        # The task that `build` gets may bring another model or evaluation, whose options must wait.
        open_roles = (
            set() if task_is_final else {"model", "evaluation", "partition"} - settings.keys()
        )
        for key in sorted(settings.keys() - fitting):
            name = parse_key(key).name
            if name in options_of(Task) or not owners_of(known, name, open_roles):
                raise unused(known, key, [config])
        return config


@dataclass(frozen=True, repr=False)
class Results(SavedResults):
    """A comparison's results. `runs`, `trials` and `environment` are just as in results.json."""

    def table(
        self,
        format: str = "text",
        *,
        columns: str | Sequence[str] = (),
        metric: str | Sequence[str] = (),
        spread: str | None = None,
        algorithms: str | Sequence[str] = (),
    ) -> str:
        """Return the tables as `text`, `md`, `latex` or `csv`, as `fedreg report` would."""
        if format not in TEXT_FORMATS:
            raise InputError(f"Unknown format {format!r}. {suggest(format, TEXT_FORMATS)}")
        view = View(_names(columns), _names(metric), spread, None, _names(algorithms))
        return TEXT_FORMATS[format](report_of(merging.merged({"": self}), view))

    def to_pandas(self) -> Any:
        """Return a DataFrame with a row for each run: its names, settings, metrics and costs."""
        return frames.of_runs(self.runs)

    def history(self) -> Any:
        """Return a DataFrame with a row for each evaluation of each run."""
        return frames.of_histories(self.runs)

    def model(
        self, run: Mapping[str, Any] | str | int | None = None, *, trust: bool = False
    ) -> TrainedModel:
        """Return the model of a run: one of `runs`, its place there, its id, or its row's name.

        None stands for the only run. `trust` lets the source of a model run that someone else has
        trained.
        """
        return TrainedModel(SavedModel.of(find_run(self.runs, run), self.directory, trust))

    def _repr_html_(self) -> str:
        from fedreg.report.formats.html import as_fragment

        return as_fragment(report_of(merging.merged({"": self})))

    def __repr__(self) -> str:
        return self.table()


def load(path: str | os.PathLike[str]) -> Results:
    """Return the results that a comparison has saved in a folder, with any shards joined."""
    return Results(**vars(merging.load(Path(path).expanduser())))


def bench(
    algorithms: str | Sequence[str] | None = None,
    backends: str | Sequence[str] | None = None,
    task: Task | str | Sequence[Task | str] | None = None,
    *,
    study: str | os.PathLike[str] | None = None,
    seeds: int | None = None,
    tune: Mapping[str, Any] | None = None,
    device: str | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    shard: str | None = None,
    out: str | os.PathLike[str] | None = None,
    plugins: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    force: bool = False,
    trust: bool = False,
    progress: bool = True,
    callback: Callable[[dict[str, Any], dict[str, Any]], object] | None = None,
    **options: Any,
) -> Results:
    """Run a comparison in worker processes, save it in `out`, and return it.

    The arguments are the flags of `fedreg bench`, and override a `study` file or folder.
    `options` are those of `--set`, among them `rounds`, `data` and `aggregator`. A list is a grid.
    `callback(run, row)` is called after each evaluation.
    """
    from fedreg.harness.bench import run_study  # It is slow to import, and no worker needs it.
    from fedreg.harness.storage import source
    from fedreg.harness.study.spec import Settings
    from fedreg.harness.study.toml import read_study
    from fedreg.report.formats.html import get_ready, require_own_page, write_own_page

    if not (tune is None or isinstance(tune, Mapping)):
        raise InputError("tune takes a dict, such as {'client_lr': [0.03, 0.1]}.")
    if not (callback is None or callable(callback)):
        raise InputError("callback must be a function of (run, row).")
    for key in options.keys() & {"data", "test_data"}:
        whole = as_data(options[key])  # A list of data sets is no grid, but has the clients'.
        options[key] = _each(whole, lambda v: Arrays(v) if Arrays.can_hold(v) else v)
    flags: dict[str, Any] = {
        "algorithms": _names(algorithms),
        "backends": _names(backends),
        "seeds": seeds,
        "device": device,
        "jobs": jobs,
        "cluster": cluster,
        "shard": shard,
    }
    paths = [plugins] if isinstance(plugins, str | os.PathLike) else list(plugins or ())
    folder = None if out is None else Path(out).expanduser()
    path = None if study is None else Path(study).expanduser()
    base = (
        source.study_of(merging.load(path), trust) if path and path.is_dir() else read_study(path)
    )
    tasks = task if task is None or isinstance(task, list | tuple) else [task]
    asked = base.overridden(
        Settings(_grid(options), _grid(tune or {})), paths, out=folder, tasks=tasks, **flags
    )
    given = {
        "study": study,
        **flags,
        "task": task,
        "tune": tune,
        "plugins": paths or None,
        "out": out,
    }
    given = {key: value for key, value in given.items() if value is not None}
    if not force and not shard:
        require_own_page(asked.out)
    saved = run_study(
        asked, _call(given | options), progress, write_own_page, callback, meanwhile=get_ready
    )
    return Results(**vars(saved))


def _names(given: str | Sequence[str] | None) -> Any:
    listed = [given] if isinstance(given, str | Algorithm | Recipe) else given
    if any(not isinstance(name, str) for name in listed or ()):
        raise InputError(
            f"fedreg.bench takes names, with options as keywords, not {given!r}. To give a "
            "recipe its name, use fedreg.register."
        )
    return listed


def _each(value: Any, change: Callable[[Any], Any]) -> Any:
    return list(map(change, value)) if isinstance(value, list) else change(value)


def _grid(options: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {key: value if isinstance(value, list) else [value] for key, value in options.items()}


def _call(arguments: Mapping[str, Any]) -> str:
    """Return the Python that repeats a comparison."""

    def shown(value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    values = {key: _each(value, shown) for key, value in arguments.items()}
    pieces = [f"{k}={v!r}" if k.isidentifier() else f"**{ {k: v}!r}" for k, v in values.items()]
    return f"fedreg.bench({', '.join(pieces)})"
