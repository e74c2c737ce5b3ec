"""One run of a study, with every option settled."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from fedreg.config.run_config import RunConfig


class Candidate(NamedTuple):
    """One setting that tuning may choose."""

    setting: Mapping[str, Any]
    config: RunConfig


@dataclass(frozen=True)
class Run:
    """One algorithm, with one setting and seed, on one back end."""

    backend: str
    config: RunConfig
    seed: int
    seeds: int
    label: str | None
    given: Mapping[str, Any]
    """The user's settings that it runs with, but for the tuned ones."""
    skipped: str | None
    candidates: Sequence[Candidate] = ()
    """If it is tuned. Then `config` is the first one's."""
    tuning_group: int = 0
    """The runs that share a choice among their candidates have one number."""
    is_trial: bool = False
    beside_personal: bool = False
    """Whether any run of its task scores each client with its own model."""

    @property
    def task(self) -> str:
        return self.config.parts["task"].name

    @property
    def configs(self) -> list[RunConfig]:
        """All that it may come to run with."""
        return [each.config for each in self.candidates] or [self.config]

    def with_each(self, change: Callable[[RunConfig], RunConfig]) -> "Run":
        """Return it with a change to its configuration, and to its candidates'."""
        candidates = [each._replace(config=change(each.config)) for each in self.candidates]
        return replace(self, config=change(self.config), candidates=candidates)
