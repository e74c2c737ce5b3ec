"""Images and lists: in folders, in Hugging Face's columns, and with their channels at any end."""

import io
import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from PIL import Image

from fedreg.data import checked_open
from fedreg.data.splits import with_test_data
from fedreg.protocol import Task
from tests.data.reading import advised, answered, firsts, read, refusal, shapes, write

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 5, 6, 3), np.uint8)
LABELS = [0, 1, 0, 1]


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def flat(level, shape=(2, 2)):
    return png(np.full(shape, level, np.uint8))


def parquet(table):
    pyarrow.parquet.write_table(table, "t.parquet")
    return "t.parquet"


def test_a_folder_of_images_has_a_folder_for_each_class_even_for_trains():
    for level, path in enumerate(["train/bus/1", "train/train/test", "test/train/2", "test/bus/3"]):
        write(f"d/{path}.PNG", flat(level))
    write("d/train/bus/Thumbs.db", b"\xd0\xcf\x11\xe0")
    dataset = read("d")
    assert (firsts(dataset.train), firsts(dataset.test)) == ([0, 1], [3, 2])
    assert (dataset.class_names, dataset.test.columns["y"].tolist()) == (("bus", "train"), [0, 1])
    assert (firsts(read("d/train").train), read("d/train").test) == ([0, 1], None)
    assert (dataset.spec.input_shape, dataset.train.columns["x"].dtype) == ((2, 2), np.uint8)


def test_masks_are_no_class():
    for path in ("ill/images", "ill/masks", "well/images", "well/masks"):
        write(f"d/{path}/1.png", flat(1))
    assert "Move the masks away" in refusal("d")
    for each in Path("d").glob("*/masks/*"):
        each.unlink()
    assert read("d").class_names == ("ill", "well")


def test_black_ink_on_a_transparent_ground_stays_visible():
    write("d/a/1.png", png(np.array([[[0, 0, 0, 255], [0, 0, 0, 0]]], np.uint8)))
    write("d/b/1.png", png(np.array([[[9, 9, 9, 255], [7, 7, 7, 255]]], np.uint8)))
    assert read("d").train.columns["x"][:, 0, :, 0].tolist() == [[0, 255], [9, 7]]
    assert "read as white" in " ".join(read("d").notes)


def test_hugging_faces_rows_without_a_label_are_no_class():
    names = {"info": {"features": {"label": {"names": ["cat", "dog"], "_type": "ClassLabel"}}}}
    columns = {"a": [1, 2, 3], "label": [0, -1, 1], "label_text": ["cat", "", "dog"]}
    path = parquet(pa.table(columns, metadata={"huggingface": json.dumps(names)}))
    options = advised(refusal(path), "missing")
    dataset = read(path, **options, drop_columns="label_text")
    assert (dataset.train.columns["x"].tolist(), dataset.class_names) == (
        [[1], [3]],
        ("cat", "dog"),
    )


def test_a_folder_above_the_classes_is_the_client():
    for level, path in enumerate(["ann/0/a", "ann/1/b", "bob/1/c"]):
        write(f"d/images/{path}.png", flat(level))
    dataset = read("d")
    assert firsts(dataset.train) == {"ann": [0, 1], "bob": [2]}
    assert dataset.train.columns["y"].tolist() == [0, 1, 1]
    write("d/images/stray.png", flat(9))
    assert "at different depths" in refusal("d")


def test_images_of_several_sizes_are_resized_on_request_and_a_damaged_one_is_named(monkeypatch):
    write("d/a/1.png", flat(10, (4, 6)))
    write("d/b/2.png", flat(20, (3, 3, 3)))
    message = refusal("d")
    assert "1.png is 4x6, but d/b/2.png is 3x3" in message
    x = read("d", **advised(message, "input_shape")).train.columns["x"]
    assert (x.shape, np.unique(x[0]).tolist(), np.unique(x[1]).tolist()) == (
        (2, 32, 32, 3),
        [10],
        [20],
    )
    write("d/b/3.png", png(PIXELS[0])[:60])
    assert "3.png can't be read as an image" in refusal("d", input_shape="8x8")
    monkeypatch.setattr(checked_open, "MOST_BYTES", 1000)
    assert "over the limit" in refusal("d", input_shape="32x32")


def test_an_image_of_16_bits_is_not_clipped():
    write("d/a/1.png", png(np.full((2, 2), 1000, np.uint16)))
    write("d/b/1.png", flat(0))
    assert "over 8 bits" in refusal("d")


@pytest.mark.parametrize(
    "cell",
    [lambda x: {"bytes": png(x), "path": None}, png, np.ndarray.tolist],
    ids=["struct", "bytes", "lists"],
)
def test_a_column_of_images_is_the_input(cell):
    names = {"info": {"features": {"label": {"names": ["cat", "dog"], "_type": "ClassLabel"}}}}
    columns = {"img": list(map(cell, PIXELS)), "label": LABELS, "coarse_label": LABELS}
    dataset = read(parquet(pa.table(columns, metadata={"huggingface": json.dumps(names)})))
    np.testing.assert_array_equal(dataset.train.columns["x"], PIXELS, strict=True)
    assert dataset.class_names == ("cat", "dog")
    assert "unused (coarse_label)" in dataset.notes[0]


def test_a_column_of_lists_gives_a_feature_for_each_place():
    columns = {"v": [[1, 2], [3, None], [5, 6]], "b": [7, 8, 9], "label": [0, 1, 1]}
    path = parquet(pa.table(columns))
    assert "row 2, column 'v'" in refusal(path)
    assert read(path, missing="drop").train.columns["x"].tolist() == [[1, 2, 7], [5, 6, 9]]
    assert "row 2, column 'v': a list has 1 values" in refusal(
        parquet(pa.table(columns | {"v": [[1, 2], [3], [5, 6]]}))
    )
    assert "multi-label" in refusal(parquet(pa.table(columns)), label_column="v")


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (PIXELS, {}),
        (PIXELS, {"input_shape": "5x6x3"}),
        (PIXELS.transpose(0, 3, 1, 2), {}),
        (PIXELS.transpose(0, 3, 1, 2), {"input_shape": "5x6x3"}),
        (PIXELS.transpose(0, 3, 1, 2), {"input_shape": "3x5x6", "channels": "first"}),
        (PIXELS.transpose(0, 3, 1, 2).reshape(4, -1), {"input_shape": "3x5x6"}),
        (
            PIXELS.transpose(0, 3, 1, 2).reshape(4, -1),
            {"input_shape": "5x6x3", "channels": "first"},
        ),
    ],
)
def test_channels_end_up_last(stored, options):
    arrays = {"x_train": stored, "y_train": LABELS, "x_test": stored[:2], "y_test": LABELS[:2]}
    dataset = read(arrays, **options)
    np.testing.assert_array_equal(dataset.train.columns["x"], PIXELS)
    np.testing.assert_array_equal(dataset.test.columns["x"], PIXELS[:2])
    assert dataset.spec.input_shape == (5, 6, 3)


def test_pixels_are_never_scrambled_in_silence():
    first = {"x_train": PIXELS.transpose(0, 3, 1, 2), "y_train": LABELS}
    told = advised(" ".join(read(first).notes), "channels")
    assert read(first, **told).spec.input_shape == (3, 5, 6)
    assert "would scramble" in refusal({"x_train": PIXELS, "y_train": LABELS}, input_shape="3x5x6")
    rows, columns, planes = np.indices((8, 8, 3))
    smooth = np.stack([rows + columns + 90.0 * planes] * 4)
    planar = {"x_train": smooth.transpose(0, 3, 1, 2).reshape(4, -1), "y_train": LABELS}
    options = {"input_shape": "8x8x3", "scaling": "none"}
    told = answered(planar, **options)[1]["channels=first"]
    np.testing.assert_array_equal(told.train.columns["x"], smooth)
    plain = read(planar | {"x_train": smooth.reshape(4, -1)}, **options)
    np.testing.assert_array_equal(plain.train.columns["x"], smooth)


def test_many_channels_are_asked_about_unless_they_follow_a_square():
    bands = {"x_train": np.zeros((4, 6, 10, 10)), "y_train": LABELS}
    expected = {"channels=first": (10, 10, 6), "channels=last": (6, 10, 10)}
    assert shapes(answered(bands)[1]) == expected
    assert read(bands | {"x_train": np.zeros((4, 9, 9, 6))}).spec.input_shape == (9, 9, 6)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
def test_a_photo_has_the_size_that_exif_turns_it_to(format):
    exif = Image.Exif()
    exif[0x0112] = 6  # A quarter turn, which puts the left half on top.
    left_is_white = np.repeat([[255] * 8 + [0] * 8], 8, axis=0).astype(np.uint8)
    for name in "ab":
        Image.fromarray(left_is_white).save(write(f"d/{name}/1.{format}", b""), format, exif=exif)
    x = read("d").train.columns["x"]
    assert (x.shape, x[0, :8].min() > 240, x[0, 8:].max() < 15) == ((2, 16, 8), True, True)


def test_an_image_that_would_lose_bits_or_a_page_is_refused():
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0))
    deep = (
        b"\x89PNG\r\n\x1a\n"
        + header
        + chunk(b"IDAT", zlib.compress(bytes(7)))
        + chunk(b"IEND", b"")
    )
    page = Image.new("L", (2, 2))
    for name in "ab":
        write(f"png/{name}/1.png", deep)
        write(f"ppm/{name}/1.ppm", b"P6 1 1 65535 " + bytes(6))
        page.save(write(f"tif/{name}/1.tif", b""), save_all=True, append_images=[page])
    for folder in ("png", "ppm", "tif"):
        assert "several frames, or over 8 bits" in refusal(folder)


def test_photos_count_toward_the_limit_only_once_they_are_shrunk(monkeypatch):
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    for name in "ab":
        write(f"d/{name}/1.png", png(noise))
    monkeypatch.setattr(checked_open, "MOST_BYTES", 10_000)
    assert "input_shape=32x32" in refusal("d")
    assert read("d", input_shape="8x8").spec.input_shape == (8, 8, 3)


def test_images_beside_a_table_are_not_passed_over():
    write("d/metadata.csv", "age,label\n1,a\n2,b\n")
    for number in range(10):
        write(f"d/images/{number}.png", png(PIXELS[0]))
    doubt, answers = answered("d")
    assert "no column names those" in doubt
    assert shapes(answers) == {"image_column=none": (1,)}
    assert len(read("d/metadata.csv").train) == 2


def test_a_tables_pixels_can_be_given_their_shape():
    columns = {f"p{n}": PIXELS[:, 0, n, 0] for n in range(6)} | {"label": LABELS}
    found = [
        with_test_data(Task(holdout="none"), read(columns, **options)).train.columns["x"]
        for options in ({}, {"input_shape": "2x3"})
    ]
    np.testing.assert_array_equal(found[0].reshape(4, 2, 3), found[1])
