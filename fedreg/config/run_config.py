"""One run's parts, and the value of each of their options."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from fedreg.config.core_options import CORE, BenchOptions, RunOptions
from fedreg.config.settings import OptionId
from fedreg.errors import InputError
from fedreg.protocol import HostClient, Privacy, Recipe
from fedreg.protocol.metric import is_computed
from fedreg.protocol.options import Option, Part, options_of, plain
from fedreg.protocol.parts import RunPart
from fedreg.protocol.roles import ROLES, swappable
from fedreg.registry.catalog import STANDARD, Catalog, Registered
from fedreg.registry.code_hashes import foreign_classes
from fedreg.registry.registration import words


@dataclass(frozen=True)
class PartConfig:
    """The part in one role, with the parsed values of the options that somebody set."""

    name: str
    source: Registered | type[Part]
    values: Mapping[str, Any] = field(default_factory=dict)
    given: frozenset[str] = frozenset()
    """The options that the user set."""

    @functools.cached_property
    def declaration(self) -> type[Any]:
        """The class that holds the part's options."""
        return self.source.declaration() if isinstance(self.source, Registered) else self.source

    @functools.cached_property
    def options(self) -> Mapping[str, Option]:
        """The options that it declares."""
        return options_of(self.declaration)

    @property
    def is_built_in(self) -> bool:
        """Whether it is registered by a built-in plugin. An instance is not."""
        return isinstance(self.source, Registered) and self.source.plugin.is_built_in

    @property
    def is_third_party(self) -> bool:
        """Whether it is registered by a plugin that is not built in."""
        return isinstance(self.source, Registered) and not self.source.plugin.is_built_in

    def value(self, option: str) -> Any:
        """Return the value that an option runs with."""
        return self.values.get(option, self.options[option].default)

    def has_own_default(self, option: str) -> bool:
        """Return whether a third party's subclass has given an inherited option another default."""
        foreign = foreign_classes(self.declaration)
        return self.options[option].overrides_task and any(option in vars(b) for b in foreign)

    def declared(self) -> Any:
        """Make the part as far as that takes no framework."""
        return self.declaration(**self.values)

    def make(self) -> Any:
        """Make the part, which may import its framework."""
        source = self.source
        return (source.load() if isinstance(source, Registered) else source)(**self.values)

    def with_value(self, option: str, value: Any, is_users: bool = False) -> "PartConfig":
        """Return it with one option set. This is where a value is parsed."""
        try:
            parsed = self.options[option].parse(value)
        except InputError as error:
            whose = f"For {self.name}, " if isinstance(self.source, Registered) else ""
            raise InputError(f"{whose}{error}") from None
        given = self.given | {option} if is_users else self.given
        return replace(self, values={**self.values, option: parsed}, given=given)


@dataclass(frozen=True)
class RunConfig:
    """An algorithm on a back end, with every option settled."""

    algorithm: str
    backend: str
    parts: Mapping[str, PartConfig]
    """By role. `run` and `bench` hold the core's own options."""
    mirrors: str | None = None
    notes: tuple[str, ...] = ()
    """What the user should know of how the names and options were settled."""
    is_tuned: bool = False
    """Whether the task's rates were searched for with these very parts."""
    usual_client: str = ""
    """The client update that the algorithm itself names."""
    usual_metrics: tuple[Registered, ...] = ()
    """fedreg's own metrics. Those that fit the task are computed beside the one that was chosen."""

    @functools.cached_property
    def run(self) -> RunOptions:
        """How rounds are planned and run."""
        return RunOptions(**self.parts["run"].values)

    @functools.cached_property
    def bench(self) -> BenchOptions:
        """How long the harness runs, and how it scores."""
        return BenchOptions(**self.parts["bench"].values)

    @property
    def roles(self) -> list[str]:
        """The roles of the parts that a worker makes. Not every run has an attack, for one."""
        return [role for role in swappable() if role in self.parts]

    @property
    def needs_test_clients(self) -> bool:
        """Whether the evaluation treats each test client on its own."""
        return "evaluation" in self.parts and self.parts["evaluation"].declaration.needs_clients

    @property
    def is_asynchronous(self) -> bool:
        """Whether the server steps on a buffer of arrivals, and doesn't wait for a cohort."""
        return "buffer" in self.parts

    @functools.cached_property
    def private(self) -> dict[str, Privacy]:
        """By role, the noise that its part declares for differential privacy."""
        found = {}
        for role in self.roles:
            with contextlib.suppress(Exception):  # Its run will say what is wrong.
                part = self.parts[role]
                if part.declaration.privacy is not RunPart.privacy:
                    found[role] = part.declared().privacy()
        return {role: privacy for role, privacy in found.items() if privacy}

    @property
    def unpooled(self) -> bool | Literal["rows"]:
        """The value of the task's option of that name which its privacy needs."""
        return (
            "rows"
            if any(each.unit == "row" for each in self.private.values())
            else bool(self.private)
        )

    @property
    def scored_model(self) -> str | None:
        """As in `ClientUpdate`, for the run's evaluation."""
        part = self.parts.get("evaluation")
        found = part.declaration.scored_model if part else None
        return found if found in ("global", "personal") else None

    @property
    def labels(self) -> dict[str, str]:
        """The words that name each role's part in an error."""
        return {
            role: str(part.source)
            if isinstance(part.source, Registered)
            else f"the {words(role)} {part.name}"
            for role, part in self.parts.items()
        }

    def with_part(self, role: str, part: PartConfig) -> "RunConfig":
        """Return it with another part in one role."""
        return replace(self, parts={**self.parts, role: part})

    def with_value(self, option: OptionId, value: Any, is_users: bool = False) -> "RunConfig":
        """Return it with one option set."""
        role, name = option
        return self.with_part(role, self.parts[role].with_value(name, value, is_users))

    def noting(self, note: str) -> "RunConfig":
        """Return it with one more note for its reader."""
        return replace(self, notes=(*self.notes, note))

    def declared(self, option: OptionId) -> Option:
        """Return an option's declaration."""
        return self.parts[option.role].options[option.name]

    def follows(self, option: OptionId) -> bool:
        """Return whether an option takes its value from that of its role's leader."""
        if not self.declared(option).follows:
            return False
        leader = ROLES[option.role].leader
        return option.role != leader and option.name in self.parts[leader].options

    def named(self, name: str, part: str | None = None) -> list[OptionId]:
        """Return the options of a name: those of a part, or without one all that don't follow."""
        found = [OptionId(role, name) for role, each in self.parts.items() if name in each.options]
        # What a partition follows is set on the task alone, which hands it over.
        found = [o for o in found if o.role != "partition" or not self.declared(o).follows]
        if part:
            return [each for each in found if part in (each.role, self.parts[each.role].name)]
        return [each for each in found if not self.follows(each)]

    def claimants(self, name: str, part: str | None = None) -> list[OptionId]:
        """Return what a key could set. The choice of a part counts as an option of the run."""
        is_choice = name in swappable() and part in (None, "run")
        return [OptionId("run", name)] * is_choice + self.named(name, part)

    def options(self) -> dict[str, Any]:
        """Return every option's value as results show it: under its bare name, if it has that."""
        flat = {role: self.parts[role].name for role in self.roles}
        for role, part in self.parts.items():
            for name in (name for name in part.options if self.named(name, role)):
                is_alone = self.claimants(name) == [(role, name)]
                flat[name if is_alone else f"{role}.{name}"] = plain(part.value(name))
        return flat

    def misfit(self, task: PartConfig) -> str | None:
        """Return why the parts can't run on a task, if they can't."""
        kind = task.declaration.kind
        for role in self.roles:
            kinds = self.parts[role].declaration.task_kinds
            if kind not in kinds:
                name, wanted = self.parts[role].name, " or ".join(kinds)
                why = f"{task.name} is a {kind} task."
                if task.name == kind:
                    why = f"the file is read for {kind}. Add -t {kinds[0]}."
                return f"The {words(role)} {name} is for {wanted} tasks, but {why}"
        metric = self.parts.get("metric")
        if metric and is_computed(metric.declaration) and not self.scored_model:
            evaluation = self.parts["evaluation"].name if "evaluation" in self.parts else "none"
            return (
                f"metric={metric.name} needs a prediction for every test row, which "
                f"evaluation={evaluation} doesn't give. Set evaluation=personal or test-set."
            )
        if self.is_asynchronous and self.parts["sampling"].declaration.accounted_as == "poisson":
            return (
                "Asynchronous rounds keep a fixed number of clients at work, which Poisson "
                "sampling doesn't give. Set sampling=fixed."
            )
        if not self.parts["client_update"].declaration.has_global_model and (
            self.scored_model != "personal"
        ):
            return f"{self.algorithm} has no one model for all clients. Set evaluation=personal."
        client = self.parts["client_update"]
        is_own = self.usual_client.removeprefix(f"{STANDARD}:") in (Recipe.client_update, "")
        if issubclass(client.declaration, HostClient):
            if not is_own and self.usual_client != client.name:
                return (
                    f"{self.algorithm} needs its own client update, which {client.name} would "
                    f"replace. To use that for one algorithm, set fedavg.client_update."
                )
            if self.run.class_weight:
                return f"class_weight has no say in {client.name}, which has its own loss."
        if self.run.class_weight and kind != "classification":
            return f"class_weight is for classification, but {task.name} is a {kind} task."
        return None

    def for_population(self, population: int, empty: int = 0) -> "RunConfig":
        """Lower a default cohort size to the population. The user's stays, if it is federated.

        The user couldn't know that a partition would leave some more clients `empty`.
        """
        size = self.run.clients_per_round
        is_kept = "clients_per_round" in self.parts["run"].given and self.run.mode == "federated"
        is_kept = is_kept and size != "all" and size > population + empty
        if is_kept or size == "all" or size <= population:
            return self
        return self.with_value(OptionId("run", "clients_per_round"), population)

    def to_json(self) -> dict[str, Any]:
        """Return what a worker needs to make the parts. The task and its partition stay behind."""
        parts = {
            role: {"name": part.name, "values": {k: plain(v) for k, v in part.values.items()}}
            for role, part in self.parts.items()
            if role in CORE or not ROLES[role].prepares_data
        }
        return {"algorithm": self.algorithm, "backend": self.backend, "parts": parts}

    @classmethod
    def from_json(cls, catalog: Catalog, stored: Mapping[str, Any]) -> "RunConfig":
        """The inverse of `to_json`."""
        backend, parts = stored["backend"], {}
        for role, part in stored["parts"].items():
            source = CORE.get(role) or catalog.find(ROLES[role].kind, part["name"], backend)
            parts[role] = PartConfig(part["name"], source, part["values"])
        return cls(stored["algorithm"], backend, parts, usual_metrics=catalog.built_in("metric"))
