"""Clients that know themselves, and have their own values of options."""

from pathlib import Path

import numpy as np
import pytest

import fedreg
from fedreg.protocol import Broadcast, Channel, ClientOutput, ServerOutput, ServerUpdate
from tests.data.reading import write
from tests.toys import (
    SendMean,
    aggregate_of,
    assert_close,
    examples,
    faulty,
    holding,
    random_task,
    run,
    saved_runs,
    sending,
    small_npz,
    task_of,
    token_task,
    toy,
)

TASK = random_task([3, 9, 4])


@pytest.fixture
def build(quickest):
    def made(name="fedavg", **options):
        return fedreg.get(name, quickest, **{"model": "linear", "batch_size": 2} | options).build(
            TASK
        )

    return made


@pytest.mark.parametrize("execution", ["lanes", "vectorized"])
def test_a_client_trains_as_if_the_whole_run_had_its_values(build, execution):
    write("own.csv", "client,epochs,client_lr,batch_size,steps\n1,3,0.5,,7\n2,,,all,none\n")
    own = [{}, {"epochs": 3, "client_lr": 0.5, "steps": 7}, {"batch_size": "all"}]
    mixed = build(client_settings="own.csv", execution=execution)
    for client, options in enumerate(own):
        found, expected = (p.next(p.initialize(), [client])[0] for p in (mixed, build(**options)))
        assert_close(found.weights, expected.weights)
        assert found.counters == expected.counters


def test_fine_tuning_follows_a_clients_own_rate(build):
    def losses(**options):
        process = build(finetune_epochs=1, **options)
        return [each["loss"] for each in process.evaluate_clients(process.initialize()).values()]

    still, fast = losses(client_lr=0), losses(client_lr=1)
    assert losses(client_settings="client_lr:0+1") == pytest.approx([still[0], fast[1], still[2]])


class Tells(SendMean):
    """It sends what it knows of itself, and what the server has addressed to it."""

    def channels(self, ctx):
        return {"counts": Channel(summed=True), "own": Channel(stacked=True, is_free=True)}

    def end(self, ctx, broadcast, carry):
        own = ctx.xp.stack([ctx.client.size, broadcast.extras])
        return ClientOutput({}, 1.0, extras={"counts": ctx.client.class_counts, "own": own})


class Listens(ServerUpdate):
    def init(self, ctx, weights):
        return ctx.xp.zeros(ctx.data.classes), ctx.xp.zeros((2, 2))

    def address(self, ctx, broadcast):
        return Broadcast(broadcast.weights, 10.0 * ctx.client.index)

    def apply(self, ctx, weights, state, aggregate):
        return ServerOutput({}, (ctx.server.summed["counts"], ctx.server.stacked.updates["own"]))


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"execution": "vectorized"},
        {"aggregator": "median"},
        {"attack": "alie", "attackers": 0.4},
    ],
)
def test_each_channel_reaches_the_server_as_declared(quickest, how):
    task = task_of(examples(np.zeros(6), [0, 2, 2, 1, 0, 2], [*"abbbcc"]), classes=3)
    process = toy(quickest, task, client_update=Tells(), server_update=Listens(), **how)
    state, metrics = process.next(process.initialize(), ["b", "c"])
    assert [np.asarray(each).tolist() for each in state.server] == [[1, 1, 3], [[3, 10], [2, 20]]]
    assert (metrics["bytes_up"], metrics["bytes_down"]) == (2 * 12, 2 * (4 + 4))


def test_the_class_counts_of_tokens_leave_the_padding_out(quickest):
    task = token_task([2, 3])
    process = toy(
        quickest,
        task,
        client_update=faulty(Tells, step=lambda s, c, b, carry, _: carry),
        server_update=Listens(),
    )
    labels = task.dataset.train.columns["y"]
    assert (
        np.asarray(run(process)[0].server[0]).tolist()
        == np.bincount(labels[labels >= 0], minlength=7).tolist()
    )


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"aggregator": "dp"}, "its counts would get no noise"),
        ({"buffer": "fedbuff-buffer"}, "stale counts"),
    ],
)
def test_a_channel_past_the_aggregator_rules_out_what_needs_that(quickest, options, reason):
    with pytest.raises(fedreg.InputError, match=reason):
        toy(
            quickest,
            holding(a=[1], b=[2]),
            client_update=Tells(),
            server_update=Listens(),
            **options,
        )


def test_clipping_and_compression_touch_only_their_channels(quickest):
    def sent(**options):
        process = sending(quickest, [[3, 4, 12]], **options)
        return aggregate_of(process), run(process)[1]["bytes_up"]

    assert sent(aggregator="clip", clip=1, clipped_channels="delta") == (
        pytest.approx([0.6, 0.8, 12]),
        12,
    )
    assert sent(compressor="topk", keep_share=0.5, compressed_channels="delta") == (
        [0, 4, 12],
        8 + 4,
    )
    with pytest.raises(fedreg.InputError, match=r"no channel 'tial'\. Did you mean 'tail'"):
        sent(compressor="sign", compressed_channels="tial")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("client,epochs\n0,1\n\n7,2\n", "line 4, column 'client': there is no client '7'"),
        ("client,epochs\n0,1\n0,2\n", "line 3, column 'client': the client '0' is listed twice"),
        (
            "client,epoch\n0,1\n",
            "line 1: no client update here has the option 'epoch'. Did you mean",
        ),
        ("client,epochs\n0,1\n1,0\n", "line 3, column 'epochs': epochs=0.0 is not valid"),
        ("client,epochs\n0,many\n", "line 2, column 'epochs': epochs='many' is not valid"),
        ("client,weight_decay\n0,1\n", "line 1: weight_decay can't differ between the clients"),
        ("who,epochs\n0,1\n", "line 1: it needs a column client"),
    ],
)
def test_a_fault_in_the_file_is_named_with_its_line(build, text, cause):
    write("own.csv", text)
    with pytest.raises(fedreg.InputError, match=f"own.csv, {cause}"):
        build(client_settings="own.csv")


def test_a_file_from_a_european_spreadsheet_reads_the_same(build):
    Path("own.csv").write_text("Client;Client LR;\r\n1;0,5;\r\n", encoding="utf-8-sig")
    found = build(client_settings="own.csv")._simulation.training.planner.population.values
    assert found.ravel().tolist() == [0.1, 0.5, 0.1]


def test_the_files_values_count_in_the_cache_and_another_rows_option_is_passed_over(cli, quickest):
    def study(text):
        write("own.csv", text)
        options = "client_settings=own.csv", "hidden=4", "clients=2"
        arguments = "-a", "fedavg,heterofl", "-b", quickest, "--data", small_npz(), "--rounds", 1
        cli("bench", *arguments, *(word for each in options for word in ("--set", each)))
        return [run["id"] for run in saved_runs()]

    first = study("client,width_share\n0,0.5\n")
    assert study("width_share,client\n0.50,0\n") == first
    fedavg, heterofl = study("client,width_share\n1,0.5\n")
    assert (fedavg == first[0], heterofl == first[1]) == (True, False)
