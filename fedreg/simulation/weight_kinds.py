"""The options `local` and `frozen`: which weights never leave a client, and which never change."""

import fnmatch
from collections.abc import Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from fedreg.config.core_options import RunOptions
from fedreg.data.labels import some
from fedreg.engine.blame import Blame
from fedreg.errors import InputError, suggest
from fedreg.protocol import Kind, Model
from fedreg.protocol.model import BATCH_NORM, GROUP, HEAD

_KEPT: dict[Kind, Kind] = {"trainable": "local", "statistic": "local-statistic"}


def with_options(
    kinds: Mapping[str, Kind], options: RunOptions, model: Model, blame: Blame
) -> dict[str, Kind]:
    """Return the kinds under both options. A weight that both name is frozen.

    A local group takes its statistics along, and a pattern doesn't. No statistic is frozen.
    """
    found = dict(kinds)
    for names, is_group in _chosen("local", options.local, kinds, model, blame):
        kept = (name for name in names if is_group or kinds[name] == "trainable")
        found.update((name, _KEPT.get(kinds[name], kinds[name])) for name in kept)
    for names, _ in _chosen("frozen", options.frozen, kinds, model, blame):
        found.update((name, "frozen") for name in names if kinds[name] in ("trainable", "local"))
    if options.frozen and not {"trainable", "local"} & set(found.values()):
        raise InputError(f"frozen={options.frozen} leaves no weight to train.")
    return found


def _chosen(
    option: str, value: str | None, kinds: Mapping[str, Kind], model: Model, blame: Blame
) -> Iterator[tuple[list[str], bool]]:
    """Yield the weights that each piece of an option's value names, and whether it is a group."""
    for piece in _pieces(value):
        if matches := [name for name in kinds if fnmatch.fnmatchcase(name, piece)]:
            yield matches, False
        elif piece.startswith(GROUP):
            yield _group(option, piece.removeprefix(GROUP), kinds, model, blame), True
        else:
            is_group = piece in (HEAD, BATCH_NORM, "body", "all")
            hint = f" Did you mean {GROUP}{piece}?" if is_group else ""
            raise InputError(
                f"{option}={piece} matches no weight of {blame.labels['model']}: "
                f"{some(list(kinds), longest=None, most=60)}.{hint}"
            )


def frozen_notes(kinds: Mapping[str, Kind], weights: Mapping[str, NDArray[Any]]) -> Iterator[str]:
    """Say how much of a model trains, if some of it is frozen."""
    if frozen := sum(weights[name].size for name, kind in kinds.items() if kind == "frozen"):
        names = [name for name, kind in kinds.items() if kind in ("trainable", "local")]
        yield (
            f"{frozen:,} of the model's numbers are frozen. A client downloads them once, apart "
            "from the rounds. These "
            f"{sum(weights[name].size for name in names):,} train: {some(names, None, 4)}."
        )


def local_obstacle(kinds: Mapping[str, Kind], local: str | None) -> str | None:
    """Return why a group of local weights doesn't divide the model, if it doesn't."""
    if not _is_picked(local):
        return None
    if not {*_KEPT.values()} & {*kinds.values()}:
        return f"local={local} is no weight that this model trains, so no client has its own."
    if "trainable" not in kinds.values():
        return f"local={local} is the whole model, so every client would train alone."
    return None


def local_notes(kinds: Mapping[str, Kind], local: str | None) -> Iterator[str]:
    """Say which weights a group stands for, since fedreg picked them."""
    if _is_picked(local):
        names = [name for name, kind in kinds.items() if kind in _KEPT.values()]
        yield f"The local weights are {some(names, longest=None)}."


def _is_picked(local: str | None) -> bool:
    return any(piece.startswith(GROUP) for piece in _pieces(local)) and local != f"{GROUP}all"


def _pieces(value: str | None) -> list[str]:
    return [piece.strip() for piece in value.split("+")] if value else []


def _group(
    option: str, name: str, kinds: Mapping[str, Kind], model: Model, blame: Blame
) -> list[str]:
    if name == "all":
        return list(kinds)
    label, wanted = blame.labels["model"], HEAD if name == "body" else name
    with blame("model", "weight_groups"):
        groups = model.weight_groups(kinds)
        if unknown := {each for members in groups.values() for each in members} - kinds.keys():
            raise ValueError(f"{min(unknown)!r} is no weight")
    if groups.get(wanted):
        return [each for each in kinds if (each in groups[wanted]) != (name == "body")]
    if wanted == BATCH_NORM:
        hint = " Set batch_norm=true." if getattr(model, "batch_norm", None) is False else ""
        raise InputError(f"{option}={GROUP}{name} needs batch norm, but {label} has none.{hint}")
    if wanted == HEAD:
        raise InputError(
            f"fedreg can't tell the head of {label}. Name its weights with {option}=, or "
            "give the model the method weight_groups. Its weights are: "
            f"{some(list(kinds), most=30)}."
        )
    known = [GROUP + each for each in (*groups, "body", "all")]
    raise InputError(
        f"{option}={GROUP}{name} is no group of weights. {suggest(GROUP + name, known)}"
    )
