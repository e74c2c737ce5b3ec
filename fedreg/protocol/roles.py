"""The table of roles: the places in a run that a part fills.

A new kind of part is a new row. Its hook, its registration, its lines in `fedreg list` and
`fedreg show`, and the option that chooses it all follow from that row. If the row names a `Stage`,
every engine calls the part there, in the order of the rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple

from fedreg.protocol.host import HostClient
from fedreg.protocol.loss import Loss
from fedreg.protocol.metric import Metric
from fedreg.protocol.model import Model
from fedreg.protocol.options import Part
from fedreg.protocol.parts import (
    ClientUpdate,
    CohortAggregator,
    ServerUpdate,
    StreamingAggregator,
)
from fedreg.protocol.sampler import Sampler
from fedreg.protocol.stages import Attack, Augmentation, Buffer, Compressor, Mixing, Shift, chain_of
from fedreg.protocol.task import Partition, Task, TaskKind


class Stage(NamedTuple):
    """Where in a round a part is called, and by which method."""

    on: Literal["batch", "update", "cohort"]
    """A part on batches is a `BatchStage`, and one on updates an `UpdateStage`."""
    method: str


@dataclass(frozen=True)
class Role:
    """One place in a run. The option of the same name chooses its part."""

    name: str
    kind: str
    """What its parts are registered as. The hook `fedreg_{kind}s` returns them."""
    bases: tuple[type[Part], ...]
    _: KW_ONLY
    in_recipe: bool = False
    """Whether a `Recipe` has a field that names its part."""
    default: str | None = None
    """The part that it has if nobody names one."""
    is_optional: bool = False
    """Whether a run may have no such part, which is written `none`."""
    absent_in: tuple[TaskKind, ...] = ()
    """The kinds of task whose runs never have one."""
    trains: bool = True
    """Whether its part is compiled into a training round."""
    sees_batches: bool = False
    """Whether its part gets a client's batches, and so must mind their padding."""
    is_tunable: bool = True
    """False if its part sets the problem, so that tuning could win by making that easier."""
    traced: str = ""
    """Its methods that get arrays, which must leave their arguments unchanged."""
    chain: Callable[[Sequence[Any]], type[Part]] | None = None
    """If several parts can be joined by +, this makes one class of theirs."""
    leader: str = "client_update"
    """The role whose options those of its part may follow."""
    needs: type[Part] | None = None
    """A run has no such part unless the leader's is of this class."""
    replaced_by: type[Part] | None = None
    """Nor has it one if the leader's is of this class."""
    stage: Stage | None = None
    prepares_data: bool = False
    """Whether its part makes the clients before any round. Workers never get it."""


_CLIENT = "init holds begin step end"
ROLES = {
    role.name: role
    for role in (
        Role("task", "task", (Task,), trains=False, is_tunable=False, prepares_data=True),
        Role(
            "partition",
            "partition",
            (Partition,),
            trains=False,
            is_tunable=False,
            leader="task",
            prepares_data=True,
        ),
        Role(
            "client_update",
            "client_update",
            (ClientUpdate,),
            in_recipe=True,
            sees_batches=True,
            traced=_CLIENT,
        ),
        Role(
            "aggregator",
            "aggregator",
            (StreamingAggregator, CohortAggregator),
            in_recipe=True,
            traced="init transform finish combine",
        ),
        Role(
            "server_update",
            "server_update",
            (ServerUpdate,),
            in_recipe=True,
            traced="init broadcast address apply step",
        ),
        Role(
            "evaluation",
            "client_update",
            (ClientUpdate,),
            in_recipe=True,
            default="test-set",
            absent_in=("generation",),
            trains=False,
            sees_batches=True,
            is_tunable=False,
            traced=_CLIENT,
        ),
        Role(
            "model", "model", (Model,), default="mlp", sees_batches=True, traced="init apply loss"
        ),
        Role(
            "attack",
            "attack",
            (Attack,),
            is_optional=True,
            sees_batches=True,
            is_tunable=False,
            traced="poison corrupt forge trigger",
        ),
        Role("metric", "metric", (Metric,), is_optional=True, trains=False, is_tunable=False),
        Role(
            "augment",
            "augmentation",
            (Augmentation,),
            is_optional=True,
            sees_batches=True,
            traced="apply",
            chain=chain_of,
            stage=Stage("batch", "apply"),
        ),
        Role("sampling", "sampler", (Sampler,), default="fixed", trains=False),
        Role(
            "compressor",
            "compressor",
            (Compressor,),
            is_optional=True,
            traced="init compress",
            stage=Stage("update", "compress"),
        ),
        Role(
            "mixing",
            "mixing",
            (Mixing,),
            is_optional=True,
            traced="mix",
            leader="aggregator",
            needs=CohortAggregator,
            stage=Stage("cohort", "mix"),
        ),
        Role("buffer", "buffer", (Buffer,), is_optional=True, traced="receive"),
        Role(
            "loss",
            "loss",
            (Loss,),
            is_optional=True,
            sees_batches=True,
            traced="apply",
            replaced_by=HostClient,
        ),
        Role("shift", "shift", (Shift,), is_optional=True, trains=False, is_tunable=False),
    )
}
LOCAL_EVALUATION = "reconstruction-test"
"""The default evaluation of a run with local weights, which the server doesn't have."""
PERSONAL_EVALUATION = "personal"
"""The evaluation that a group of local weights implies, as a client's own model does."""


def swappable() -> dict[str, Role]:
    """Return the roles whose part an option chooses. A worker makes these parts."""
    return {name: role for name, role in ROLES.items() if not role.prepares_data}


def stages(on: str) -> dict[str, str]:
    """Return the roles that have a stage in one place, in order, each with its method."""
    return {k: role.stage.method for k, role in ROLES.items() if role.stage and role.stage.on == on}


def recipe_roles() -> list[Role]:
    """Return the roles that a `Recipe` fills."""
    return [role for role in ROLES.values() if role.in_recipe]


def part_kinds() -> dict[str, tuple[type[Part], ...]]:
    """Return each kind of part, with the classes that it must be a subclass of."""
    return {role.kind: role.bases for role in ROLES.values()}


def role_of(kind: str, part: type[Part]) -> str:
    """Return the role that a part of some kind is written for."""
    if issubclass(part, ClientUpdate) and part.evaluates:
        return "evaluation"
    return first_role(kind).name


def first_role(kind: str) -> Role:
    """Return the main role that parts of some kind fill."""
    return next(role for role in ROLES.values() if role.kind == kind)
