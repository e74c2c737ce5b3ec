"""`client_settings`: the client update's options that differ between the clients."""

import contextlib
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fedreg.config.run_config import RunConfig
from fedreg.config.settings import OptionId
from fedreg.data import column_names
from fedreg.errors import InputError, suggest
from fedreg.printing import some
from fedreg.protocol.options import Option, as_number

if TYPE_CHECKING:
    from fedreg.data.settings_file import SettingsFile

ROLE = "client_update"
Settings: TypeAlias = Mapping[str, NDArray[Any]]
"""By option, each training client's value, as `as_number` gives it."""


def is_dealt(value: str | Path) -> bool:
    """Return whether the option's value lists values to deal in turn, and so is no file."""
    return bool(re.match(r"\s*[A-Za-z_]\w+:", str(value)))


def settings_of(config: RunConfig, ids: Sequence[str], known: Sequence[NDArray[Any]]) -> Settings:
    """Return the values of the training clients `ids`. A file may list any that are `known`.

    An option that the client update lacks is passed over, since it may be another row's.
    """
    if (given := config.run.client_settings) is None or config.run.mode == "central":
        return {}
    part, found = config.parts[ROLE], {}
    if is_dealt(given):
        for name, cells in _dealt(given).items():
            if name in part.options:
                values = [as_number(part.options[name].parse(cell)) for cell in cells]
                found[name] = np.resize(values, len(ids))
        return found
    file, places = _file(given), {id: place for place, id in enumerate(ids)}
    clients = file.clients({str(id) for each in known for id in np.unique(each).tolist()})
    for name, column in column_names.matched(part.options, file.columns).items():
        found[name] = np.full(len(ids), as_number(part.value(name)))
        for row, (id, cell) in enumerate(zip(clients, file.cells(column), strict=True)):
            try:
                value = as_number(
                    part.value(name) if cell == "" else part.options[name].parse(cell)
                )
            except InputError as error:
                raise file.fault(row, column, str(error)) from None
            if id in places:
                found[name][places[id]] = value
    return dict(sorted(found.items()))


def require_use(configs: Iterable[RunConfig]) -> None:
    """Refuse an option that none of a study's runs has, or that can't differ in one of them."""
    by_value: dict[Path, list[RunConfig]] = {}
    for config in configs:
        if given := config.run.client_settings:
            by_value.setdefault(given, []).append(config)
    for given, own in by_value.items():
        file = None if is_dealt(given) else _file(given)
        where = file.header if file else f"client_settings={given}"
        columns = file.columns if file else list(_dealt(given))
        unused, usable = dict.fromkeys(columns), set[str]()
        for config in own:
            options = config.parts[ROLE].options
            usable |= {name for name, option in options.items() if option.by_client}
            exact = {name: name for name in columns if name in options}
            for name, column in (column_names.matched(options, columns) if file else exact).items():
                unused.pop(column, None)
                if reason := _why_shared(config, name):
                    raise InputError(f"{where}: {name} can't differ between the clients, {reason}.")
        for column in unused:
            raise InputError(
                f"{where}: no client update here has the option {column!r}. "
                f"{suggest(column, usable)}"
            )


def from_number(option: Option, number: float) -> Any:
    """The inverse of `as_number`."""
    if math.isfinite(number):
        return option.parse(number)
    with contextlib.suppress(InputError):
        return option.parse("all")
    return None


def of_evaluation(config: RunConfig, settings: Settings) -> list[str]:
    """Return the names of the settings that a personal evaluation follows, as in fine-tuning."""
    part = config.parts["evaluation"]
    return [
        name
        for name in settings
        if name in part.options.keys() - part.given
        and config.follows(OptionId("evaluation", name))
        and part.options[name].by_client
    ]


def _why_shared(config: RunConfig, name: str) -> str | None:
    part = config.parts[ROLE]
    if not part.options[name].by_client:
        return f"since {part.name} doesn't declare it with by_client=True"
    for role in (role for role in config.roles if role != "evaluation"):
        if name in config.parts[role].options and config.follows(OptionId(role, name)):
            return f"since {config.parts[role].name} needs one value for them all"
    return None


def _dealt(given: Path) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for piece in re.split(r"(?<!\de)\+", str(given)):
        name, is_first, value = piece.rpartition(":")
        if is_first and name.strip() in found:
            raise InputError(f"client_settings={given} names {name.strip()} twice.")
        found.setdefault(name.strip() or list(found)[-1], []).append(value)
    return dict(sorted(found.items()))


def _file(path: Path) -> "SettingsFile":
    from fedreg.data.settings_file import SettingsFile  # pyarrow is slow to import.

    return SettingsFile(path)


def settings_notes(config: RunConfig, settings: Settings) -> Iterator[str]:
    """Say how many clients have each value."""
    if config.run.client_settings and not settings:
        yield "client_settings changes nothing in it, so all its clients are alike."
    for name, values in settings.items():
        counted = zip(*np.unique(values, return_counts=True), strict=True)
        shares = [f"{count:,} with {n:g}".replace("inf", "none") for n, count in counted]
        yield f"Clients by their {name}: {some(shares, most=6)}."
