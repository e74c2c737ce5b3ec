"""The parts that need no framework: recipes, aggregators, server optimizers and tasks."""

from fedreg import Entry, hookimpl
from fedreg.protocol import Recipe
from fedreg_standard import evaluation, fedavg, mean, server_sgd, tasks


@hookimpl
def fedreg_algorithms() -> list[Recipe]:
    return [fedavg.RECIPE]


@hookimpl
def fedreg_client_updates() -> list[Entry]:
    return [Entry("test-set", evaluation.TestSet)]


@hookimpl
def fedreg_aggregators() -> list[Entry]:
    return [Entry("mean", mean.WeightedMean)]


@hookimpl
def fedreg_server_updates() -> list[Entry]:
    return [Entry("server-sgd", server_sgd.ServerSGD)]


@hookimpl
def fedreg_tasks() -> list[Entry]:
    return [
        Entry("classification", tasks.Classification),
        Entry("digits", tasks.Digits),
        Entry("fashion-mnist", tasks.FashionMNIST),
    ]
