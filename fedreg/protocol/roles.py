"""The table of roles: the places in a run that a part fills.

A new kind of part is a new row, at the end. Its hook, its registration, its lines in `fedreg list`
and `fedreg show`, and the option that chooses it all follow from that row.
"""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from fedreg.protocol.attack import Attack
from fedreg.protocol.augmentation import Augmentation, chain_of
from fedreg.protocol.buffer import Buffer
from fedreg.protocol.compressor import Compressor
from fedreg.protocol.metric import Metric
from fedreg.protocol.mixing import Mixing
from fedreg.protocol.model import Model
from fedreg.protocol.options import Part
from fedreg.protocol.parts import (
    ClientUpdate,
    CohortAggregator,
    ServerUpdate,
    StreamingAggregator,
)
from fedreg.protocol.sampler import Sampler
from fedreg.protocol.task import Task, TaskKind


@dataclass(frozen=True)
class Role:
    """One place in a run. The option of the same name chooses its part, but for the task."""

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
    was_option: bool = False
    """Whether release 1 had an option of the run in its place, which saved runs are keyed by."""


_CLIENT = "init begin step end"
ROLES = {
    role.name: role
    for role in (
        Role("task", "task", (Task,), trains=False, is_tunable=False),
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
            traced="init broadcast apply step",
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
            traced="poison corrupt forge",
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
        ),
        Role("sampling", "sampler", (Sampler,), default="fixed", trains=False, was_option=True),
        Role("compressor", "compressor", (Compressor,), is_optional=True, traced="init compress"),
        Role(
            "mixing",
            "mixing",
            (Mixing,),
            is_optional=True,
            traced="mix",
            leader="aggregator",
            needs=CohortAggregator,
        ),
        Role("buffer", "buffer", (Buffer,), is_optional=True, traced="receive"),
    )
}
LOCAL_EVALUATION = "reconstruction-test"
"""The default evaluation of a run with local weights, which the server doesn't have."""
PERSONAL_EVALUATION, FINETUNING = "personal", "finetune_epochs"
"""The evaluation that a group of local weights implies, and an option of its that does so too."""


def swappable() -> dict[str, Role]:
    """Return the roles whose part an option chooses. A worker makes these parts."""
    return {name: role for name, role in ROLES.items() if name != "task"}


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
