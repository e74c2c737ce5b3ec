"""Reading the key of a setting: `[ALGORITHM.][PART.]OPTION`, where PART is a role or a name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple


class OptionId(NamedTuple):
    """One option of one run."""

    role: str
    name: str


class Author(NamedTuple):
    """Whose default a setting is."""

    label: str
    """The words that name it in an error."""
    kind: Literal["task", "algorithm", "aggregator"]
    is_built_in: bool


@dataclass(frozen=True)
class Setting:
    """One `KEY=VALUE`, with its key taken apart. The value is not yet parsed."""

    key: str
    algorithm: str | None
    part: str | None
    name: str
    value: Any = None
    author: Author | None = None
    """None if it is the user's."""


def parse_key(
    key: str, algorithms: Sequence[str] = (), value: Any = None, author: Author | None = None
) -> Setting:
    """Take a key apart. Its start names an algorithm only if that is one of `algorithms`."""
    algorithm = next((each for each in algorithms if key.startswith(f"{each}.")), None)
    rest = key.removeprefix(f"{algorithm}.") if algorithm else key
    part, _, name = rest.rpartition(".")
    return Setting(key, algorithm, part or None, name, value, author)


def parse_settings(
    values: Mapping[str, Any], algorithms: Sequence[str], author: Author | None = None
) -> list[Setting]:
    """Return settings, weakest first. A longer key wins, and so does an earlier algorithm."""

    def strength(setting: Setting) -> tuple[list[bool], int]:
        return [setting.algorithm == each for each in algorithms], setting.key.count(".")

    return sorted((parse_key(k, algorithms, v, author) for k, v in values.items()), key=strength)
