"""`--data FILE.py:FUNCTION`, and data sets from Python."""

import random
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

import fedreg
from fedreg.printing import on_progress
from tests.backends.test_torch_loops import sgd
from tests.data.reading import answered, firsts, read, refusal
from tests.helpers import outcomes
from tests.toys import assert_close, run, saved_runs


def rows(*values):
    return TensorDataset(torch.tensor(values).float()[:, None], torch.tensor(values) % 2)


class Made(Dataset):
    def __init__(self, item, count=8):
        self.item, self.count = item, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.item(index)


A, B, C = rows(0, 1), rows(2, 3), rows(4, 5)


@pytest.mark.parametrize(
    ("returned", "train", "test"),
    [
        (A, [0, 1], None),
        ((A, DataLoader(B, shuffle=True)), [0, 1], [2, 3]),
        ({"train": A, "val": B, "test": C}, [0, 1], [4, 5]),
        ([A, B], {"0": [0, 1], "1": [2, 3]}, None),
        (([A, B], C), {"0": [0, 1], "1": [2, 3]}, [4, 5]),
        ({"x": (A, B), "y": {"train": C}}, {"x": [0, 1], "y": [4, 5]}, {"x": [2, 3]}),
        ([(A, B), (C, A)], {"0": [0, 1], "1": [4, 5]}, {"0": [2, 3], "1": [0, 1]}),
        ({"x": A, "y": B, "test": C}, {"x": [0, 1], "y": [2, 3]}, [4, 5]),
        ((list(A), list(B)), [0, 1], [2, 3]),
    ],
)
def test_the_splits_and_the_clients(returned, train, test):
    dataset = read(lambda: returned)
    assert (firsts(dataset.train), firsts(dataset.test)) == (train, test)


def test_the_list_of_a_random_split_is_not_taken_for_clients():
    doubt, found = answered(random_split(rows(*range(10)), [8, 2]))
    assert ("return a tuple" in doubt, len(firsts(found["split_names=false"].train))) == (True, 2)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (lambda: None, "a NoneType, which is no Dataset"),
        (lambda: (torch.ones(3), torch.ones(3)), "Put arrays in a TensorDataset"),
        (lambda: ((A, B), (C, A)), "a pair of pairs"),
        (Made(lambda n: (torch.ones(1), torch.ones(2))), "has several labels"),
        (lambda: iter(A), "Return list"),
        (lambda: DataLoader(A, sampler=[0]), "its own sampler"),
        (Made(lambda n: (1, 2, 3)), "must be (input, label) or a dict, not 3 values"),
        (Made(lambda n: (torch.ones(1 + n), 0)), "that of the train item 1 is float32[2]"),
        (Made(lambda n: (torch.ones(1), torch.ones(2, 2))), "needs one class or one number"),
        (Made(lambda n: {"a": 1, "b": 2, "label": 0}), "can't tell the input"),
        (Made(lambda n: (torch.ones(1) / n, n % 2)), "is inf"),
        (Made(lambda n: (torch.ones(1 << 20), 0), 10**7), "over the limit of 8 GiB"),
    ],
)
def test_what_is_no_data_set_of_inputs_and_labels_is_refused(data, cause):
    assert cause in refusal(data)


def test_a_files_fault_has_its_line():
    Path("my.py").write_text("def data():\n    return 1 / 0\n")
    assert (
        refusal("my.py:data") == "my.py:data failed: ZeroDivisionError at line 2: division by zero"
    )
    assert "Did you mean 'data'?" in refusal("my.py:date")


def test_reading_shows_progress_and_takes_little_more_memory_than_the_arrays():
    told, images = [], Made(lambda n: (torch.full((3, 64, 64), n / 500), n % 2), 500)
    token = on_progress.set(lambda *arguments: told.append(arguments))
    tracemalloc.start()
    x = read([images, images]).train.columns["x"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    on_progress.reset(token)
    assert (x.shape, x.flags.c_contiguous, peak < 1.2 * x.nbytes) == ((1000, 64, 64, 3), True, True)
    assert told[-1] == (1000, 1000, "Reading the train items")


PIXELS = torch.arange(24, dtype=torch.uint8).reshape(2, 4, 3)


@pytest.mark.parametrize(
    ("item", "kind"),
    [
        (lambda n: (PIXELS.permute(2, 0, 1) / (1 + n), 2 * (n % 2)), "classification"),
        (lambda n: (PIXELS + n, torch.tensor([n % 2.0])), "classification"),
        (lambda n: {"img": np.float32([n, 1]), "target": 2 * (n % 2) - 1}, "classification"),
        (lambda n: (torch.tensor([n, 1]), torch.eye(2)[n % 2]), "classification"),
        (lambda n: (torch.ones(2, 3) * n, torch.tensor([100.0 * n])), "regression"),
    ],
)
def test_a_loop_gets_the_batches_that_a_data_loader_would_make(item, kind):
    seen, data = [], Made(item)

    def loop(model, loader):
        seen.extend(loader)
        for each in model.parameters():
            each.data += 1

    task = fedreg.task(kind, data=[data], holdout="none")
    fedreg.get("fedavg", "torch", model="linear", client_update=loop, shuffle=False).build(task)
    torch.testing.assert_close(seen[0], next(iter(DataLoader(data, 20))), rtol=0, atol=0)


def test_a_module_gets_bytes_as_the_data_set_gives_them_and_pictures_as_shares():
    class Scaling(nn.Linear):
        def forward(self, x):
            return super().forward(x.flatten(1).float() / (255 if x.dtype == torch.uint8 else 1))

    def trained(item):
        task = fedreg.task("classification", data=[Made(item)], holdout="none")
        return run(fedreg.get("fedavg", "torch", model=lambda: Scaling(24, 2)).build(task))[
            0
        ].weights

    expected = trained(lambda n: ((PIXELS + n).permute(2, 0, 1) / 255, n % 2))
    assert_close(trained(lambda n: ((PIXELS + n).permute(2, 0, 1), n % 2)), expected)
    assert_close(trained(lambda n: (Image.fromarray((PIXELS + n).numpy()), n % 2)), expected)


def test_tokens_are_padded_with_an_id_that_no_text_has():
    items = [
        {"input_ids": [0, 5, 5], "attention_mask": [1, 1, 0], "labels": 0},
        {"input_ids": [2], "attention_mask": [1], "labels": 1},
    ]
    dataset = read(lambda: items)
    assert dataset.train.columns["x"].tolist() == [[0, 5, 1], [2, 1, 1]]
    assert (dataset.spec.vocab_size, dataset.spec.pad_id) == (6, 1)
    items[0]["input_ids"][2] = 3
    assert read(lambda: items).train.columns["x"].tolist() == [[0, 5, 3], [2, 3, 3]]
    spec = read(lambda: [{"input_ids": [0, n], "label": n} for n in range(2)]).spec
    assert (spec.vocab_size, spec.pad_id) == (2, -1)


def test_a_hugging_face_data_set_is_a_table_unless_it_has_a_transform():
    import datasets

    columns = {"size": [1.0, 2.0, 3.0, 4.0], "client": list("abab"), "label": [0, 1, 1, 0]}
    table = datasets.Dataset.from_dict(columns)
    splits = datasets.DatasetDict(train=table.select([2, 1, 0]), test=table.select([3]))
    dataset = read(splits)
    assert (firsts(dataset.train), firsts(dataset.test)) == ({"a": [3, 1], "b": [2]}, {"b": [4]})
    assert firsts(
        read({"a": table.remove_columns("client"), "b": table.remove_columns("client")}).train
    ).keys() == {"a", "b"}
    assert read(table.with_format("numpy", ["label", "size"])).train.clients is None
    assert "scaling=none" in answered(table.with_format("torch"))[1]
    lists = datasets.Dataset.from_dict({"features": [[1.0], [2.0]], "label": [0, 1]})
    assert read(lists).spec.item_form["keys"] == ["features", "label"]
    doubled = table.with_transform(lambda b: {"x": [2 * v for v in b["size"]], "label": b["label"]})
    assert firsts(read(doubled).train) == [2, 4, 6, 8]


def test_pairs_of_a_text_and_a_label_are_texts():
    dataset = read(Made(lambda n: ("good day" if n % 2 else "bad", n % 2)), "text")
    assert (dataset.train.columns["x"][:2] != dataset.spec.pad_id).sum(axis=1).tolist() == [1, 2]
    assert "texts at random" in answered(Made(lambda n: (random.choice("ab"), n % 2)), "text")[0]


def jittered(draw=random.random):
    return Made(lambda n: (torch.tensor([n + draw(), 0, 0, 1]), n % 3))


STILL = jittered(lambda: 0.0)


def test_a_random_transform_is_drawn_for_each_epoch_alike_on_every_engine(backend):
    drawn = []

    def draw():
        drawn.append(random.random())
        return drawn[-1]

    def process(backend, **options):
        task = fedreg.task("classification", data=([jittered(draw)], STILL))
        return fedreg.get(
            "fedavg", backend, model="linear", epochs=2, batch_size=3, **options
        ).build(task)

    first, others = process(backend), process("torch", execution="vectorized")
    drawn.clear()
    weights = run(first, 2)[0].weights
    assert len(set(drawn)) == len(drawn) == 2 * 2 * 8
    assert_close(run(others, 2)[0].weights, weights)


def test_a_loop_meets_a_new_draw_in_each_pass_whatever_seed_it_sets():
    def loop(model, loader):
        random.seed(0)
        with Path("seen").open("a") as file:
            sgd(model, [(x, y) for x, y in loader if not print(*x[:, 0].tolist(), file=file)])

    task = fedreg.task("classification", data=([jittered()], STILL))
    process = fedreg.get("fedavg", "torch", model="linear", client_update=loop, epochs=2).build(
        task
    )
    Path("seen").unlink()
    run(process, 2)
    seen = np.array(Path("seen").read_text().split(), float)
    assert (len(set(seen)), np.bincount(seen.astype(int)).tolist()) == (32, [4] * 8)


@pytest.mark.parametrize(
    ("data", "cause", "answer"),
    [
        (jittered(), "test rows that are changed at random", "fresh"),
        ((STILL, jittered(lambda: float(torch.rand(()) < 1e-9))), "test rows that are", "fresh"),
        ((jittered(np.random.default_rng(0).random), STILL), "a generator of its own", "frozen"),
        ((Made(lambda n: (torch.ones(4), random.randrange(3))), STILL), "its labels", "frozen"),
    ],
)
def test_a_transform_that_is_not_drawn_afresh_is_a_question(data, cause, answer):
    doubt, found = answered(data)
    assert (cause in doubt, list(found)) == (True, [f"random_transform={answer}"])


DATA = """
import torch

X = torch.randn(30, 4)

class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, n):
        return X[n] + 0.1 * torch.randn(4), n % 2

def data():
    return Noisy(), torch.utils.data.TensorDataset(X, torch.arange(30) % 2)
"""


def test_a_worker_draws_the_transform_and_resumes_and_sees_an_edit(cli):
    Path("my.py").write_text(DATA)
    command = (
        "bench -a fedavg -b torch --data my.py:data --set model=linear --set clients=2".split()
    )
    cli(*command, "--rounds", 2)
    assert "resumes from round 2" in cli(*command, "--rounds", 3).stderr
    cli(*command, "--rounds", 3, "--out", "whole")
    assert outcomes() == outcomes("whole")
    predicted = fedreg.load("whole").model().predict("my.py:data")
    assert np.mean(predicted == np.arange(30) % 2) == pytest.approx(saved_runs()[0]["score"])
    assert "All 1 repeated runs have the metrics" in cli("bench", "whole").stdout
    Path("my.py").write_text(f"{DATA}# An edit may change what is drawn.")
    assert "are not reused" in cli(*command, "--rounds", 3).stderr
    assert saved_runs()[0]["status"] == "ok"
