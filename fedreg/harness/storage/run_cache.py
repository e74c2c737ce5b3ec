"""The cache of saved runs: which to reuse, which to resume, and where a new one goes."""

import collections
import hashlib
import json
import re
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NotRequired, TypedDict

from fedreg.errors import InputError, NewerFormat
from fedreg.harness.storage.fingerprint import UNKEYED, Fingerprint
from fedreg.notes import warning
from fedreg.registry import code_hashes, own_modules
from fedreg.results import frozen_weights
from fedreg.results.files import CLIENTS, FORMAT, INPUTS, MANIFEST, PERSONAL, PICTURE, WEIGHTS
from fedreg.results.record import Outcome, RunRecord, Segment, option_of
from fedreg.saving import safe, sha256_of, unused, write_whole
from fedreg.simulation.storage import checkpoint

CHECKPOINTS_KEPT = 2
KEY_DIGITS = 12


class Manifest(TypedDict):
    """The content of run.json."""

    format: int
    key: str
    code: str
    rounds: int
    outcome: Outcome | None
    options: dict[str, Any]
    stints: list[Segment]
    files: dict[str, str]
    """The SHA-256 of each, by name."""
    modules: NotRequired[dict[str, str]]
    """The SHA-256, by path, of each of the user's files that it ran or read, and that `code` lacks.

    With a plugin's parts, it has the imported libraries' versions too.
    """
    place: NotRequired[str]
    """A hash of the folders from which those were found."""


class SavedRun:
    """One run's folder. Its manifest says what the run is, and once it has ended, how."""

    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path, self.manifest = path, manifest

    def checkpoints(self) -> dict[int, Path]:
        """Return the checkpoints by round, the latest first."""
        files = self.path.glob("checkpoint-*.safetensors")
        found = {int(m[0]): file for file in files if (m := re.search(r"\d+$", file.stem))}
        return dict(sorted(found.items(), reverse=True))

    def add_segment(self, round: int, place: dict[str, Any]) -> None:
        """Record that a process takes the run up after some rounds."""
        earlier = [each for each in self.manifest["stints"] if each["after_round"] < round]
        segment = typing.cast(Segment, {"after_round": round, "contended": False, **place})
        self.manifest["stints"] = [*earlier, segment]

    def add_modules(self, modules: Mapping[str, str]) -> None:
        """Record some files that the run has loaded. A library gets its version here."""
        modules = {k: v or own_modules.hash_now(k) or "" for k, v in modules.items()}
        modules = {path: sha256 for path, sha256 in modules.items() if sha256}
        earlier = self.manifest.get("modules", {})
        self.manifest["modules"] = own_modules.joined([*earlier.items(), *modules.items()])

    def save_checkpoint(self, round: int, content: Iterable[bytes], is_contended: bool) -> None:
        """Add a checkpoint, and only then let old ones go."""
        self.manifest["stints"][-1]["contended"] = is_contended
        self._write()
        write_whole(self.path / f"checkpoint-{round}.safetensors", content)
        older = [file for at, file in self.checkpoints().items() if at <= round]
        for file in (*older[CHECKPOINTS_KEPT:], *self.path.glob(".*.partial")):
            file.unlink()

    def save_file(self, name: str, content: bytes | Iterable[bytes]) -> None:
        """Add one of the files of a run that is about to finish."""
        write_whole(self.path / name, content)
        self.manifest["files"][name] = sha256_of(self.path / name)

    def finish(self, outcome: Outcome, is_contended: bool) -> Outcome:
        """Save how the run ended. Return that, with the names of its folder and files."""
        segments = self.manifest["stints"]
        segments[-1]["contended"] = is_contended
        outcome["timing"]["contended"] = any(each["contended"] for each in segments)
        self.manifest["outcome"] = outcome
        self._write()
        return self.outcome()

    def outcome(self) -> Outcome:
        """Return the fields that a finished run gives its record."""
        manifest, name = self.manifest, self.path.name
        assert manifest["outcome"] is not None
        paths = {file: f"runs/{name}/{file}" for file in manifest["files"]}
        return {
            **manifest["outcome"],
            "id": name,
            "weights": paths[WEIGHTS],
            "picture": paths.get(PICTURE),
            "clients_file": paths.get(CLIENTS),
            "code": manifest["code"],
            "stints": manifest["stints"],
        }

    def damaged_files(self) -> Iterator[Path]:
        """Yield the files of a finished run that are not as they were saved."""
        for name, sha256 in self.manifest["files"].items():
            file = self.path / name
            if not file.is_file() or sha256_of(file) != sha256:
                yield file
            elif name == WEIGHTS:
                yield from frozen_weights.missing(file, self.path.parents[1])

    def _write(self) -> None:
        write_whole(self.path / MANIFEST, json.dumps(self.manifest, allow_nan=False).encode())


class RunCache:
    """The folder `runs`. A finished run in it is never changed."""

    def __init__(self, path: Path, say: Callable[[str], None]) -> None:
        self._path, self._say = path, say
        self._first_seen: dict[str, str] = {}
        """The hash that each module had in the first of this study's runs that loaded it."""
        self._folders = collections.defaultdict(list)
        for folder in path.iterdir() if path.is_dir() else ():
            if name := re.fullmatch(rf".*-([0-9a-f]{{{KEY_DIGITS}}})-\d+", folder.name):
                self._folders[name[1]].append(folder)

    def finished(
        self,
        record: RunRecord,
        fingerprint: Fingerprint,
        place: str,
        inputs: bytes,
        saves_personal: bool,
    ) -> Outcome | None:
        """Return the outcome of this very run, if it is here and whole.

        Data with other names or units can give the same numbers, and so the same run. But that run
        then has other `inputs` for its predictions, and is finished again from its checkpoint.
        """
        digest = hashlib.sha256(inputs).hexdigest()
        for saved in self._usable(record, fingerprint, place):
            files = saved.manifest["files"]
            if files.get(INPUTS, digest) != digest or (saves_personal and PERSONAL not in files):
                continue
            if saved.manifest["outcome"] and saved.manifest["rounds"] == fingerprint.rounds:
                damaged = next(saved.damaged_files(), None)
                if damaged is None:
                    self.edited(saved)
                    return saved.outcome()
                self._say(warning(f"{damaged} is missing or damaged, so it is made again."))
        return None

    def edited(self, saved: SavedRun) -> list[str]:
        """Return a run's modules that have changed since, or that an earlier run had otherwise."""
        return [
            path
            for path, sha256 in saved.manifest.get("modules", {}).items()
            # A module of another machine's may not be here.
            if {self._first_seen.setdefault(path, sha256), own_modules.hash_now(path) or sha256}
            != {sha256}
        ]

    def open(
        self, record: RunRecord, fingerprint: Fingerprint, place: str
    ) -> tuple[SavedRun, int, BinaryIO | None]:
        """Return a run's folder, and the round and open file of the checkpoint to start from."""
        usable = self._usable(record, fingerprint, place)
        source, round, content = self._latest(fingerprint, usable)
        key, code, rounds = fingerprint
        if source and source.manifest["code"] != code:
            code = "+".join(dict.fromkeys([*source.manifest["code"].split("+"), code]))
        manifest: Manifest = {
            "format": FORMAT,
            "key": key,
            "code": code,
            "rounds": rounds,
            "outcome": None,
            "options": record["options"],
            "stints": source.manifest["stints"] if source else [],
            "files": {},
            "modules": source.manifest.get("modules", {}) if source else {},
            "place": place,
        }
        for saved in usable:
            theirs = saved.manifest
            if (theirs["code"], theirs["rounds"], theirs["outcome"]) == (code, rounds, None):
                return SavedRun(saved.path, manifest), round, content
        name = safe(f"{record['algorithm']}-{record['backend']}-{record['task']}")
        folders = self._folders[key[:KEY_DIGITS]]
        pattern = f"{name}-seed{record['seed']}-{key[:KEY_DIGITS]}-{{}}"
        folders.append(unused(self._path, pattern, taken=folders))
        return SavedRun(folders[-1], manifest), round, content

    def _latest(
        self, fingerprint: Fingerprint, usable: list[SavedRun]
    ) -> tuple[SavedRun | None, int, BinaryIO | None]:
        found = [(at, file, each) for each in usable for at, file in each.checkpoints().items()]
        for round, file, saved in sorted(found, key=lambda each: -each[0]):
            if round > fingerprint.rounds:
                continue
            try:
                stored = checkpoint.read(file)[1]
                if (stored["key"], stored["round"]) != (fingerprint.key, round):
                    raise InputError(f"{file} is another run's or round's.")
            except NewerFormat:
                raise
            except InputError as error:
                self._say(warning(f"{error} The run goes on from before it."))
            else:
                return saved, round, file.open("rb")
        return None, 0, None

    def _usable(self, record: RunRecord, fingerprint: Fingerprint, place: str) -> list[SavedRun]:
        """Return the saved runs that differ from one in their rounds at most, newest first."""
        reuse = option_of(record, "bench", "reuse")
        if reuse == "none":
            return []
        folders = sorted(self._folders[fingerprint.key[:KEY_DIGITS]], key=_number, reverse=True)
        saved = [each for each in map(self._read, folders) if each]
        alike = [each for each in saved if each.manifest["key"] == fingerprint.key]
        changes = [change for each in alike if (change := _mark_if_changed(each, place))]
        exact = [each for each in alike if each.manifest["code"] == fingerprint.code]
        if reuse == "any-code":
            return [*exact, *(each for each in alike if each not in exact and _agree(each, record))]
        if alike and not exact:
            self._say(
                f"{''.join(changes[:1])}Runs that were saved with other code, versions or --device "
                "are not reused. To take them anyway, add --set reuse=any-code."
            )
        return exact

    def _read(self, folder: Path) -> SavedRun | None:
        file = folder / MANIFEST
        try:
            manifest = json.loads(file.read_bytes())
            if manifest["format"] > FORMAT:
                raise NewerFormat(file, manifest["format"], FORMAT)
            if missing := Manifest.__required_keys__ - manifest.keys():
                raise KeyError(missing)
        except NewerFormat:
            raise
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError, TypeError) as error:
            self._say(warning(f"{file} is damaged ({type(error).__name__}), so it is not used."))
            return None
        return SavedRun(folder, manifest)


def _mark_if_changed(saved: SavedRun, place: str) -> str | None:
    """If a run's modules may not be those of a new run, give it another `code`, and say why."""
    manifest = saved.manifest
    modules = manifest.pop("modules", {})
    changed = [path for path, sha256 in modules.items() if own_modules.hash_now(path) != sha256]
    own = [path for path in modules if not path.startswith(own_modules.LIBRARY)]
    if not changed and (not own or manifest.get("place") == place):
        manifest["modules"] = modules
        return None
    manifest["code"] += f"+{code_hashes.hash_of(modules)[:16]}"
    if changed:
        return f"{changed[0].removeprefix(own_modules.LIBRARY)} has changed, or is not here. "
    return f"From this folder, an import may find another file than {own[0]}. "


def _agree(saved: SavedRun, record: RunRecord) -> bool:
    """Return whether the options that both have are equal. A key leaves out the defaults."""
    ours, theirs = record["options"], saved.manifest["options"]
    shared = ours.keys() & theirs.keys()
    return all(ours[k] == theirs[k] for k in shared if k not in UNKEYED)


def _number(folder: Path) -> int:
    return int(folder.name.rpartition("-")[2])
