"""An exported run, with its server and its nodes in this process. tests/flower has real ones."""

import json
import re
import shutil
import textwrap
import tomllib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import fedreg
from fedreg import deployment
from fedreg.deployment import node
from fedreg.deployment.app import App
from fedreg.simulation.storage import personal_file
from tests.helpers import blocks
from tests.toys import gap

SITES = ["Aberdeen", "Bergen", "Coimbra"]
ROUNDS = 3


def write_tables(is_number=False):
    """Write all.csv, and a file for each site that has its test rows too."""
    rng, everything = np.random.default_rng(0), []
    for place, site in enumerate(SITES):
        lines = []
        for row in range(30 + 17 * place):
            age, dose, ward = rng.normal(50 + 9 * place, 8), rng.random(), "xyz"[row % 3]
            label = (
                f"{1e9 + 30 * dose + age:.2f}" if is_number else ["well", "ill"][int(dose > 0.5)]
            )
            split = "test" if row % 5 == 4 else "train"
            lines.append(f"{site},{age:.3f},{dose:.4f},{ward},{split},{label}\n")
        Path(f"{place}.csv").write_text("".join(["client,age,dose,ward,split,label\n", *lines]))
        everything += lines
    Path("all.csv").write_text("".join(["client,age,dose,ward,split,label\n", *everything]))


@pytest.fixture
def export(cli):
    def run(algorithm="fedavg", backend="torch", task="classification", **options):
        write_tables(task == "regression")
        usual = {"data": "all.csv", "model": "linear", "rounds": ROUNDS, "batch_size": 8}
        run.results = fedreg.bench(
            algorithm, backend, task, out="results", progress=False, **usual | options
        )
        assert run.results.runs[0]["status"] == "ok", run.results.runs[0]["error"]
        return cli("export", "results", "--to", "flower", "--out", "app")

    return run


class Nodes:
    """A link. `meddle(round, client, reply)` gives what arrives, or None for nothing."""

    def __init__(self, meddle=lambda round, client, reply: reply):
        self._meddle, self.said, self.replies = meddle, [], []

    def nodes(self):
        return [100 + client for client in range(len(SITES))]

    def ask(self, messages, timeout):
        replies = {}
        for id, message in messages.items():
            assert all(each.dtype.kind in "fiub" for each in message.values())
            client = id - 100
            data, say = Path(f"{client}.csv"), self.said.append
            reply = deployment.answer(Path("app"), message, client, data, Path("node"), say)
            self.replies.append(reply)
            replies[id] = self._meddle(int(message.get("round", 0)), client, reply)
        return {id: reply for id, reply in replies.items() if reply is not None}


def serve(link=None, out="served", rounds=ROUNDS):
    link = link or Nodes()
    deployment.serve(Path("app"), link, Path(out), rounds, len(SITES), 1, link.said.append)
    return safetensors.numpy.load_file(f"{out}/weights.safetensors")


def simulated(cohorts, algorithm):
    task = fedreg.task("classification", data="all.csv")
    process = fedreg.get(algorithm, "torch", model="linear", batch_size=8).build(task)
    state = process.initialize()
    for cohort in cohorts:
        state, _ = process.next(state, [SITES[client] for client in cohort])
    return {name: np.asarray(each) for name, each in state.weights.items()}


@pytest.mark.parametrize(
    "options",
    [
        {"algorithm": "scaffold", "clients_per_round": 2},
        {"algorithm": "fedadam", "aggregator": "median", "scaling": "client", "compressor": "topk"},
        {"task": "regression", "client_settings": "epochs:1+2"},
        {"class_weight": "balanced", "model": "mlp", "frozen": "@body"},
        pytest.param({"algorithm": "fednova", "backend": "jax"}, marks=pytest.mark.slow),
        pytest.param({"algorithm": "flars", "backend": "tf"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_a_deployment_reaches_the_simulators_weights_across_a_break(export, options):
    assert export(**options).returncode == 0
    serve(rounds=1)
    assert gap(serve(), export.results.model().weights) < 1e-6


@pytest.mark.slow
def test_the_guides_folder_of_tables_is_both_the_runs_data_and_the_nodes(cli):
    write_tables()
    Path("sites").mkdir()
    for place in range(len(SITES)):
        text = re.sub(r"(?m)^\w+,", "", Path(f"{place}.csv").read_text())
        for file in (f"{place}.csv", f"sites/rows-{place}.csv"):
            Path(file).write_text(text)
    for line in blocks("docs/how-to/deploy.md", "sh")[0].splitlines():
        assert (
            cli(*line.replace("jax", "torch").replace("20", str(ROUNDS)).split()[1:]).returncode
            == 0
        )
    assert gap(serve(), fedreg.load("results").model().weights) < 1e-6


def test_a_node_takes_options_of_reading_and_refuses_what_it_could_misread(export):
    export()
    inputs, (head, first, *rest) = App(Path("app")).inputs, Path("0.csv").read_text().splitlines()
    Path("gap.csv").write_text("\n".join([head, re.sub(",[^,]*", ",", first, count=1), *rest]))
    with pytest.raises(fedreg.InputError, match="Set missing=mean"):
        node.training_rows(Path("gap.csv"), inputs, {})
    assert len(node.training_rows(Path("gap.csv"), inputs, {"missing": "drop"})[0]["y"]) == 23
    Path("numbered.csv").write_text("age,dose,ward,label\n40,0.9,x,1\n50,0.1,y,0\n")
    for file, cause in (
        ("numbered.csv", "the classes are ill, well"),
        ("all.csv", "several clients"),
    ):
        with pytest.raises(fedreg.InputError, match=cause):
            node.training_rows(Path(file), inputs, {})
    source = """
        import datasets

        def both():
            rows = {"age": [40.0, 50.0], "dose": [0.1, 0.9], "ward": list("xy")}
            rows = datasets.Dataset.from_dict(rows | {"label": ["well", "ill"]})
            return {"train": rows, "test": rows}
    """
    Path("own.py").write_text(textwrap.dedent(source))
    with pytest.raises(fedreg.InputError, match="has several splits"):
        node.training_rows(Path("own.py:both"), inputs, {})


def test_its_model_predicts_as_the_runs_does(export, cli):
    export()
    serve()
    ours, theirs = (
        cli("predict", each, "--data", "0.csv").stdout for each in ("results", "served")
    )
    numbers = [np.array(re.findall(r"0\.\d+", each), float) for each in (ours, theirs)]
    assert len(numbers[0]) == 60
    np.testing.assert_allclose(*numbers, atol=1e-6)


def test_the_app_names_no_client_and_each_node_ends_with_its_own_model(export, cli):
    assert export("ditto", scaling="client").returncode == 0
    files = {str(each.relative_to("app")): each.read_text() for each in Path("app").iterdir()}
    assert sorted(files) == ["README.md", "deployment.json", "fedreg_app.py", "pyproject.toml"]
    assert not re.search("|".join([*SITES, str(Path.cwd()), "all.csv"]), "".join(files.values()))
    project = tomllib.loads(files["pyproject.toml"])
    assert project["project"]["dependencies"] == []
    assert project["tool"]["flwr"]["app"]["fab-include"] == ["/fedreg_app.py", "/deployment.json"]
    serve()
    (folder,) = Path("node").glob("*-client-1")
    (file,) = Path("results").rglob("personal.safetensors")
    places, names = personal_file.index_of(file)
    own = safetensors.numpy.load_file(folder / "weights.safetensors")
    assert gap(own, personal_file.read_row(file, names, places["Bergen"])) < 1e-6
    assert cli("predict", folder, "--data", "1.csv").returncode == 0


OWN = """
    import torch
    import fedreg
    from fedreg.protocol import ServerOutput
    from sizes import HIDDEN

    def net():
        return torch.nn.Sequential(torch.nn.Linear(5, HIDDEN), torch.nn.Linear(HIDDEN, 2))

    def train(model, loader, lr=0.1):
        optimizer = torch.optim.SGD(model.parameters(), lr)
        for x, y in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x + NOISE * torch.randn_like(x)), y).backward()
            optimizer.step()

    @fedreg.register("half")
    class Half(fedreg.ServerUpdate):
        def apply(self, ctx, weights, state, aggregate):
            return ServerOutput({k: weights[k] + v / 2 for k, v in aggregate.delta.items()}, state)
"""


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0, 1])
def test_own_code_and_starting_weights_travel_and_own_noise_follows_no_seed(export, cli, noise):
    Path("mine").mkdir()
    Path("mine/own.py").write_text(textwrap.dedent(OWN).replace("NOISE", str(noise)))
    Path("mine/sizes.py").write_text("HIDDEN = 3\n")
    np.savez("mine/start.npz", **{"1.bias": np.array([1, -1], np.float32)})
    parts = {"model": "mine/own.py:net", "client_update": "mine/own.py:train"}
    export(plugins="mine/own.py", server_update="half", init="mine/start.npz", lr=0.3, **parts)
    shutil.rmtree("mine")
    assert cli("export", "results", "--to", "flower", "--out", "app").returncode == 0
    assert (gap(serve(), export.results.model().weights) < 1e-6) == (not noise)
    assert cli("predict", "served", "--data", "0.csv").returncode == 0
    shutil.rmtree("cache")
    assert "add --trust" in cli("export", "results", "--to", "flower", "--out", "app").stderr


def changed(reply, name, change):
    return reply | {name: change(reply[name])}


@pytest.mark.parametrize(
    "spoil",
    [
        lambda reply: None,
        lambda reply: changed(reply, "body/1", lambda each: each * np.nan),
        lambda reply: changed(reply, "body/1", lambda each: each[:1]),
        lambda reply: changed(reply, "body/1", lambda each: each.astype(str)),
        lambda reply: changed(reply, "body/0", lambda each: -each),
        lambda reply: reply | {"body/9": np.zeros(1)},
    ],
    ids=["late", "nan", "shape", "text", "weight", "more"],
)
def test_a_lost_or_bad_update_counts_as_absent_and_its_client_keeps_its_old_state(export, spoil):
    export("scaffold")
    link = Nodes(lambda round, client, reply: spoil(reply) if (round, client) == (2, 1) else reply)
    assert gap(serve(link), simulated([[0, 1, 2], [0, 2], [0, 1, 2]], "scaffold")) < 1e-6
    assert "Round 2: 2 of 3 clients, without 1." in link.said


def test_a_server_stops_if_nobody_answers_and_keeps_off_other_folders(export):
    export()
    with pytest.raises(fedreg.InputError, match="No node has answered"):
        serve(Nodes(lambda *_: None))
    with pytest.raises(fedreg.InputError, match="last 3 rounds gave no usable update"):
        serve(Nodes(lambda round, client, reply: None if round else reply), rounds=9)
    with pytest.raises(fedreg.InputError, match="holds other files"):
        serve(out="results")
    Path("app/deployment.json").write_text(Path("app/deployment.json").read_text() + "\n")
    with pytest.raises(fedreg.InputError, match="from another app"):
        serve()


def test_two_nodes_with_one_index_are_both_left_out(export):
    export()
    link = Nodes(lambda round, client, reply: reply | {"client": np.array(min(client, 1))})
    assert gap(serve(link), simulated([[0]] * ROUNDS, "fedavg")) < 1e-6
    assert "Several nodes say that they are client 1. No new one is taken." in link.said


PRIVATE = {"class_names": "ill+well", "noise_seed": 5, "scaling": "public", "drop_columns": "ward"}


def test_the_servers_noise_follows_no_seed_and_its_budget_ends_the_run(export):
    assert export(aggregator="dp", target_epsilon=8, **PRIVATE).returncode == 0
    assert (
        json.loads(Path("app/deployment.json").read_text())["config"]["parts"]["run"]["values"][
            "noise_seed"
        ]
        is None
    )
    link = Nodes()
    assert gap(serve(link, rounds=50), serve(out="again")) > 1e-4
    epsilon = export.results.runs[0]["metrics"]["epsilon"]
    assert link.said[-1].startswith("3 rounds have run")
    assert f"Epsilon is {epsilon:.3g}." in link.said[-1]


@pytest.mark.slow
def test_a_nodes_noise_follows_no_seed_and_it_keeps_to_its_own_budget(export):
    assert export("dp-sgd", target_epsilon=3, **PRIVATE).returncode == 0
    link = Nodes()
    assert gap(serve(link), serve(out="again")) > 1e-4
    assert not any(reply["body/0"][2:].any() for reply in link.replies if "body/0" in reply)
    assert 2.9 < float(re.findall(r"epsilon is now (\S+)\.", "\n".join(link.said))[-1]) <= 3
    visits = sorted(Path("node").rglob(node.VISITS))
    assert [each.read_text() for each in visits] == ["3"] * 6
    opened = App(Path("app"))
    rows, _ = node.training_rows(Path("0.csv"), opened.inputs, {})
    with pytest.raises(fedreg.InputError, match="only 3 updates"):
        node._Node(opened, opened.half((0, rows)), 0, visits[0].parent, print)._account()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"attack": "sign-flip", "attackers": 0.4}, "an attack (attack=sign-flip)"),
        ({"devices": "lognormal"}, "a simulated clock"),
        ({"client_dropout": 0.1}, "simulated absences"),
        ({"mode": "central"}, "mode=central"),
        ({"algorithm": "fedbuff", "buffer_size": 2}, "asynchronous"),
        ({"aggregator": "fltrust", "server_data": 9}, "needs rows"),
        ({"sampling": "power-of-choice", "clients_per_round": 2}, "sampling=power-of-choice"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_cant_be_deployed_is_refused_at_export(export, options, cause):
    done = export(**options)
    assert done.returncode == 2
    assert cause in done.stderr
    assert not Path("app").exists()


def test_an_aggregator_that_needs_its_client_is_refused_and_so_is_a_part_in_memory(export):
    source = """
        import fedreg
        from fedreg.protocol import StreamingAggregator

        @fedreg.register("by-size")
        class BySize(StreamingAggregator):
            def transform(self, ctx, state, update, weight):
                return update, ctx.client.size
    """
    Path("own.py").write_text(textwrap.dedent(source))
    assert "runs on the server" in export(plugins="own.py", aggregator="by-size").stderr
    fedreg.register("plain", type("Plain", (fedreg.protocol.StreamingAggregator,), {}))
    assert "in a program's memory" in export(aggregator="plain").stderr


def test_export_replaces_nothing_of_the_users(export, cli):
    export()
    Path("app/README.md").write_text("My notes.")
    for out, cause in (("app", "has been edited"), (".", "holds other files")):
        assert cause in cli("export", "results", "--to", "flower", "--out", out).stderr
    assert Path("app/README.md").read_text() == "My notes."
    assert "Did you mean" in cli("export", "results", "--to", "flwer", "--out", "new").stderr
