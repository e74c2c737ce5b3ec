"""Tables: text, Parquet, folders and columns from Python."""

import csv
import io
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedreg
from fedreg.data import checked_open
from fedreg.data.splits import with_test_data
from fedreg.data.tables import numerals
from tests.data.reading import answered, shapes
from tests.helpers import rows

CLEAN = "client,size,colour,label\n007,1.5,red,cat\n7,2.5,café,dog\n7,1002,red,cat\n"
COLUMNS = {
    "client": ["007", "7", "7"],
    "size": [1.5, 2.5, 1002],
    "colour": ["red", "café", "red"],
    "label": ["cat", "dog", "cat"],
}
EXPECTED = (["007", "7", "7"], [[1.5, 0, 1], [2.5, 1, 0], [1002, 0, 1]], [0, 1, 0])


def read(content, encoding="utf-8", kind="classification", **options):
    if isinstance(content, str):
        Path("t.csv").write_bytes(content.encode(encoding))
        content = "t.csv"
    return fedreg.task(kind, data=content, **options).read()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN, "utf-8-sig"),
        (CLEAN, "latin-1"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace(",", ";").replace(".", ",").replace("1002", "1.002"), "cp1252"),
        (CLEAN.replace("1002", '"$1,002.00"').replace("1.5", "150%"), "utf-8"),
        (CLEAN.replace("1002", '"1,002"'), "utf-8"),
        (CLEAN.replace("1002", "1002 €"), "cp1252"),
        (CLEAN.replace("label", "Label").replace("client", "Client ID"), "utf-8"),
        ("Animals,,,\nMade in May, by us\n\n" + CLEAN.replace("\n", "\r\n,,,\r\n"), "utf-8"),
        (CLEAN.replace(",", " , ").replace("\n", ",\n"), "utf-8"),
        ("," + CLEAN.replace("\n", "\n0,")[:-2], "utf-8"),
        (CLEAN.replace("é", "e\N{COMBINING ACUTE ACCENT}"), "utf-8"),
    ],
)
def test_every_spelling_gives_the_clean_files_result(text, encoding):
    assert rows(read(text, encoding).train) == EXPECTED


def test_parquet_and_columns_from_python_give_it_too():
    table = pa.table(COLUMNS | {"colour": pa.array(COLUMNS["colour"]).dictionary_encode()})
    pyarrow.parquet.write_table(table, "t.parquet")
    assert rows(read(Path("t.parquet")).train) == rows(read(COLUMNS).train) == EXPECTED


def test_a_folder_has_a_file_for_each_client_whose_columns_may_be_in_any_order():
    for folder in ("all/train", "all/test"):
        Path(folder).mkdir(parents=True)
    Path("all/train/007.csv").write_text("size,colour,label\n1.5,red,cat\n")
    own = {"Label": ["dog", "cat"], "colour": ["café", "red"], "size": [2.5, 1002]}
    pyarrow.parquet.write_table(pa.table(own), "all/train/7.parquet")
    Path("all/train/._7.csv").write_bytes(b"\0\5")
    Path("all/test/z.tsv").write_text("size\tcolour\tlabel\n4\tred\tdog\n")
    assert rows(read(Path("all/train")).train) == rows(read(Path("all")).train) == EXPECTED
    assert rows(read(Path("all")).test) == (["z"], [[4, 0, 1]], [1])
    Path("all/train/8.csv").write_text("size,label\n1,cat\n")
    with pytest.raises(fedreg.InputError, match=r"8\.csv lacks the column 'colour'"):
        read(Path("all"))


def test_numbers_are_standardized_on_the_training_rows_alone():
    Path("test.csv").write_text("Y,c,b,a\n0,new,9,7\n1,p,5,\n")
    train = "a,b,c,y\n1,5,p,0\n3,5,q,1\n"
    dataset = read(train, test_data="test.csv", missing="mean")
    scaled = with_test_data(fedreg.task("classification"), dataset)
    assert scaled.train.columns["x"].tolist() == [[-1, 0, 0, 1, 0], [1, 0, 0, 0, 1]]
    assert scaled.test.columns["x"].tolist() == [[5, 0, 0, 0, 0], [0, 0, 0, 1, 0]]
    assert dataset.train.columns["x"][:, 0].tolist() == [1, 3]
    assert "1 missing value(s) of 'a'" in " ".join(dataset.notes)


@pytest.mark.parametrize("score_on", ["test", "validation"])
def test_held_out_rows_have_no_part_in_the_scale_even_of_large_numbers(score_on):
    columns = {"time": 1.7e12 + np.arange(50.0) ** 2, "label": np.arange(50) % 2}
    task = fedreg.task("classification", data=columns, score_on=score_on, time_column="time")
    x = with_test_data(task, task.dataset).train.columns["x"]
    assert (x.mean(), x.std()) == pytest.approx((0, 1), abs=1e-6)
    assert len(np.unique(x)) == len(x) == {"test": 40, "validation": 32}[score_on]


def test_ids_are_never_features_and_the_notes_say_so():
    ids = {"id": np.arange(30)[::-1], "shopId": np.arange(30) + 7, "n": np.arange(1, 31)}
    columns = ids | {"user": np.arange(30) % 2, "paid": np.arange(30) % 5, "y": np.arange(30) % 3}
    dataset = read(columns)
    assert dataset.train.columns["x"].tolist() == [[n % 5] for n in range(30)]
    assert (
        "as ids (id, shopId); left out, as row numbers (n); the client (user)" in dataset.notes[0]
    )
    assert read(columns, keep_columns="shopId").spec.input_shape == (2,)


def test_rows_with_a_missing_value_are_dropped_only_on_request():
    dataset = read(CLEAN + "7,n/a,red,cat\n7,3,red,\n", missing="drop")
    assert rows(dataset.train) == EXPECTED
    assert "Left out: 2 row(s)" in " ".join(dataset.notes)


def test_a_column_is_never_turned_to_text_in_silence():
    doubt, found = answered({"a": ["1 kg", "2 kg", "3", "NA"], "b": [0] * 4, "label": [0, 1, 1, 0]})
    assert "'a' is mostly text, but has 1 number" in doubt
    assert shapes(found) == {"text_columns=a": (5,), "drop_columns=a": (1,)}


def test_regression_keeps_its_labels_and_generation_needs_none():
    assert read("a,price\n1,2.5\n2,7\n", kind="regression", label_column="Price").spec.classes == 0
    assert read("a,y\n1,2.5\n2,7\n", kind="regression").train.columns["y"].tolist() == [2.5, 7]
    assert read("x,y\n1,2.5\n2,7\n", kind="generation").spec.input_shape == (2,)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "\n7,,red,cat\n", "line 6, column 'size': the cell is blank.*missing=mean"),
        (CLEAN + "7,n/a,red,cat\n", "line 5, column 'size': 'n/a' marks a missing value"),
        (CLEAN + "7,big,red,cat\n", "line 5, column 'size': 'big' is not a number"),
        (CLEAN + "7,1e31,red,cat\n", "line 5, column 'size': '1e31' is too large"),
        (CLEAN + "7,-inf,red,cat\n", "line 5, column 'size': '-inf' marks a missing value"),
        (CLEAN + "7,1,red,\n", "line 5, column 'label': the cell is blank"),
        (CLEAN + ",1,red,cat\n", "line 5, column 'client': the client is blank"),
        (CLEAN + "7,1,5,red,cat\n", "line 5: 5 cell"),
        (CLEAN + "client,colour,size,label\n7,red,1,cat\n", "line 5 repeats the header in another"),
        (CLEAN + '7,1,"red,cat\n7,2,red,dog\n', "line 6.*quotation mark unpaired"),
        ("a,b,label\n1,5,2,0\n1,7,3,1\n", "line 2: 4 cell.*the header has 3"),
        (CLEAN + "Total,1006,,\n", "line 5.*summary row"),
        ('a,label\n"1,234",0\n5,1\n', "line 2, column 'a'.*thousands or decimals"),
        ("a;label\n950;0\n1.200;1\n", "line 3, column 'a'.*thousands or decimals"),
        (CLEAN + "7,1,red,NA\n", "line 5, column 'label': 'NA' marks.*text_columns=label"),
        ("a,label\n1,0\n2,1\n3,O\n", "line 4, column 'label': 'O' is not a number"),
        ("id,a,label\n1,1,0\n2,2,1\n,3,1\n", "line 4.*summary row"),
        ("a,label\n1,0\n2,0.5\n", "line 3, column 'label'.*-t regression"),
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n", "line 1 looks like data"),
        ("a,b\n1,0\n", "which column is the label.*a, b"),
        ("a,label,target\n1,0,0\n", "'label' and 'target' could each be"),
        ("a,label,label\n1,2,0\n", "two columns named 'label'"),
        ("a,,label\n1,2,0\n", "column 2 has values, but no name"),
        ("client,label\n1,0\n", "no column to learn from"),
        ("note,y\n" + "".join(f"word {n},{n % 2}\n" for n in range(50)), "'note' has 50 different"),
    ],
)
def test_a_bad_table_names_the_cause_and_the_place(text, message):
    with pytest.raises(fedreg.InputError, match=f"t.csv.*{message}"):
        read(text)


def test_neither_words_nor_another_file_set_a_columns_decimal_mark():
    text = 'a,b,y\n1.790,"1,2",0\n2.125,no,1\n3.500,no,1\n'
    assert read(text, text_columns="b").train.columns["x"][:, 0] == pytest.approx(
        [1.79, 2.125, 3.5]
    )
    Path("test.csv").write_text("a;y\n2,5;0\n")
    dataset = read({"a": [1.125, 3.125], "y": [0, 1]}, test_data="test.csv")
    assert (rows(dataset.train)[1], rows(dataset.test)[1]) == ([[1.125], [3.125]], [[2.5]])


def test_an_error_names_all_the_columns_that_are_at_fault():
    columns = {"a": [1, np.nan], "b": [np.nan, 2], "label": [0, 1]}
    with pytest.raises(fedreg.InputError, match=r"'a'.*faults too: b"):
        read(columns)


def test_row_numbers_start_again_in_each_file():
    columns = {
        "No": np.arange(1, 21),
        "caseid": np.arange(20) * 7,
        "a": np.ones(20),
        "y": [0, 1] * 10,
    }
    test = columns | {"caseid": np.arange(20) * 7 + 1}
    assert read(columns, test_data=test).spec.input_shape == (1,)


def test_the_decimal_mark_can_be_given():
    text = "a;label\n1,234;0\n5;1\n"
    found = [read(text, decimal=mark).train.columns["x"][0, 0] for mark in ("point", "comma")]
    assert found == pytest.approx([1234, 1.234])


def test_size_limits_are_checked_before_the_memory_is_taken(monkeypatch):
    monkeypatch.setattr(checked_open, "MOST_BYTES", 200)
    with pytest.raises(fedreg.InputError, match=r"as 10 features.*over the limit"):
        read("a,y\n" + "".join(f"{c},{n % 2}\n" for n, c in enumerate("abcdefghij")))
    monkeypatch.delattr(csv, "reader")
    with pytest.raises(fedreg.InputError, match=r"t\.csv takes.*over the limit"):
        read(CLEAN * 5)


@given(st.decimals(-(10**9), 10**9, places=2), st.sampled_from(["", ",", " ", "'"]), st.booleans())
def test_a_written_number_is_read_back(number, group, has_comma):
    text = f"{number:,}".replace(",", group)
    text = text.translate(str.maketrans(",.", ".,")) if has_comma else text
    assert numerals.readings(text) == {"comma" if has_comma else "point": float(number)}


@given(st.text("01.,e-+$%() "))
def test_a_number_is_what_python_reads_wherever_python_reads_one(text):
    found = numerals.readings(text := text.strip())
    try:
        expected = float(text)
    except ValueError:
        assert not found or set(text) & set(",$%( ")  # Only a dressed number can be more.
    else:
        assert found["point"] == expected


words = st.text('abé,;"\n ', min_size=1, max_size=4).map(str.strip).filter(bool)
lines = st.tuples(words, st.integers(-9999, 9999).map(lambda n: n / 4))


@given(st.lists(lines, min_size=2, max_size=15), st.sampled_from(",;\t"), st.booleans())
def test_what_the_csv_module_writes_is_read_back(table, separator, has_comma):
    written = [
        (c, str(x).replace(".", ",") if has_comma else x, n % 2) for n, (c, x) in enumerate(table)
    ]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("client", "x", "label"), *written])
    clients, x, y = rows(read(text.getvalue(), spellings="distinct").train)
    assert (clients, y) == ([row[0] for row in written], [row[2] for row in written])
    assert np.diff(x, axis=0).ravel().tolist() == np.diff([row[1] for row in table]).tolist()
