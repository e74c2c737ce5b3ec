"""A figure that a run can be scored by."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, TypeAlias

from numpy.typing import NDArray

from fedreg.protocol.dataset import DataSpec
from fedreg.protocol.parts import RunPart
from fedreg.protocol.task import TaskKind

ColumnOf: TypeAlias = Callable[[str], NDArray[Any]]


class Metric(RunPart):
    """A score of all the test rows at once, or of one client's. It runs in NumPy, and isn't traced.

    A subclass without `compute` stands for the figure that the model reports under its name.
    """

    task_kinds: ClassVar[Sequence[TaskKind]] = ("classification",)
    better: ClassVar[Literal["higher", "lower"]] = "higher"
    """Which way it improves."""
    bounds: ClassVar[tuple[float, float] | None] = None
    """Its least and its greatest value, if it has those. A `target` beyond them is refused."""
    ranks: ClassVar[bool] = False
    """Whether it compares rows' predictions with each other, as AUROC does.

    Personal models would gain just by ranking clients. So in a table that has one, such a metric is
    taken within each client, and averaged by the clients' numbers of test rows.
    """

    def compute(self, labels: NDArray[Any], predictions: NDArray[Any]) -> float | None:
        """Return the score of at least one row, or None if it is undefined for these rows.

        In classification a label is a class's number, and a prediction is a row of probabilities.
        Otherwise both are numbers, in the label's own units.
        """
        raise NotImplementedError

    def baselines(self, data: DataSpec, train: ColumnOf, test: ColumnOf) -> Mapping[str, float]:
        """Return the scores of any models that need no rounds, to stand beside a run's.

        `train("y")` gives a column of all the training rows, and `test("y")` of the scored ones.
        """
        return {}


def is_computed(metric: type[Metric]) -> bool:
    """Return whether a metric takes predictions. If not, it is one that the model reports."""
    return metric.compute is not Metric.compute
