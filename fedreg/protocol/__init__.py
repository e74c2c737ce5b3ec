"""What a plugin's parts are made of."""

from fedreg.notes import Note, warning
from fedreg.protocol.context import Context
from fedreg.protocol.dataset import Dataset, DataSpec, Examples
from fedreg.protocol.metric import Metric
from fedreg.protocol.model import AdversarialModel, Forward, Model, counted
from fedreg.protocol.option_types import Arrays, Schedule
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
    Privacy,
    ServerOutput,
    ServerPhase,
    Tensors,
    Tree,
    spec_of,
)
from fedreg.protocol.sampler import Feedback, Pool, Sampler
from fedreg.protocol.stages import Attack, Augmentation, Buffer, CohortAttack, Compressor, Mixing
from fedreg.protocol.task import Partition, SampleScorer, Task, TaskKind, random_ranks

__all__ = [
    "AdversarialModel",
    "Aggregate",
    "Aggregator",
    "Array",
    "ArraySpec",
    "Arrays",
    "Attack",
    "Augmentation",
    "Broadcast",
    "Buffer",
    "ClientOutput",
    "ClientUpdate",
    "Cohort",
    "CohortAggregator",
    "CohortAttack",
    "Combined",
    "Compressor",
    "Context",
    "DataSpec",
    "Dataset",
    "Examples",
    "Feedback",
    "Forward",
    "Kind",
    "Mean",
    "Metric",
    "Mixing",
    "Model",
    "Noise",
    "Note",
    "Partition",
    "Phase",
    "Pool",
    "Privacy",
    "Recipe",
    "SampleScorer",
    "Sampler",
    "Schedule",
    "ServerOutput",
    "ServerPhase",
    "ServerUpdate",
    "StreamingAggregator",
    "Task",
    "TaskKind",
    "Tensors",
    "Tree",
    "counted",
    "option",
    "random_ranks",
    "spec_of",
    "warning",
]
