"""The option `local`: which of a model's weights never leave a client."""

import fnmatch
from collections.abc import Iterator, Mapping

from fedreg.data.labels import some
from fedreg.engine.blame import Blame
from fedreg.errors import InputError, suggest
from fedreg.protocol import Kind, Model
from fedreg.protocol.model import BATCH_NORM, GROUP, HEAD

_KEPT: dict[Kind, Kind] = {"trainable": "local", "statistic": "local-statistic"}


def with_local(
    kinds: Mapping[str, Kind], local: str | None, model: Model, blame: Blame
) -> dict[str, Kind]:
    """Return the kinds under the option. A group takes its statistics along; a pattern doesn't."""
    found, label = dict(kinds), blame.labels["model"]
    for piece in _pieces(local):
        if matches := [name for name in kinds if fnmatch.fnmatchcase(name, piece)]:
            found.update((name, "local") for name in matches if kinds[name] == "trainable")
        elif piece.startswith(GROUP):
            members = _group(piece.removeprefix(GROUP), kinds, model, blame)
            found.update((name, _KEPT.get(kinds[name], kinds[name])) for name in members)
        else:
            is_group = piece in (HEAD, BATCH_NORM, "body", "all")
            hint = f" Did you mean {GROUP}{piece}?" if is_group else ""
            raise InputError(
                f"local={piece} matches no weight of {label}: {', '.join(kinds)}.{hint}"
            )
    return found


def local_notes(kinds: Mapping[str, Kind], local: str | None) -> Iterator[str]:
    """Say which weights a group stands for, since fedreg picked them."""
    if not any(piece.startswith(GROUP) for piece in _pieces(local)) or local == f"{GROUP}all":
        return
    if not (names := [name for name, kind in kinds.items() if kind in _KEPT.values()]):
        yield f"Warning: local={local} is no weight of this model, so all clients share one model."
    elif "trainable" not in kinds.values():
        yield f"Warning: local={local} is the whole model, so every client trains alone."
    else:
        yield f"The local weights are {some(names)}."


def _pieces(local: str | None) -> list[str]:
    return [piece.strip() for piece in local.split("+")] if local else []


def _group(name: str, kinds: Mapping[str, Kind], model: Model, blame: Blame) -> list[str]:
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
        raise InputError(f"local={GROUP}{name} needs batch norm, but {label} has none.{hint}")
    if wanted == HEAD:
        raise InputError(
            f"fedreg can't tell the head of {label}. Name the local weights with local=, or give "
            f"the model the method weight_groups. Its weights are: {some(list(kinds), most=30)}."
        )
    known = [GROUP + each for each in (*groups, "body", "all")]
    raise InputError(f"local={GROUP}{name} is no group of weights. {suggest(GROUP + name, known)}")
