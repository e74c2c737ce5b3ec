"""Adding clients' terms to a streaming aggregator's sum."""

from typing import Any

from fedreg import tree
from fedreg.engine.plan import ClientInputs
from fedreg.engine.program.embeddings import Tables
from fedreg.engine.program.records import Sum
from fedreg.protocol import Array


class RunningSum:
    """The arithmetic of one program's `Sum`. The engine holds its value."""

    def __init__(self, xp: Any, tables: Tables, is_by_rows: bool) -> None:
        self._xp, self._tables, self.is_by_rows = xp, tables, is_by_rows
        """Whether a term has only its client's rows of each table. The sum has them all."""

    def add(self, total: Sum, usable: Array, term: Sum, inputs: ClientInputs) -> Sum:
        """Add one client's term to a running sum, if it is usable. A plain True saves a pass."""

        def kept(value: Array) -> Array:  # Selected, since NaN times a weight of 0 is still NaN.
            return value if usable is True else self._xp.where(usable, value, 0.0)

        tensors = {}
        for name, value in term.tensors.items():
            value = kept(term.weight * value)
            if self.is_by_rows and name in self._tables.columns:
                tensors[name] = self._tables.add(total.tensors, name, value, inputs.table_rows)
            else:
                tensors[name] = total.tensors[name] + value
        rest = tree.map(lambda so_far, value: so_far + kept(value), total[1:], term[1:])
        return Sum(tensors, *rest)

    def add_all(self, total: Sum, usable: Array, terms: Sum, inputs: ClientInputs) -> Sum:
        """As `add`, for the stacked terms and inputs of several clients."""
        xp, tensors = self._xp, {}
        rows = {column: xp.reshape(each, (-1,)) for column, each in inputs.table_rows.items()}

        def by_client(numbers: Array, values: Array) -> Array:
            return xp.reshape(numbers, (-1,) + (1,) * (len(values.shape) - 1))

        def added(so_far: Array, values: Array) -> Array:
            return so_far + xp.sum(xp.where(by_client(usable, values), values, 0.0), axis=0)

        for name, values in terms.tensors.items():
            values = by_client(terms.weight, values) * values
            if self.is_by_rows and name in self._tables.columns:
                values = xp.where(by_client(usable, values), values, 0.0)
                values = xp.reshape(values, (-1, *values.shape[2:]))
                tensors[name] = self._tables.add(total.tensors, name, values, rows)
            else:
                tensors[name] = added(total.tensors[name], values)
        return Sum(tensors, *tree.map(added, total[1:], terms[1:]))

    def spec(self, term: Sum) -> Sum:
        """Return the shapes of the running sum of terms with these shapes."""
        whole = term._replace(tensors=self._tables.widen_specs(term.tensors))
        return whole if self.is_by_rows else term
