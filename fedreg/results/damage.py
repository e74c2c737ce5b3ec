"""Naming the field that is at fault, when some results turn out to be damaged."""

import contextlib
import functools
import reprlib
import types
import typing
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from fedreg.errors import InputError
from fedreg.results.files import SavedResults
from fedreg.results.record import Environment, RunRecord


@contextlib.contextmanager
def naming_damage(folders: Mapping[str, SavedResults]) -> Iterator[None]:
    """If the block fails and a record is not of its type, say which field of which file it is."""
    try:
        yield
    except InputError:
        raise
    except Exception:
        for name, results in folders.items():
            _require_whole(results, name)
        raise


def _require_whole(results: SavedResults, name: str) -> None:
    try:
        _require(results.environment, Environment, "environment", False)
        _require(results.planned, int, "planned", False)
        for section, runs in (("runs", results.runs), ("trials", results.trials)):
            _require(runs, list[dict[str, Any]], section, False)
            for place, run in enumerate(runs):
                _require(run, RunRecord, f"{section}[{place}]", run.get("status") != "ok")
    except ValueError as error:
        raise InputError(f"The results in {name} are damaged: {error}.") from None


def _require(value: Any, hint: Any, where: str, may_be_empty: bool) -> None:
    """Raise `ValueError` unless some JSON has the type that a record declares for it."""
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if hint is Any or (value is None and types.NoneType in arguments):
        return
    if origin in (typing.Union, types.UnionType):  # Which is only ever with None.
        _require(value, arguments[0], where, may_be_empty)
        return
    is_record = typing.is_typeddict(hint)
    expected = dict if is_record else _JSON_TYPES.get(origin, origin)
    if not isinstance(value, expected):
        raise ValueError(f"{where} can't be {reprlib.repr(value)}")
    if is_record and (value or not may_be_empty or hint is RunRecord):
        if missing := sorted(hint.__required_keys__ - value.keys()):
            raise ValueError(f"{where} lacks {missing[0]}")
        for name in _fields(hint).keys() & value.keys():
            _require(value[name], _fields(hint)[name], f"{where}.{name}", may_be_empty)
    elif arguments and origin in (list, dict):
        for key, item in value.items() if origin is dict else enumerate(value):
            _require(item, arguments[-1], f"{where}[{key!r}]", may_be_empty)


_JSON_TYPES: dict[Any, Any] = {float: (int, float), Literal: str}
_fields = functools.cache(typing.get_type_hints)
