"""Pieces of data, and which of them are trained and tested on."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fedreg.data.labels import some
from fedreg.data.split_names import TEST, TRAIN, VALIDATION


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


def divided(
    own: Sequence[Shard], given: Sequence[Shard], notes: list[str]
) -> tuple[list[Shard], list[Shard]]:
    """Return the training and the test shards. The latter are of `given`, if that has any."""

    def of(shards: Sequence[Shard], *splits: str | None) -> list[Shard]:
        return [each for each in shards if each.split in splits]

    train, others = of(own, TRAIN, None), of(own, TEST, VALIDATION)
    if not train:
        train, others = others, []
        notes.append(
            f"Warning: {_origins(train)} is trained on, though it is named as {train[0].split} "
            "data."
        )
    rest = list(given or others)
    test = of(rest, TEST) or of(rest, VALIDATION) or rest
    if test and test[0].split == VALIDATION and not given:
        notes.append(f"The validation rows in {_origins(test)} are used as test rows.")
    used = {(each.origin, each.split) for each in (*train, *test)}
    unused = [each for each in (*own, *given) if (each.origin, each.split) not in used]
    for split in dict.fromkeys(each.split for each in unused):
        where = _origins(of(unused, split))
        why = "" if where == _origins(test) else f": the test rows are those of {_origins(test)}"
        notes.append(f"The {split or 'other'} rows in {where} are unused{why}.")
    return train, test


def _origins(shards: Sequence[Shard]) -> str:
    return some(list(dict.fromkeys(each.origin for each in shards)), longest=None, most=3)
