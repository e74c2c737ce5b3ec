"""The parts that need no framework. Only the names in `__all__` are public."""

from fedreg import Entry, hookimpl
from fedreg.protocol import Recipe
from fedreg_standard import (
    aggregators,
    attacks,
    augmentations,
    compressors,
    evaluation,
    partitions,
    samplers,
    tasks,
)
from fedreg_standard.aggregators import distances
from fedreg_standard.algorithms import (
    buffers,
    ditto,
    fedavg,
    fedbabu,
    feddyn,
    fedopt,
    fedprox,
    fedrep,
    fedsgd,
    flars,
    gan,
    local_weights,
    moon,
    reconstruction,
    scaffold,
)
from fedreg_standard.algorithms.fedavg import (
    LOCAL,
    Carry,
    FedAvgClient,
    LocalSGD,
    ServerOptimizer,
    ServerSGD,
    advanced,
    zeros_for,
)
from fedreg_standard.metrics import supervised
from fedreg_standard.models import factorization, text
from fedreg_standard.optimizers import SGD, Adagrad, Adam, Yogi, clipped, norm, schedule_of

__all__ = [
    "LOCAL",
    "SGD",
    "Adagrad",
    "Adam",
    "Carry",
    "FedAvgClient",
    "LocalSGD",
    "ServerOptimizer",
    "ServerSGD",
    "Yogi",
    "advanced",
    "clipped",
    "norm",
    "schedule_of",
    "zeros_for",
]


@hookimpl
def fedreg_algorithms() -> list[Recipe]:
    shared = (fedavg, fedsgd, fedprox, scaffold, feddyn, moon, flars, reconstruction, gan)
    recipes = [module.RECIPE for module in (*shared, fedrep, fedbabu, ditto)]
    return [*recipes, *local_weights.RECIPES, *fedopt.RECIPES, buffers.FEDBUFF, buffers.FEDASYNC]


@hookimpl
def fedreg_client_updates() -> list[Entry]:
    return [
        Entry("local-sgd", fedavg.FedAvgClient),
        Entry("flars-client", flars.FlarsClient),
        Entry("reconstruction-client", reconstruction.ReconstructionClient),
        Entry("gan-client", gan.GanClient),
        Entry("fedsgd-client", fedsgd.FedSGDClient),
        Entry("fedprox-client", fedprox.FedProxClient),
        Entry("scaffold-client", scaffold.ScaffoldClient),
        Entry("feddyn-client", feddyn.FedDynClient),
        Entry("moon-client", moon.MoonClient),
        Entry("fedrep-client", fedrep.FedRepClient),
        Entry("fedbabu-client", fedbabu.FedBabuClient),
        Entry("ditto-client", ditto.DittoClient),
        Entry("test-set", evaluation.TestSet),
        Entry("personal", evaluation.Personal),
        Entry("reconstruction-test", reconstruction.ReconstructionTest),
    ]


@hookimpl
def fedreg_aggregators() -> list[Entry]:
    return [Entry(name, aggregator) for name, aggregator in aggregators.BY_NAME.items()]


@hookimpl
def fedreg_server_updates() -> list[Entry]:
    return [
        Entry("server-sgd", ServerSGD),
        Entry("server-adam", fedopt.ServerAdam),
        Entry("server-yogi", fedopt.ServerYogi),
        Entry("server-adagrad", fedopt.ServerAdagrad),
        Entry("scaffold-server", scaffold.ScaffoldServer),
        Entry("feddyn-server", feddyn.FedDynServer),
        Entry("flars-server", flars.FlarsServer),
        Entry("gan-server", gan.GanServer),
    ]


@hookimpl
def fedreg_samplers() -> list[Entry]:
    return [Entry(name, sampler) for name, sampler in samplers.BY_NAME.items()]


@hookimpl
def fedreg_compressors() -> list[Entry]:
    return [Entry(name, compressor) for name, compressor in compressors.BY_NAME.items()]


@hookimpl
def fedreg_mixings() -> list[Entry]:
    return [Entry("nnm", distances.NearestNeighbours)]


@hookimpl
def fedreg_buffers() -> list[Entry]:
    return [
        Entry("fedbuff-buffer", buffers.FedBuffBuffer),
        Entry("fedasync-buffer", buffers.FedAsyncBuffer),
    ]


@hookimpl
def fedreg_attacks() -> list[Entry]:
    return [Entry(name, attack) for name, attack in attacks.BY_NAME.items()]


@hookimpl
def fedreg_metrics() -> list[Entry]:
    return [Entry(name, metric) for name, metric in supervised.BY_NAME.items()]


@hookimpl
def fedreg_models() -> list[Entry]:
    return [Entry("mf", factorization.MatrixFactorization), Entry("transformer", text.Transformer)]


@hookimpl
def fedreg_augmentations() -> list[Entry]:
    return [Entry("crop", augmentations.Crop), Entry("flip", augmentations.Flip)]


@hookimpl
def fedreg_tasks() -> list[Entry]:
    return [Entry(name, task) for name, task in tasks.BY_NAME.items()]


@hookimpl
def fedreg_partitions() -> list[Entry]:
    return [Entry(name, partition) for name, partition in partitions.BY_NAME.items()]
