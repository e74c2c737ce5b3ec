"""Making a run's model again from its folder, in this process and on the CPU."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fedreg.config.core_options import RunOptions
from fedreg.data import cache
from fedreg.data.new_rows.rows import Inputs, spec_in
from fedreg.engine.backend import Backend
from fedreg.engine.blame import Blame
from fedreg.errors import BelongsElsewhere, InputError, NotOnBackend
from fedreg.notes import warning
from fedreg.prediction.description import Description, Origin, code_of
from fedreg.protocol import DataSpec, Tensors
from fedreg.registry import catalog, serialize, single_file
from fedreg.registry.catalog import Catalog
from fedreg.registry.model_function import ModelFunction
from fedreg.results import files, frozen_weights
from fedreg.results.record import RunRecord
from fedreg.saving import sha256_of
from fedreg.simulation.setup.build import context_of
from fedreg.simulation.setup.weight_kinds import initial_weights


class SavedModel:
    """A run's model, with the server's weights."""

    def __init__(
        self,
        folder: Path,
        trust: bool = False,
        named: Sequence[Path] = (),
        origin: Origin | None = None,
    ) -> None:
        """Load the model in a run's folder. `origin` is for a run that didn't save its own.

        Its source runs only if this user has trained it, has `named` its file, or gives `trust`.
        """
        self._folder, self.id, self.notes = folder, folder.resolve().name, list[str]()
        self._hashes: dict[str, str | None] = dict.fromkeys(f.name for f in folder.iterdir())
        if files.MANIFEST in self._hashes:  # A private model is given away without it.
            self._hashes = files.read_json(folder / files.MANIFEST)["files"]
            if files.MODEL not in self._hashes:
                raise InputError(
                    f"The run {self.id} is from an earlier fedreg, which saved its weights but not "
                    "the model's description, the class names, or the columns' scaling and "
                    "categories. To get those, run its fedreg bench again, without reuse=any-code."
                )
        self.inputs: Inputs = files.read_json(self.checked(files.INPUTS))
        self.description: Description = files.read_json(self.checked(files.MODEL))
        if not (origin := self.description.get("run", origin)):
            raise InputError(
                f"The run {self.id} is from an earlier fedreg. Name its results' folder."
            )
        self._run = run = origin
        if not trust:
            self._require_trust(named)
        spec = spec_in(self.inputs)
        with self._models() as models:
            self.backend, model, self.blame = self._make(models, spec)
        options = RunOptions(local=self.description["local"], frozen=self.description.get("frozen"))
        self.initial, kinds, _ = initial_weights(model, self.blame, spec, options, run["seed"])
        self.stored = saved = frozen_weights.whole(
            self.checked(files.WEIGHTS), folder.resolve().parents[1]
        )
        self.weights = self.fitting(
            {k: v for k, v in saved.items() if k not in model.weight_aliases()}
        )
        self.local = [name for name in kinds if name not in self.weights]
        """The weights that only a client has."""
        if lacked := sorted(name for name in self.local if not kinds[name].startswith("local")):
            raise self._changed(lacked[0])
        self.ctx = context_of(self.backend, model, kinds, spec, run["clients"])

    @classmethod
    def of(
        cls, run: RunRecord, home: Path, trust: bool = False, named: Sequence[Path] = ()
    ) -> "SavedModel":
        """Load the model of one of some results' runs."""
        home = Path(run.get("home", home))  # A shard's runs are in a folder of their own.
        if (manifest := files.file_of({**run, "home": str(home)}, files.MANIFEST)) is None:
            lacked = Path(home, files.RUNS, str(run["id"]), files.MANIFEST)
            raise InputError(f"{lacked} is missing. A model needs its run's whole folder.")
        origin = Origin(backend=run["backend"], seed=run["seed"], clients=run["data"]["clients"])
        return cls(manifest.parent, trust, named, origin)

    def _require_trust(self, named: Sequence[Path]) -> None:
        source, name = self.description["source"], self.description["name"]
        if not source and not single_file.names_a_function(name):
            return
        code = code_of(source) if source else b""
        if code in (code_of(single_file.read(path)) for path in named):
            return
        if not code or cache.recalled("trained", code) is None:
            raise InputError(
                f"The model of the run {self.id} is Python code in {self._folder / files.MODEL}, "
                "which you haven't trained here. If you trust whoever did, add --trust, or in "
                "Python trust=True. If you have the same file, name it with --plugin."
            )

    def has(self, name: str) -> bool:
        """Return whether the run saved a file."""
        return name in self._hashes

    def checked(self, name: str) -> Path:
        """Return one of the run's files, if it is as it was saved."""
        if not (path := self._folder / name).is_file():
            raise InputError(f"{path} is missing. A model needs its run's whole folder.")
        if self._hashes.get(name) not in (None, sha256_of(path)):
            raise InputError(f"{path} is damaged: its checksum differs from that in run.json.")
        return path

    def fitting(self, weights: Mapping[str, Any]) -> Tensors:
        """Return saved weights on the back end, if the model still has such weights."""
        for name, value in weights.items():
            if name not in self.initial or self.initial[name].shape != value.shape:
                raise self._changed(name)
        return dict(self.backend.put(dict(weights)))

    def _changed(self, name: str) -> InputError:
        return InputError(f"The run's weight {name} doesn't fit {self.blame.labels['model']} now.")

    @contextlib.contextmanager
    def _models(self) -> Iterator[Catalog]:
        """Yield the catalog that has the model. One from a single file runs as it was saved."""
        if not (source := self.description["source"]):
            yield catalog.load()
            return
        # Their back ends say which can run a model that is written for another.
        built_in = [each for each in catalog.load().plugins if each.is_built_in]
        with (
            tempfile.TemporaryDirectory(prefix="fedreg-model-") as scratch,
            single_file.isolated(source, Path(scratch)) as origin,
        ):
            yield Catalog([*built_in, serialize.unpack(origin, Path(scratch))])

    def _make(self, models: Catalog, spec: DataSpec) -> tuple[Backend, Any, Blame]:
        """Make the model on the run's back end, or on another that has it if that can't be used."""
        known, described, name = catalog.load(), self.description, self.description["name"]
        is_ours = described["plugin"]["package"] == "fedreg"
        problem = InputError("No back end is installed.")
        waiting = self._backends(known)
        while waiting:
            backend_name = waiting.pop(0)
            try:
                meant = known.built_in_name("model", name) if is_ours else name
                found = models.find("model", meant, backend_name)
                blame = Blame({"model": str(found)})
                backend = known.find("backend", backend_name).load()("cpu", owns_process=False)
                with blame("model", "being made"):
                    model = found.load()(**described["options"])
                    if isinstance(model, ModelFunction):
                        model = model.build(
                            str(found), backend, backend_name, spec, self._run["seed"]
                        )
            except NotOnBackend as error:
                problem = error
                if isinstance(error, BelongsElsewhere) and not known.missing(error.home):
                    waiting.insert(0, error.home)
                continue
            if not found.plugin.is_built_in and found.plugin.source != _source_of(described):
                self.notes.append(
                    warning(
                        f"the model was trained with {_source_of(described)}, and is now from "
                        f"{found.plugin.source}."
                    )
                )
            return backend, model, blame
        raise InputError(f"{problem} The run was on {self._run['backend']}.")

    def _backends(self, known: Catalog) -> list[str]:
        """Return those that can run in this process, the nearest to the run's own first."""
        names, own = known.names("backend"), self._run["backend"]
        nearest = [own, known.find("backend", own).entry.framework] if own in names else []
        return [
            name
            for name in dict.fromkeys([*nearest, *catalog.DEFAULT_BACKENDS])
            if name in names
            and not known.find("backend", name).entry.python
            and not known.missing(name)
        ]


def _source_of(described: Description) -> str:
    return "{package} {version}".format(**described["plugin"]).strip()
