import gzip
import hashlib
import io
import lzma
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

import fedreg
from fedreg.data.splits import with_test_data
from fedreg_standard.tasks import (
    cifar10,
    fashion_mnist,
    heart_disease,
    movielens,
    shakespeare,
)
from tests.data.test_formats import database, example

needs_debian_copy = pytest.mark.skipif(
    not fashion_mnist.DEBIAN_COPY.exists(), reason="needs Debian's dataset-fashion-mnist"
)


def test_digits_are_all_there_and_scaled():
    x, y = fedreg.task("digits").dataset.train.columns.values()
    assert (x.shape, x.min(), x.max()) == ((1797, 8, 8), 0, 1)
    np.testing.assert_array_equal(16 * x, load_digits().images)
    np.testing.assert_array_equal(y, load_digits().target)


@needs_debian_copy
def test_fashion_mnist_is_the_full_set():
    dataset = fedreg.task("fashion-mnist").dataset
    assert dataset.train.columns["x"].shape == (60_000, 28, 28)
    assert np.bincount(dataset.train.columns["y"]).tolist() == [6000] * 10
    assert np.bincount(dataset.test.columns["y"]).tolist() == [1000] * 10


@needs_debian_copy
def test_a_local_copy_may_be_unzipped_but_not_altered(tmp_path):
    copy = shutil.copytree(fashion_mnist.DEBIAN_COPY, tmp_path / "copy")
    zipped = copy / "t10k-labels-idx1-ubyte.gz"
    labels = gzip.decompress(zipped.read_bytes())
    zipped.unlink()
    zipped.with_suffix("").write_bytes(labels)
    assert len(fedreg.task("fashion-mnist", data=copy).read().test) == 10_000
    zipped.with_suffix("").write_bytes(labels[:-1] + bytes([labels[-1] ^ 1]))
    with pytest.raises(fedreg.InputError, match=r"t10k-labels.*checksum"):
        fedreg.task("fashion-mnist", data=copy).read()


def test_fashion_mnist_is_downloaded_where_there_is_no_copy(server, tmp_path, monkeypatch):
    files = {}
    for name in fashion_mnist.FILES:
        sizes = [2, 28, 28] if "images" in name else [2]
        header = bytes([0, 0, 8, len(sizes)]) + np.array(sizes, ">u4").tobytes()
        sha256 = server.publish(f"{name}.gz", gzip.compress(header + b"\7" * np.prod(sizes)))
        files[name] = fashion_mnist.Checksums(sha256, "")
    monkeypatch.setattr(fashion_mnist, "FILES", files)
    monkeypatch.setattr(fashion_mnist, "URL", server.url)
    monkeypatch.setattr(fashion_mnist, "DEBIAN_COPY", tmp_path / "absent")
    assert fedreg.task("fashion-mnist").read().test.columns["y"].tolist() == [7, 7]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("movielens-small", "userId,movieId,rating,timestamp\r\n1,70,4.5,0\r\n2,8,1.0,0\r\n"),
        ("movielens-100k", "1\t70\t4.5\t0\n2\t8\t1\t0\n"),
        ("movielens-1m", "1::70::4.5::0\n2::8::1::0\n"),
    ],
)
def test_movielens_is_downloaded_or_read_from_a_zip_a_folder_or_a_file(
    name, text, server, monkeypatch
):
    task, packed = type(fedreg.task(name)), io.BytesIO()
    member = f"{task.release.name}/{task.release.file}"
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(member, text)
        archive.extractall()
    Path("copy.zip").write_bytes(packed.getvalue())
    sha256 = server.publish(f"{task.release.name}.zip", packed.getvalue())
    monkeypatch.setattr(movielens, "URL", server.url)
    monkeypatch.setattr(movielens, "MIRROR", server.url)
    monkeypatch.setattr(task, "release", task.release._replace(sha256=sha256))
    for data in (None, "copy.zip", task.release.name, member):
        dataset = task(data=data, min_item_ratings=1).read()
        assert [each.tolist() for each in dataset.train.columns.values()] == [[1, 0], [4.5, 1]]
        assert "has 2 ratings" in dataset.notes[-1]


def test_rare_items_and_heavy_users_are_thinned_with_a_note():
    Path("r.csv").write_text("user,item,rating\na,1,1\na,2,2\na,3,3\nb,3,4\nb,2,5\nc,3,1\n")
    common = fedreg.task("ratings", data="r.csv", min_item_ratings=2).dataset
    assert (common.spec.items, common.train.columns["item"].tolist()) == (2, [0, 1, 1, 0, 1])
    thinned = fedreg.task("ratings", data="r.csv", max_user_ratings=2).dataset
    assert thinned.train.clients.tolist() == list("aabbc")
    assert "1 items" in common.notes[0]
    assert "1 ratings" in thinned.notes[0]


def test_synthetic_ratings_are_of_low_rank_with_the_stated_noise():
    train = fedreg.task("synthetic-ratings", users=300, items=50, ratings=10**6).dataset.train
    matrix = np.zeros((300, 50))
    matrix[train.clients, train.columns["item"]] = train.columns["y"] - 3.5
    rest = np.linalg.svd(matrix, compute_uv=False)[3:]
    assert np.sqrt((rest**2).sum() / (297 * 47)) == pytest.approx(0.5, abs=0.01)


def test_validation_users_come_from_the_training_part():
    def users(score_on):
        task = fedreg.task("synthetic-ratings", score_on=score_on)
        dataset = with_test_data(task, task.dataset)
        assert dataset.spec.label_mean == pytest.approx(dataset.train.columns["y"].mean())
        return set(dataset.train.clients), set(dataset.test.clients)

    (train, test), (smaller, validation) = users("test"), users("validation")
    assert (len(test), len(validation), len(smaller)) == (100, 80, 320)
    assert smaller | validation == train


def test_heart_disease_is_downloaded_cleaned_split_and_checked(server, monkeypatch):
    # Of 101 patients, the last lacks a value that is used. All lack some that aren't.
    rows = [f"{n},1,{1 + n % 4},120,200,0,{n % 3},150,0,1.5,?,?,?,{n % 5}" for n in range(100)]
    content = "\n".join([*rows, "50,1,4,?,200,0,0,150,0,1.5,1,0,3,2\n"]).encode()
    hospitals = {id: server.publish(f"processed.{id}.data", content) for id in ("a", "b")}
    monkeypatch.setattr(heart_disease, "HOSPITALS", hospitals)
    monkeypatch.setattr(heart_disease, "URL", server.url)
    dataset = fedreg.task("heart-disease", scaling="none").read()
    assert np.unique(dataset.train.clients, return_counts=True)[1].tolist() == [66, 66]
    assert (len(dataset.test), dataset.test.columns["y"].sum()) == (68, 2 * 27)
    x, y = (np.concatenate([e.columns[n] for e in (dataset.train, dataset.test)]) for n in "xy")
    assert x[x[:, 0] == 10][0].tolist() == [10, 1, 120, 200, 0, 150, 0, 1.5, 0, 1, 0, 1, 0]
    assert (y == (x[:, 0] % 5 > 0)).all()
    copy = Path("cache/heart-disease")
    (copy / "processed.a.data").write_bytes(content.replace(b"\n", b"\r\n"))
    assert len(fedreg.task("heart-disease", data=copy).read().test) == 68
    (copy / "processed.b.data").write_bytes(content[1:])
    with pytest.raises(fedreg.InputError, match=r"processed\.b\.data: its checksum differs"):
        fedreg.task("heart-disease", data=copy).read()


def test_mnist_is_downloaded_and_a_copy_that_cannot_be_vouched_for_is_told(server, monkeypatch):
    for name in fashion_mnist.MNIST_FILES:
        sizes = [2, 28, 28] if "images" in name else [2]
        content = bytes([0, 0, 8, len(sizes)]) + np.array(sizes, ">u4").tobytes()
        Path(name).write_bytes(content := content + b"\7" * np.prod(sizes))
        monkeypatch.setitem(
            fashion_mnist.MNIST_FILES, name, server.publish(f"{name}.gz", gzip.compress(content))
        )
    monkeypatch.setattr(fashion_mnist, "MNIST_URL", server.url)
    dataset = fedreg.task("mnist").read()
    assert (dataset.test.columns["y"].tolist(), dataset.notes) == ([7, 7], ())
    assert "may not be MNIST's" in fedreg.task("mnist", data=".").read().notes[0]


@needs_debian_copy
def test_fashion_mnist_does_not_pass_for_mnist():
    with pytest.raises(fedreg.InputError, match="Use -t fashion-mnist"):
        fedreg.task("mnist", data=fashion_mnist.DEBIAN_COPY).read()


def test_cifar10_is_read_from_a_download_or_a_folder_with_its_channels_last(server, monkeypatch):
    planes = np.random.default_rng(0).integers(256, size=(6, 3, 32, 32), dtype=np.uint8)
    (folder := Path("copy/cifar-10-batches-bin")).mkdir(parents=True)
    for label, name in enumerate(cifar10.FILES):
        (folder / name).write_bytes(row := bytes([label]) + planes[label].tobytes())
        monkeypatch.setitem(cifar10.FILES, name, hashlib.sha256(row).hexdigest())
    packed = Path(shutil.make_archive("packed", "gztar", "copy")).read_bytes()
    monkeypatch.setattr(cifar10, "SHA256", server.publish("cifar.tar.gz", packed))
    monkeypatch.setattr(cifar10, "URL", f"{server.url}/cifar.tar.gz")
    monkeypatch.setattr(cifar10, "MIRRORS", ())
    for data in (None, "copy", folder):
        dataset = fedreg.task("cifar10", data=data).read()
        assert dataset.train.columns["y"].tolist() == [0, 1, 2, 3, 4]
        assert dataset.test.columns["x"][0, 1, 2].tolist() == planes[5, :, 1, 2].tolist()
    Path("cut.tar.gz").write_bytes(packed[:5000])
    (folder / "test_batch.bin").write_bytes(row[:-1])
    for data, cause in {"cut.tar.gz": "damaged", "copy": "checksum", ".": "binary version"}.items():
        with pytest.raises(fedreg.InputError, match=cause):
            fedreg.task("cifar10", data=data).read()


def spelt(rows):
    characters = {id: each for each, id in shakespeare.IDS.items()} | {0: "", 1: "?", -1: ""}
    return ["".join(map(characters.get, row)) for row in rows.tolist()]


def test_shakespeare_is_downloaded_with_its_roles_and_their_splits(server, monkeypatch):
    lines = [
        ("train", "LEAR", "Howl, howl"),
        ("train", "FOOL", "Nuncl\xe9!"),
        ("test", "LEAR", "No"),
    ]
    file = database("s.sqlite", [(*who, example(snippets=[text.encode()])) for *who, text in lines])
    sha256 = server.publish("s.sqlite.lzma", lzma.compress(file.read_bytes()))
    monkeypatch.setattr(shakespeare, "SHA256", sha256)
    monkeypatch.setattr(shakespeare, "URL", f"{server.url}/s.sqlite.lzma")
    dataset = fedreg.task("shakespeare").read()
    assert spelt(dataset.train.columns["y"]) == ["owl, howl", "uncl?!"]
    assert (dataset.train.clients.tolist(), spelt(dataset.test.columns["x"])) == (
        ["LEAR", "FOOL"],
        ["N"],
    )


def test_a_scripts_speakers_are_the_clients():
    Path("play.txt").write_text(
        "Ann:\r\nHo: there\r\n\r\nBob:\r\n\r\nCy:\r\nAy\r\n\r\n\r\nAnn:\r\nGo\r\n"
    )
    train = fedreg.task("shakespeare", data="play.txt").read().train
    assert (train.clients.tolist(), spelt(train.columns["x"])) == (
        ["Ann", "Cy"],
        ["Ho: there\nG", "A"],
    )
    Path("plays.txt").write_text("NURSE:\nAnon\n\nNurse:\nHo\n")
    train = fedreg.task("shakespeare", data="plays.txt").read().train
    assert train.clients.tolist() == ["NURSE", "Nurse"]
    Path("prose.txt").write_text("It was night.")
    with pytest.raises(fedreg.InputError, match="is no script"):
        fedreg.task("shakespeare", data="prose.txt").read()
