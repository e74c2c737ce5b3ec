"""The client of with_flwr.py. Ray's actors import it, so each reads the clients' rows only once."""

import functools

import torch
import torch_models
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict


@functools.cache
def clients(file):
    return torch.load(file)


@functools.cache
def network(name):
    return getattr(torch_models, name)()


def identify(message, context):
    index = MetricRecord({"index": context.node_config["partition-id"]})
    return Message(RecordDict({"metrics": index}), reply_to=message)


def train(message, context):
    config, index = message.content["config"], context.node_config["partition-id"]
    model, (x, y) = network(config["model"]), clients(config["file"])[index]
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    torch.manual_seed(config["server-round"] * context.node_config["num-partitions"] + index)
    batches = ((x[rows], y[rows]) for rows in torch.randperm(len(y)).split(config["batch_size"]))
    torch_models.train(model, batches, config["client_lr"])
    metrics = MetricRecord({"num-examples": len(y)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)
