"""Why a run would show another method's figures under its own name, or an epsilon that is void."""

from collections.abc import Iterator

from fedreg.config.run_config import RunConfig
from fedreg.data.federated import FederatedData
from fedreg.engine.backend import Backend
from fedreg.engine.program.parts import Parts
from fedreg.errors import NotOnBackend
from fedreg.notes import warning
from fedreg.protocol import CohortAttack, Context
from fedreg.simulation.setup.layouts import Layouts
from fedreg.simulation.setup.population import Population
from fedreg.simulation.setup.weight_kinds import local_obstacle


def require_none(
    config: RunConfig, backend: Backend, parts: Parts, ctx: Context, data: FederatedData
) -> None:
    """Skip the run with its first obstacle, if it has any."""
    for reason in filter(None, _obstacles(config, backend, parts, ctx, data)):
        raise NotOnBackend(reason)


def _obstacles(
    config: RunConfig, backend: Backend, parts: Parts, ctx: Context, data: FederatedData
) -> Iterator[str | None]:
    if ctx.precision != "float32" and config.run.execution == "eager":
        yield f"execution=eager has only float32, not precision={ctx.precision}."
    if ctx.precision not in (offered := backend.precisions(parts.model)):
        yield (
            f"The {config.backend} back end can't train {config.labels['model']} with "
            f"precision={ctx.precision} on a {backend.device.upper()}. "
            f"It has {' and '.join(offered)}."
        )
    for role, part in parts.by_role.items():
        name, needs = config.parts[role].name, part.needs_server_data
        if needs and not data.server:
            yield f"{name} needs rows on the server. Set server_data to a file or a number."
        elif needs == "labels" and data.server and "y" not in data.server.columns:
            yield f"{name} needs labels in server_data, which has none."
        with parts.blame(role, "obstacle"):
            reason = part.obstacle(ctx)
        yield reason
    yield local_obstacle(ctx.kinds, config.run.local)
    if config.run.class_weight and not parts.model.applies_class_weight:
        yield (
            "The model computes its loss in its own way, which may pass over class_weight. If "
            "that calls Model.measure, give the class applies_class_weight = True."
        )
    if parts["loss"] and parts["loss"].mixes_rows():
        whole = "the loss isn't a plain mean of a value for each row"
        if config.run.class_weight:
            yield f"class_weight can't weigh a row, since {whole}."
        if parts.protects("row"):
            yield f"No row would have an epsilon, since {whole}."
    with parts.blame("client_update", "channels"):
        channels = parts.client_update.channels(ctx)
    for name in (name for name, each in channels.items() if each.summed or each.stacked):
        if parts.protects("client"):
            yield f"No client would have an epsilon, since its {name} would get no noise."
        if ctx.asynchronous:
            yield f"A buffer can't say what a stale {name} counts for. Use synchronous rounds."
    if parts.protects("row"):
        yield from (f"No row would have an epsilon, since {why}." for why in _row_leaks(parts, ctx))
    if parts.divides_weights:
        whole = "takes an update as a whole, but a client may hold only some of its entries."
        if parts.staged("update"):
            yield f"A compressor {whole}"
        if isinstance(parts["attack"], CohortAttack):
            yield f"A colluding attack {whole}"
        if ctx.asynchronous:
            yield f"A buffer {whole}"


def _row_leaks(parts: Parts, ctx: Context) -> Iterator[str]:
    with parts.blame("model", "allows_padding"):
        mixes_rows = not parts.model.allows_padding(ctx.kinds)
    if mixes_rows or ctx.select(ctx.kinds, "statistic", "local-statistic"):
        yield "the model mixes a batch's rows, as batch norm does. Use group norm or layer norm"
    if not all(parts[role].is_by_row for role in parts.staged("batch")):
        yield "the augmentation may mix a batch's rows. If it doesn't, give it is_by_row = True"
    if ctx.precision != "float32":
        yield f"with precision={ctx.precision} a clipped gradient could exceed clip"
    with parts.blame("client_update", "phases"):
        phases = parts.client_update.phases(ctx)
    for phase in (phase for phase in phases if not phase.is_poisson):
        yield f"the phase {phase.name!r} reads the rows without Poisson sampling"


def require_none_for_any(population: Population, parts: Parts, ctx: Context) -> None:
    """Skip the run if the client update has an obstacle with some client's own values."""
    for first in population.firsts if parts.differing else ():
        with parts.blame("client_update", "obstacle"):
            reason = population.update_of(first).obstacle(ctx)
        if reason:
            raise NotOnBackend(reason)


def short_phase_notes(layouts: Layouts, clients: int) -> Iterator[str]:
    """Warn if some clients have too few steps to learn anything. Skip the run if all have."""
    for phase, count in layouts.too_short:
        problem = (
            f"fewer than {phase.fewest_steps} steps in a round, which is too few to learn from. "
            "Lower batch_size, or raise epochs or steps."
        )
        if count == clients:
            raise NotOnBackend(f"Every client has {problem}")
        yield warning(f"some clients have {problem}")
