"""One table, written in many forms, gives one result."""

import bz2
import csv
import gzip
import io
import json
import lzma
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
from hypothesis import given
from hypothesis import strategies as st

from tests.data.reading import read, write
from tests.helpers import rows

NAMES = ["client", "size", "colour", "label"]
COLOURS = ["red", "café", 'a "b"', "c, d; e", "two\nlines"]
row = st.tuples(
    st.sampled_from(["ann", "bob"]),
    st.integers(-99999, 99999).map(lambda n: n / 4),
    st.sampled_from(COLOURS),
    st.sampled_from(["cat", "dog"]),
)
# Each client has rows of both splits. The sizes span 0, so that they aren't shifted.
TRAIN = [("ann", -0.25, "red", "cat"), ("bob", 0.25, "red", "dog")]
TEST = [("ann", 1.5, "red", "cat"), ("bob", 2.5, "red", "dog")]
texts = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t|"),
        "lineterminator": st.sampled_from(["\n", "\r\n", "\r\n\r\n"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "mark": st.sampled_from(".,"),
        "title": st.sampled_from(["", "Pets\n\n"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
        "pack": st.sampled_from(
            [("", bytes), (".gz", gzip.compress), (".bz2", bz2.compress), (".xz", lzma.compress)]
        ),
        "repeats": st.booleans(),
    }
)
forms = texts | st.sampled_from(["parquet", "feather", "jsonl"])


def save(stem, names, table, form, has_header=True):
    records = [dict(zip(names, each, strict=True)) for each in table]
    if form == "jsonl":
        return write(f"{stem}.jsonl", "".join(json.dumps(each) + "\n" for each in records))
    if form in ("parquet", "feather"):
        writer = pyarrow.parquet.write_table if form == "parquet" else pyarrow.feather.write_feather
        return writer(pa.Table.from_pylist(records), write(f"{stem}.{form}", ""))
    form, text = dict(form), io.StringIO()
    mark, title, encoding, (suffix, pack), repeats = map(
        form.pop, ["mark", "title", "encoding", "pack", "repeats"]
    )
    lines = [[str(c).replace(".", mark) for c in each] for each in table]
    if has_header:
        lines = [names, *lines[:1], *[names] * repeats, *lines[1:]]
    csv.writer(text, **form).writerows(lines)
    return write(
        f"{stem}.csv{suffix}", pack((title * has_header + text.getvalue()).encode(encoding))
    )


def expected(table, colours):
    return (
        [each[0] for each in table],
        [[size, *(float(colour == c) for c in colours)] for _, size, colour, _ in table],
        [int(each[3] == "dog") for each in table],
    )


@given(
    st.lists(row, max_size=8),
    st.lists(row, max_size=3),
    st.sampled_from(["two files", "column", "shards", "by client"]),
    st.lists(forms, min_size=4, max_size=4),
    st.permutations(range(4)),
)
def test_every_layout_and_format_gives_the_same_examples(train, test, layout, forms, order):
    train, test, folder = (
        sorted(TRAIN + train),
        sorted(TEST + test),
        Path(tempfile.mkdtemp(dir=".")),
    )
    if layout == "column":
        both = [(*each, "test") for each in test] + [(*each, "train") for each in train]
        save(folder / "all", [*NAMES, "split"], both, forms[0])
    elif layout == "by client":
        for split, table in (("train", train), ("test", test)):
            for client in ("ann", "bob"):
                own = [each[1:] for each in table if each[0] == client]
                save(folder / split / client, NAMES[1:], own, forms.pop())
    else:
        parts = [train] if layout == "two files" else [train[:1], train[1:]]
        for n, part in enumerate(parts):
            save(folder / f"train-{n}-of-{len(parts)}", NAMES, part, forms.pop())
        shuffled = [[each[n] for n in order] for each in test]
        save(folder / "test", [NAMES[n].upper() for n in order], shuffled, forms.pop())
    dataset, colours = read(folder), sorted({each[2] for each in train + test})
    assert rows(dataset.train) == expected(train, colours)
    assert rows(dataset.test) == expected(test, colours)


@given(st.lists(row, max_size=8), texts)
def test_a_table_without_its_header_gives_the_same_examples(table, form):
    path = save("t", NAMES, TRAIN + table, form, has_header=False)
    dataset = read(path, header=False, client_column="0", label_column="last")
    assert rows(dataset.train) == expected(TRAIN + table, sorted({r[2] for r in TRAIN + table}))
