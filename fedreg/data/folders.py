"""Which of a folder's files hold the data, and what their names say: split and client."""

import collections
import re
import urllib.parse
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from fedreg.data.checked_open import entries_in, require_size
from fedreg.data.formats import detect, idx
from fedreg.data.image_folders import shards_of_images
from fedreg.data.read_options import ReadOptions
from fedreg.data.shards import (
    TEST,
    TRAIN,
    VALIDATION,
    Shard,
    parse_split,
    splits_of_paths,
    whole_split,
)
from fedreg.errors import InputError, Question
from fedreg.notes import Note, warning
from fedreg.printing import some

DEEPEST = 5
_SHARD = re.compile(r"[-_.]?\d+-of-(\d+).*|^part(-\d{5}.*|\.\d+)|[-_]0{6}\d{6}$")
_CLIENT = re.compile(r"(?i).*(client|site|user|hospital|silo|node|party)[-_.]?\d+-of-.*")
HUB_SHARD = re.compile(r"\d{4}\.parquet")
"""Hugging Face's converted data sets have these, in CONFIG/SPLIT."""
_PREFERRED = (detect.LEAF, detect.IDX, detect.TABLES)
"""Near the top of a folder these outrank any other files, the last of them most."""


class _Named(NamedTuple):
    file: Path
    split: str | None
    rest: tuple[str, ...]
    """The names in its path, without the words for the split and the shard."""


def files_of(path: Path, options: ReadOptions, notes: list[str]) -> list[Shard]:
    """Return a file by itself, or the data files in a folder."""
    if not path.is_dir():
        _note_missing_shards([path], notes)
        return [Shard(str(path), path, name=parse_split(detect.stem_of(path))[1])]
    passed: list[Path] = []
    families = _walk(path, DEEPEST, options, passed)
    family = _main_family(path, families)
    files = _without_packed_copies([file for file in families if families[file] == family])
    shards = []
    if family in (detect.IMAGES, *detect.TABULAR) and set(families.values()) & {*detect.TABULAR}:
        shards = _tables(path, files, families, options, notes)
    if not shards and family == detect.IMAGES:
        shards = shards_of_images(path, files, options.split_names, notes)
    elif not shards:
        shards = _named(path, dict.fromkeys(files), options.split_names, notes)
    used = {file for each in shards for file in (each.content, *(each.beside or {}).values())}
    if shards[0].format != detect.IMAGES:  # Those are read one at a time, and may shrink.
        _note_missing_shards(files, notes)
        require_size(path, sum(file.stat().st_size for file in used))
    else:
        used |= set(files)
    if images := shards[0].images:
        places = {
            each
            for folder in {f.parent for f in images.files}
            for each in (folder, *folder.parents)
        }
        used |= {each for each in passed if each.absolute() in places}
        used |= {each for each in families if families[each] == detect.IMAGES}
    if passed := [each for each in (*passed, *families) if each not in used]:
        is_data = any(families.get(each, "a folder") for each in passed)
        listed = some(sorted(str(each.relative_to(path)) for each in passed))
        notes.append(Note(f"Unused in {path}: {listed}.", "warning" if is_data else "info"))
    return _one_set(shards) if family in (detect.IDX, detect.SQLITE) else shards


def _tables(
    folder: Path,
    files: list[Path],
    families: dict[Path, str | None],
    options: ReadOptions,
    notes: list[str],
) -> list[Shard]:
    """Return the tables with what belongs to them, or none if `files` are read by themselves."""
    family = str(families[files[0]])
    if options.has_free_text and family not in (detect.TABLES, detect.WORKBOOK):
        return []
    from fedreg.data import table_folders  # pyarrow is slow to import.
    from fedreg.data.image_names import ImageFolder

    images = ImageFolder(folder)
    if options.image_column and (
        found := table_folders.tables_of_images(images, families, family, options)
    ):
        shards = _named(folder, dict.fromkeys(found), options.split_names, notes)
        return [each._replace(images=images) for each in shards]
    if family == detect.IMAGES:
        return []
    workbooks = [file for file in families if families[file] == detect.WORKBOOK]
    if workbooks and family == detect.TABLES:
        files = sorted([*files, *table_folders.workbooks_like(files, workbooks, options)])
    pairs = table_folders.paired(folder, files, families, options)
    return _named(folder, pairs, options.split_names, notes, table_folders.without_role)


def _walk(
    folder: Path, depth: int, options: ReadOptions, passed: list[Path]
) -> dict[Path, str | None]:
    """Return each file's family. Beside training data, only the folders of splits count."""
    (files, folders), names_splits = entries_in(folder), options.split_names
    families = {file: detect.family_of(file) for file in files}
    splits = [each for each in folders if names_splits and parse_split(each.name)[0]]
    has_train = any(whole_split(f.name) == TRAIN and not _is_class(f) for f in splits)
    is_top = has_train or any(
        family in _PREFERRED and not (names_splits and _is_for_scoring(file))
        for file, family in families.items()
    )
    for each in folders:
        if depth and (each in splits or not is_top or options.file_names):
            families |= _walk(each, depth - 1, options, passed)
        else:
            passed.append(each)
    return families


def _is_for_scoring(file: Path) -> bool:
    return parse_split(detect.stem_of(file))[0] in (TEST, VALIDATION)


def _is_class(folder: Path) -> bool:
    """A folder `train` may hold pictures of trains."""
    return any(detect.family_of(file) == detect.IMAGES for file in entries_in(folder)[0][:5])


def _main_family(folder: Path, families: dict[Path, str | None]) -> str:
    sizes: collections.Counter[str] = collections.Counter()
    for file, family in families.items():
        if family:
            sizes[family] += file.stat().st_size
    if not sizes:
        held = some([each.name for each in families]) or "no files"
        raise InputError(f"{folder} is a folder without data files. It holds: {held}.")
    near = {family for file, family in families.items() if file.parent in (folder, folder / TRAIN)}
    return next((f for f in reversed(_PREFERRED) if f in near), sizes.most_common(1)[0][0])


def _without_packed_copies(files: list[Path]) -> list[Path]:
    present = set(files)
    return [f for f in files if detect.unpacked_name(f) == f or f.with_suffix("") not in present]


def _named(
    folder: Path,
    beside: Mapping[Path, Mapping[str, Path] | None],
    names_splits: bool,
    notes: list[str],
    without_role: Callable[[str], str] = str,
) -> list[Shard]:
    """Return the files with their splits and clients. Beside named splits, no other file counts."""
    files = list(beside)
    paths = [(*file.relative_to(folder).parts[:-1], detect.stem_of(file)) for file in files]
    paths = [
        path if beside[file] is None else tuple(map(without_role, path))
        for file, path in zip(files, paths, strict=True)
    ]
    _refuse_twins(folder, files, paths)
    constants = {file: _constants(path[:-1]) for file, path in zip(files, paths, strict=True)}
    if is_partitioned := all(constants.values()):
        # The files of one partitioned table have names that mean nothing.
        paths = [(*(name for name in path[:-1] if "=" not in name), "") for path in paths]
    shared = _shared_levels([path[:-1] for path in paths])
    unsharded = [(*p[shared:-1], _unsharded(f, p)) for f, p in zip(files, paths, strict=True)]
    found = splits_of_paths(unsharded, names_splits)
    splits = {split for split, _ in found}
    is_complete = TRAIN in splits and (
        TEST in splits or (names_splits and (folder / TRAIN).is_dir())
    )
    kept = [
        _Named(file, split, rest)
        for file, (split, rest) in zip(files, found, strict=True)
        if split or not is_complete
    ]
    if names_splits and not is_complete:
        _refuse_unnamed(folder, [each.file for each in kept if not each.split], paths)
    trained = {each.rest for each in kept if each.split in (TRAIN, None)}
    tested = [each for each in kept if each.split in (TEST, VALIDATION)]
    if tested and trained:
        listed = some([str(each.file.relative_to(folder)) for each in tested], longest=None, most=3)
        note = f"By their names, these files in {folder} are not trained on: {listed}."
        if TRAIN not in splits and any(each.rest and each.rest not in trained for each in tested):
            note = warning(f"{note} If they are clients like the others, set split_names=false.")
        notes.append(note)
    shards = _with_clients(kept, trained or {each.rest for each in kept})
    shards = [each._replace(beside=beside[each.content]) for each in shards]
    if is_partitioned:
        has_clients = len({each.rest for each in kept}) > 1
        return [
            s._replace(client=s.client if has_clients else None, constants=constants[s.content])
            for s in shards
        ]
    return shards


def _constants(folders: tuple[str, ...]) -> dict[str, str]:
    """Return the columns that names such as `year=2024` give, as Spark and Arrow write them."""
    pairs = (map(urllib.parse.unquote, name.split("=", 1)) for name in folders if "=" in name)
    return {key: "" if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}


def _unsharded(file: Path, path: tuple[str, ...]) -> str:
    """Return the last name of a path, without what only numbers a shard."""
    if len(path) > 2 and HUB_SHARD.fullmatch(file.name) and parse_split(path[-2])[0]:
        return ""
    return path[-1] if _CLIENT.match(path[-1]) else _SHARD.sub("", path[-1])


def _refuse_unnamed(folder: Path, unnamed: list[Path], paths: list[tuple[str, ...]]) -> None:
    """Beside a file that is named as training data, one that names no split may be for testing."""
    named = ["/".join(path) for path in paths if parse_split(path[-1])[0] == TRAIN]
    others = [f for f in unnamed if parse_split(detect.stem_of(f))[0] != TRAIN]
    if named and others:
        raise Question(
            f"{folder}: {min(named, key=len)} is named as training data, but the name of "
            f"{others[0].relative_to(folder)} gives no split. If it is test data, put the word "
            "test in its name, or give each to --data and --test-data.",
            {"all the files are trained on": "split_names=false"},
        )


def _refuse_twins(folder: Path, files: list[Path], paths: list[tuple[str, ...]]) -> None:
    for path, count in collections.Counter(paths).most_common(1):
        if count > 1:
            twins = " and ".join(f.name for f, p in zip(files, paths, strict=True) if p == path)
            raise InputError(f"{folder} has the same data twice, it seems: {twins}. Remove one.")


def _with_clients(files: list[_Named], trained: set[tuple[str, ...]]) -> list[Shard]:
    """The client is the outermost name in which the training files differ."""
    level = _shared_levels(list(trained))
    if len(trained) == 1:
        # One name that is no more than a name is still a client's.
        is_plain = all(each.rest == (detect.stem_of(each.file),) for each in files)
        level = 0 if is_plain else DEEPEST + 1
    has_clients = any(level < len(each.rest) for each in files if each.split in (TRAIN, None))
    shards = []
    for file, split, rest in files:
        client = rest[level] if level < len(rest) else None
        if has_clients and client is None and split in (TRAIN, None):
            client = detect.stem_of(file)
        shards.append(Shard(str(file), file, split, client, name="/".join(rest[level:] or rest)))
    return shards


def _one_set(shards: list[Shard]) -> list[Shard]:
    """Several databases, or pairs of IDX files, are other data sets rather than clients."""
    firsts: dict[str | None, Shard] = {}
    for each in shards:
        first = firsts.setdefault(each.split, each._replace(client=None)).content
        if each.content not in idx.idx_pair(first).values():
            raise InputError(
                f"{first} and {each.origin} could each be the data. Name one with --data."
            )
    return list(firsts.values())


def _shared_levels(paths: list[tuple[str, ...]]) -> int:
    """Return how many names all the paths start with."""
    is_shared = [len(set(names)) == 1 for names in zip(*paths, strict=False)]
    return [*is_shared, False].index(False)


def _note_missing_shards(files: list[Path], notes: list[str]) -> None:
    sets = collections.defaultdict(list)
    for file in files:
        if (shard := _SHARD.search(file.name)) and shard[1] and not _CLIENT.match(file.name):
            sets[file.parent, file.name[: shard.start()], int(shard[1])].append(file)
    for (_, _, count), present in sets.items():
        if len(present) < count:
            notes.append(
                warning(
                    f"{present[0]} is one of {count} shards, but only {len(present)} of them "
                    "is read. Name a folder that has them all."
                )
            )
