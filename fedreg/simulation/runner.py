"""One program, compiled for one population: the training clients, or the test clients."""

from fedreg.data.federated import Clients
from fedreg.engine.backend import Backend
from fedreg.engine.parts import Parts
from fedreg.engine.program import Program
from fedreg.engine.tables import Tables, row_wise_tables
from fedreg.protocol import Context, Tensors
from fedreg.registry.run_options import RunOptions
from fedreg.simulation.planner import Planner
from fedreg.simulation.table_rows import TableRows


class Runner:
    """A program with its planner and its engine."""

    def __init__(
        self,
        backend: Backend,
        ctx: Context,
        parts: Parts,
        weights: Tensors,
        data: Clients,
        seed: int,
        options: RunOptions,
    ) -> None:
        with parts.blame("model", "tables"):
            indexed = row_wise_tables(ctx, parts, weights, data.columns)
        own_rows = {column: TableRows(data, column) for column in indexed.values()}
        tables = Tables(backend, indexed, {k: v.width for k, v in own_rows.items()}, weights)
        self.program = Program(backend, ctx, parts, weights, tables, options.padding)
        with parts.blame("client_update", "phases"):
            self.planner = Planner(self.program, data, own_rows, seed, options.shuffle)
        columns = {**data.columns, **{k: v.renumbered for k, v in own_rows.items()}}
        self.engine = backend.engine(self.program, columns, self.planner.shapes, options.execution)
