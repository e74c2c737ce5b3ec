"""Building a run from its configuration: its clients, parts, initial weights and compiled round.

Most of this needs no framework, so the harness calls it to find bad input before any run starts.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg.config.core_options import RunOptions
from fedreg.config.run_config import RunConfig
from fedreg.data.clients import federate
from fedreg.data.federated import Clients, FederatedData
from fedreg.engine.backend import Backend, Engine, largest
from fedreg.engine.blame import Blame
from fedreg.engine.executors.eager import EagerEngine
from fedreg.engine.executors.host import HostEngine
from fedreg.engine.program.embeddings import TableRows, Tables, row_wise_tables
from fedreg.engine.program.framework import in_slices
from fedreg.engine.program.host_client import Source
from fedreg.engine.program.parts import Builds, Parts
from fedreg.engine.program.round import Program
from fedreg.errors import InputError, NotOnBackend
from fedreg.protocol import Context, Dataset, DataSpec, Kind, Model, Task, Tensors, Tree
from fedreg.protocol.metric import is_computed
from fedreg.protocol.roles import ROLES
from fedreg.simulation import inference
from fedreg.simulation.setup.adoption import for_setting_up
from fedreg.simulation.setup.batching import FEWEST_FOR_STATISTICS, Batching
from fedreg.simulation.setup.client_settings import Settings
from fedreg.simulation.setup.layouts import Federation
from fedreg.simulation.setup.planner import Planner
from fedreg.simulation.setup.population import Population
from fedreg.simulation.setup.server_work import ServerPlanner
from fedreg.simulation.setup.sharing import SharedPrograms, run_time_options

FEW_ROWS = 64


def require_seed(seed: Any) -> int:
    """Return `seed` if it can key the streams."""
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise InputError(f"seed={seed!r} is not valid: expected a whole number, at least 0.")
    return int(seed)


def clients_of(
    config: RunConfig, task: Task, dataset: Dataset, seed: int, beside_personal: bool = False
) -> FederatedData:
    """Return the clients that a run trains and is scored on.

    A run that is compared with a personal one gets the same deal of the test rows.
    """
    metric = config.parts.get("metric")
    if dataset.spec.has_token_labels and metric and is_computed(metric.declaration):
        raise InputError(f"metric={metric.name} needs one label a row, but each token has one.")
    if dataset.spec.has_token_labels and config.run.class_weight:
        raise InputError("class_weight needs one label a row, but each token has one.")
    is_personal, needs_clients = config.scored_model == "personal", config.needs_test_clients
    deals = is_personal or (beside_personal and not needs_clients)
    partition = config.parts["partition"].make()
    shift = config.parts["shift"].make() if "shift" in config.parts else None
    data = federate(
        task, partition, dataset, require_seed(seed), config.run.mode, needs_clients, deals, shift
    )
    if is_personal and data.tested == "other clients":
        raise InputError(
            f"{config.algorithm} with evaluation={config.parts['evaluation'].name} scores each "
            "training client on its own test rows, but the test rows are all of other clients. "
            "Set holdout=rows, or give test data of the training clients."
        )
    return data


def cohort_size(options: RunOptions, population: int) -> int:
    """Return the expected number of clients a round, in a federation of so many."""
    if options.clients_per_round == "all":
        return population
    if options.clients_per_round > population:
        raise InputError(
            f"clients_per_round={options.clients_per_round}, but there are only {population} "
            "clients. Lower it, or set clients_per_round=all."
        )
    return options.clients_per_round


def context_of(
    backend: Backend, model: Model, kinds: Mapping[str, Kind], data: DataSpec, population: int
) -> Context:
    """Return what a model may know, in training and in prediction. A run adds its own facts."""
    return Context(
        xp=backend.xp,
        device=backend.device,
        round=backend.put(np.int32(0)),
        population=population,
        cohort_size=population,
        data=data,
        model=model,
        kinds=kinds,
        grad=backend.grad,
        staleness=backend.put(np.float32(0)),
        largest=functools.partial(largest, backend),
        while_loop=backend.while_loop,
        in_slices=functools.partial(in_slices, backend),
    )


def parts_of(
    config: RunConfig,
    backend: Backend,
    adopted: Mapping[str, Any],
    blame: Blame,
    differing: Sequence[str],
) -> Parts:
    """Make the parts that train, but for those that are `adopted`. `differing` is as in `Parts`."""
    parts = {}
    for role in (role for role in config.roles if ROLES[role].trains):
        with blame(role, "its constructor"):
            parts[role] = adopted.get(role) or config.parts[role].make()
    return Parts(
        parts, blame, run_time_options(parts) if backend.shares_programs else (), differing
    )


class CompiledRound(NamedTuple):
    """A program with its planner and its engine, for the training clients or the test clients."""

    program: Program
    planner: Planner
    engine: Engine

    @property
    def scoring_width(self) -> int:
        """The most rows to score at once."""
        trained = max((shape.width for shape in self.planner.shapes), default=1)
        return inference.scoring_width(self.program.ctx.data, trained)

    def compile(
        self, purpose: str, name: str, function: Callable[..., Tree], arguments: Tree
    ) -> Callable[..., Tree]:
        """Compile a function of the model, unless an earlier run has. Scoring is not training."""
        build = functools.partial(self.engine.compile, function, *arguments)
        return self.program.builds.once((purpose, name), arguments, build, purpose != "scoring")


@dataclass(frozen=True)
class RoundBuilder:
    """Compiles the rounds of one run."""

    backend: Backend
    config: RunConfig
    weights: Tensors
    seed: int
    shared: SharedPrograms | None
    noise_seed: int
    server: Clients | None = None
    """The server's own rows."""

    def build(
        self,
        ctx: Context,
        parts: Parts,
        data: Clients,
        seed: int,
        cohorts: Sequence[NDArray[Any]],
        scores: bool = False,
        in_flight: int = 0,
        federation: Federation | None = None,
        widest: int | None = None,
        settings: Settings | None = None,
        before_scoring: bool = False,
    ) -> CompiledRound:
        """Compile for some clients, whose plans come from `seed`. `cohorts` are likely ones.

        A round that `scores` leaves out no row. Asynchronous ones have clients `in_flight`.
        `federation` is as in `Planner`, and `widest` as in `Batching`. `settings` are these
        clients' own, and `before_scoring` is as in `Phase`.
        """
        backend, weights, options = self.backend, self.weights, self.config.run
        with parts.blame("model", "tables"):
            indexed = row_wise_tables(ctx, parts, weights, data.columns)
        own_rows = {
            column: TableRows(data.columns[column], data.rows, data.offsets)
            for column in indexed.values()
        }
        tables = Tables(backend, indexed, {k: v.width for k, v in own_rows.items()}, weights)
        builds = Builds({})
        is_eager = options.execution == "eager"
        if self.shared and backend.shares_programs and not is_eager:
            builds = self.shared.builds(self.config, parts, ctx, self.seed, tables.rows_specs)
        framework = for_setting_up(backend, options)
        with backend.eagerly():
            program = Program(
                framework,
                ctx,
                parts,
                weights,
                tables,
                options.padding,
                builds,
                before_scoring,
                bool(data.redraw),
            )
        batching = Batching(options.shuffle, widest=widest)
        if not scores:
            # A statistic that is a single number is a counter, which no small batch harms.
            statistics = ctx.select(weights, "statistic", "local-statistic").values()
            fewest = FEWEST_FOR_STATISTICS if any(map(np.ndim, statistics)) else 1
            batching = batching._replace(drop_last=options.drop_last, fewest=fewest)
        with parts.blame("client_update", "phases"):
            clients = Population(data, ctx.data.classes, parts, settings or {})
            planner = Planner(
                program, clients, own_rows, seed, batching, self.noise_seed, federation
            )
            if parts.server_needs and self.server:
                planner.server_work = ServerPlanner(
                    backend, program, self.server, batching, seed, self.noise_seed
                )
        program.expected_steps = [planner.steps(cohort) for cohort in cohorts]
        program.in_flight = in_flight
        columns = {**data.columns, **{k: v.renumbered for k, v in own_rows.items()}}
        if program.client.is_on_host:
            if not backend.runs_host_clients:
                raise NotOnBackend("On this back end a client can't run on the host.")
            source = Source(columns, batching, data.redraw)
            host = HostEngine(
                backend, program, source, planner.shapes, options.execution, clients.sizes
            )
            is_paced = options.devices is not None or federation is not None
            planner.layouts.pace = host.rehearse(planner.plan(1, _small(clients.sizes)), is_paced)
            return CompiledRound(program, planner, host)
        make = functools.partial(EagerEngine, backend) if is_eager else backend.engine
        engine = make(program, columns, planner.shapes, options.execution)
        return CompiledRound(program, planner, engine)


def _small(sizes: NDArray[Any]) -> NDArray[Any]:
    """Return a cohort of one client, which is quick to train but has a few batches if any has."""
    return np.flatnonzero(sizes == sizes[sizes >= min(FEW_ROWS, sizes.max())].min())[:1]
