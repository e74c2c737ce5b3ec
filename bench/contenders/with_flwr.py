"""Flower's own FedAvg in its simulation, with a node for each client and an actor on each core."""

import os
import tempfile
import time
import types
from pathlib import Path

HOME = tempfile.TemporaryDirectory(prefix="flwr-")
# Without this file, Ray asks which cloud it is in, even with its statistics off.
Path(HOME.name, "ray_bootstrap_config.yaml").write_text("{}")
os.environ.update(
    HOME=HOME.name,
    FLWR_HOME=HOME.name,
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # Ray then listens on 127.0.0.1 alone.
    RAY_TMPDIR=HOME.name,
)

# ruff: noqa: E402
import flwr_client
import serving
import torch
import torch_models
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation
from serving import CASE, OPTIONS, WEIGHTS


def images(x):
    return torch.from_numpy(x).permute(0, 3, 1, 2)


server, client, file = ServerApp(), ClientApp(), f"{HOME.name}/clients.pt"
client.query()(flwr_client.identify)
client.train()(flwr_client.train)
held = [(images(each["x"]), torch.from_numpy(each["y"]).long()) for each in serving.clients()]
torch.save(held, file)


@server.main()
def main(grid, context):
    while len(grid.get_node_ids()) < len(held):
        time.sleep(0.1)
    asked = [Message(RecordDict(), node, "query") for node in grid.get_node_ids()]
    replies = grid.send_and_receive(asked)
    nodes = {each.content["metrics"]["index"]: each.metadata.src_node_id for each in replies}
    initial = torch_models.state_dict(CASE["model"], WEIGHTS)
    arrays = ArrayRecord({name: torch.from_numpy(each) for name, each in initial.items()})
    config = ConfigRecord({name: OPTIONS[name] for name in ("batch_size", "client_lr")})
    config.update(model=CASE["model"], file=file)
    strategy, round = FedAvg(), 0

    def run(cohorts):
        """These are the calls of `FedAvg.start`, without evaluation. It samples all it is shown."""
        nonlocal arrays, round
        for cohort in cohorts:
            round += 1
            shown = types.SimpleNamespace(get_node_ids=[nodes[index] for index in cohort].copy)
            replies = grid.send_and_receive(strategy.configure_train(round, arrays, config, shown))
            assert [each.has_error() for each in replies] == [False] * len(cohort)
            arrays, _ = strategy.aggregate_train(round, replies)

    @torch.no_grad()
    def result():
        (model := flwr_client.network(CASE["model"])).load_state_dict(arrays.to_torch_state_dict())
        return serving.accuracy(lambda x: model(images(x)))

    serving.serve(run, result)


with HOME:
    run_simulation(server, client, len(held), backend_config={"client_resources": {"num_cpus": 1}})
