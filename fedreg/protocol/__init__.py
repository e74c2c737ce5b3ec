"""What a plugin's parts are made of."""

from fedreg.protocol.model import Context, Forward, Model
from fedreg.protocol.options import option
from fedreg.protocol.parts import (
    Aggregator,
    ClientUpdate,
    CohortAggregator,
    Recipe,
    ServerUpdate,
    StreamingAggregator,
)
from fedreg.protocol.records import (
    Aggregate,
    Array,
    ArraySpec,
    Broadcast,
    ClientOutput,
    Cohort,
    Combined,
    Kind,
    Mean,
    Noise,
    Phase,
    ServerOutput,
    ServerPhase,
    Tensors,
    Tree,
)
from fedreg.protocol.task import Dataset, DataSpec, Examples, Task

__all__ = [
    "Aggregate",
    "Aggregator",
    "Array",
    "ArraySpec",
    "Broadcast",
    "ClientOutput",
    "ClientUpdate",
    "Cohort",
    "CohortAggregator",
    "Combined",
    "Context",
    "DataSpec",
    "Dataset",
    "Examples",
    "Forward",
    "Kind",
    "Mean",
    "Model",
    "Noise",
    "Phase",
    "Recipe",
    "ServerOutput",
    "ServerPhase",
    "ServerUpdate",
    "StreamingAggregator",
    "Task",
    "Tensors",
    "Tree",
    "option",
]
