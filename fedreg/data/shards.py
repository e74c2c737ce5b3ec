"""Pieces of data, the names that give their splits, and which are trained and tested on."""

import functools
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fedreg.notes import warning
from fedreg.printing import some

TRAIN, VALIDATION, TEST = "train", "validation", "test"
_SPLITS = {
    **dict.fromkeys(["train", "training", "trainval", "trn"], TRAIN),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev", "eval"], VALIDATION),
    **dict.fromkeys(["evaluation", "holdout", "heldout", "hold_out", "held_out"], VALIDATION),
    **dict.fromkeys(["hold-out", "held-out"], VALIDATION),
    **dict.fromkeys(["test", "testing", "tst", "t10k"], TEST),
}
SPLIT_SUFFIXES = {
    **dict.fromkeys([".train", ".trn", ".tra", ".tr"], TRAIN),
    **dict.fromkeys([".val", ".valid", ".dev"], VALIDATION),
    **dict.fromkeys([".test", ".tst", ".tes", ".te", ".t"], TEST),
}
"""The endings that UCI's and LIBSVM's files have."""
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_LETTER = r"[^\W\d_]"
_WORD = re.compile(
    rf"(?<!{_LETTER})((?a:{'|'.join(_SPLITS)}))([-_ .\0]?(data|set|dataset|split))?(?!{_LETTER})",
    re.IGNORECASE,
)
_TWINS = ((TRAIN, TEST), (TEST, TRAIN), ("training", TEST), (TEST, "training"))
_JOINTS = "-_ .\0"


class Shard(NamedTuple):
    """A file, or some rows that were read, with what names have told of it."""

    origin: str
    content: Any
    split: str | None = None
    client: str | None = None
    label: str | None = None
    format: str | None = None
    """A file's format, once that is known."""
    constants: Mapping[str, str] | None = None
    """The columns that its folders give, with names such as `year=2024`."""
    name: str = ""
    """Its path in its folder, without the split, the suffix and what all the files share."""
    beside: Mapping[str, Path] | None = None
    """For a table of features only, the files with its other columns, by their roles."""
    images: Any = None
    """For a table that names images, the folder that has them."""
    sheet: str | None = None
    """For a workbook with a sheet for each split, that of this split."""
    table: Any = None
    """Its table, if that had to be read early."""


def parse_split(name: str, others: Collection[str] = ()) -> tuple[str | None, str]:
    """Return the split that a word of `name` gives, and the rest of the name.

    So `contest` is no split, unless `contrain` is among the `others`, which are in lower case.
    """
    words, lower = _CAMEL.sub("\0", name), name.lower()
    for word, twin in _TWINS:
        if word in lower and lower.replace(word, twin) in others:
            words = re.sub(f"(?i){word}(ing)?", "\0\\g<0>\0", words)
    matches = list(_WORD.finditer(words))
    if not matches:
        return None, name
    before, after = words[: matches[-1].start()], words[matches[-1].end() :].strip(_JOINTS)
    if after and len({_SPLITS[each[1].casefold()] for each in matches}) > 1:
        return None, name  # As in train_test_network.
    rest = f"{before}{after}".strip(_JOINTS).replace("\0", "")
    return _SPLITS[matches[-1][1].casefold()], rest


def whole_split(name: str) -> str | None:
    """Return the split that `name` gives, if it says nothing else."""
    split, rest = parse_split(name)
    return None if rest else split


def splits_of_paths(
    paths: list[tuple[str, ...]], names_splits: bool
) -> list[tuple[str | None, tuple[str, ...]]]:
    """Return each path's split, and its names without the words for that."""
    names = {name.lower() for path in paths for name in path}
    parse = functools.cache(lambda name: parse_split(name, names))
    has_train = any(parse(name)[0] == TRAIN for path in paths for name in path)

    def split_of(path: tuple[str, ...]) -> tuple[str | None, tuple[str, ...]]:
        parsed = list(map(parse, path))
        whole = [split for split, rest in reversed(parsed) if split and not rest]
        # Without training data beside them, dev_1 and val_d_oise are clients.
        worded = [s for s, _ in parsed if s and (has_train or s != VALIDATION)]
        split = next(iter(whole + worded), None)
        rests = [rest if s == split else name for name, (s, rest) in zip(path, parsed, strict=True)]
        return split, tuple(filter(None, rests))

    found = list(map(split_of, paths))
    if names_splits and {split for split, _ in found} != {TRAIN, None}:
        return found
    is_top = names_splits and any(len(path) > 1 and path[0] == TRAIN for path in paths)
    return found if is_top else [(None, tuple(filter(None, path))) for path in paths]


def divided(
    shards: Sequence[Shard], given: Sequence[Shard], notes: list[str]
) -> tuple[list[Shard], list[Shard]]:
    """Return the training and the test shards. The latter are of `given`, if that has any."""

    def of(shards: Sequence[Shard], *splits: str | None) -> list[Shard]:
        return [each for each in shards if each.split in splits]

    train, others = of(shards, TRAIN, None), of(shards, TEST, VALIDATION)
    if not train:
        train, others = others, []
        notes.append(
            warning(
                f"{_origins(train)} is trained on, though it is named as {train[0].split} data."
            )
        )
    rest = list(given or others)
    test = of(rest, TEST) or of(rest, VALIDATION) or rest
    if test and test[0].split == VALIDATION and not given:
        notes.append(f"The validation rows in {_origins(test)} are used as test rows.")
    used = {(each.origin, each.split) for each in (*train, *test)}
    unused = [each for each in (*shards, *given) if (each.origin, each.split) not in used]
    for split in dict.fromkeys(each.split for each in unused):
        where = _origins(of(unused, split))
        why = "" if where == _origins(test) else f": the test rows are those of {_origins(test)}"
        notes.append(f"The {split or 'other'} rows in {where} are unused{why}.")
    return train, test


def _origins(shards: Sequence[Shard]) -> str:
    return some(list(dict.fromkeys(each.origin for each in shards)), longest=None, most=3)
