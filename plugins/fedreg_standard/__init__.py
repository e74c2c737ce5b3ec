"""The parts that need no framework: recipes, aggregators, server optimizers and tasks."""

from fedreg import Entry, hookimpl
from fedreg.protocol import Recipe
from fedreg_standard import (
    dp,
    evaluation,
    factorization,
    fedavg,
    flars,
    gan,
    mean,
    reconstruction,
    server_sgd,
    tasks,
)


@hookimpl
def fedreg_algorithms() -> list[Recipe]:
    return [fedavg.RECIPE, flars.RECIPE, reconstruction.RECIPE, gan.RECIPE]


@hookimpl
def fedreg_client_updates() -> list[Entry]:
    return [Entry("test-set", evaluation.TestSet)]


@hookimpl
def fedreg_aggregators() -> list[Entry]:
    return [Entry("mean", mean.WeightedMean), Entry("dp", dp.PrivateMean)]


@hookimpl
def fedreg_server_updates() -> list[Entry]:
    return [Entry("server-sgd", server_sgd.ServerSGD), Entry("flars-server", flars.FlarsServer)]


@hookimpl
def fedreg_models() -> list[Entry]:
    return [Entry("mf", factorization.MatrixFactorization)]


@hookimpl
def fedreg_tasks() -> list[Entry]:
    return [Entry(name, task) for name, task in tasks.BY_NAME.items()]
