"""A run's first weights, and which of them are local or frozen."""

import fnmatch
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg.config.core_options import RunOptions
from fedreg.data.initial_weights import replace_weights
from fedreg.engine.blame import Blame
from fedreg.errors import InputError, suggest
from fedreg.printing import some
from fedreg.protocol import DataSpec, Kind, Model
from fedreg.protocol.model import BATCH_NORM, GROUP, HEAD
from fedreg.protocol.options import values_of
from fedreg.protocol.records import EXTRAS
from fedreg.streams import Purpose, Streams

_KEPT: dict[Kind, Kind] = {"trainable": "local", "statistic": "local-statistic"}


class Start(NamedTuple):
    """The weights before the first round."""

    weights: dict[str, NDArray[Any]]
    kinds: dict[str, Kind]
    notes: list[str]


def initial_weights(
    model: Model,
    blame: Blame,
    data: DataSpec,
    options: RunOptions,
    seed: int,
    remade: Callable[[int], Model] | None = None,
) -> Start:
    """Draw the weights, and apply the options `local`, `frozen` and `init`.

    `remade` gives the model of another seed, if it draws its weights when it is made.
    """
    weights, kinds, notes = {}, {}, list[str]()
    with blame("model", "init"):
        for name, value in model.init(data, Streams(seed).at(Purpose.WEIGHTS)).items():
            array = np.asarray(value)
            kinds[name] = kind = model.kind(name)
            dtype = np.int32 if array.dtype.kind in "iu" else np.float32
            weights[name] = array.astype(dtype, copy=kind != "frozen")
            if kind not in typing.get_args(Kind):
                hint = suggest(str(kind), typing.get_args(Kind))
                raise ValueError(f"{name} has the unknown kind {kind!r}. {hint}")
            if name.startswith(EXTRAS):
                raise ValueError(f"a weight's name may not start with {EXTRAS!r}")
    kinds = with_options(kinds, options, model, blame)
    if options.init is not None:
        weights, lacked = replace_weights(weights, options.init, model.weight_aliases(), notes)
        if lacked := [name for name in lacked if not kinds[name].startswith("local")]:
            frozen = [name for name in lacked if kinds[name] == "frozen"]
            drawn = [name for name in frozen if model.kind(name) != "frozen"]
            if frozen and not drawn:  # The model may well bring pretrained ones.
                with blame("model", "init"):
                    other = remade(seed + 1) if remade else model
                    again = other.init(data, Streams(seed + 1).at(Purpose.WEIGHTS))
                drawn = [n for n in frozen if not np.array_equal(again[n], weights[n])]
            if drawn:
                raise InputError(
                    f"init lacks {some(drawn, longest=None, most=20)}, which would stay frozen at "
                    "random values. Add them to init, or let them train."
                )
            notes.append(
                "init lacks these weights, which start as the model makes them: "
                f"{some(lacked, longest=None, most=20)}."
            )
    return Start(weights, kinds, notes)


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
        switches = [k for k, v in values_of(model).items() if v is False]
        hint = "".join(f" Set {k}=true." for k in switches if k.replace("_", "-") == wanted)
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
