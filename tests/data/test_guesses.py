"""What is guessed about a table. Each guess is told, and the advice that comes with it works."""

import gzip

import numpy as np
import pytest

import fedreg
from fedreg.data import checked_open, read_ratings
from tests.data.reading import (
    advised,
    answered,
    firsts,
    read,
    refusal,
    shapes,
    table,
    warnings,
    write,
)
from tests.helpers import rows

LAST = {"label_column": "last"}


@pytest.mark.parametrize("label", ["auto", "last"])
@pytest.mark.parametrize(
    "text",
    [
        "39, oak, north, clay, low\n50, elm, south, sand, high\n41, oak, north, sand, low\n",
        "3,0,1\n1,3,0\n2,2,1\n",
        "n,y,y,left\ny,n,y,right\nn,y,n,left\n",
        "?,7,0\n1,,1\n2,5,0\n",
        "1 2.5  0\n3 4.5  1\n5 6.5  1\n",
    ],
)
def test_a_first_row_of_data_never_becomes_the_header(text, label):
    write("t.data", text)
    message = refusal("t.data", label_column=label)
    options = advised(message, "header") | (advised(message, "missing") if "?" in text else {})
    assert len(read("t.data", **options, **LAST).train) == 3


def test_columns_without_a_header_are_counted_from_0():
    for name, text in {"north": "7,p,1,0,\n8,q,?,1,\n", "south": "9,p,3,1,\n"}.items():
        write(f"d/site.{name}.data", text)
    write("d/site.names", "Three sites")
    dataset = read("d", header=False, missing="mean", **LAST)
    assert firsts(dataset.train) == {"site.north": [7, 8], "site.south": [9]}
    assert dataset.train.columns["y"].tolist() == [0, 1, 1]
    named = read("d", header="false", label_column="1", drop_columns="0+2", client_column="none")
    assert rows(named.train)[1:] == ([[0], [1], [1]], [0, 1, 0])
    assert "site.north.data, line 2, column '2'" in refusal("d", header=False, **LAST)


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("0,1,label", {}),
        ("0,1,2", {"label_column": "2"}),
        ("2019,2020,2021", {"label_column": "2021"}),
        ("400,410,420", {"header": True, **LAST}),
        ("a,b,c", LAST),
    ],
)
def test_a_header_may_have_numbers(header, options):
    write("t.csv", f"{header}\n5,6,0\n7,8,1\n")
    assert rows(read("t.csv", **options).train)[1:] == ([[5, 6], [7, 8]], [0, 1])


@pytest.mark.parametrize("title", ["Survey of 2024", "Survey of 2024,,"])
def test_a_title_may_stand_above_a_table_without_a_header(title):
    dataset = read(write("t.csv", f"{title}\n5,6,0\n7,8,1\n"), header=False, **LAST)
    assert rows(dataset.train)[1:] == ([[5, 6], [7, 8]], [0, 1])
    assert "The table in t.csv starts at line 2" in " ".join(dataset.notes)


def test_a_blank_last_column_is_not_passed_over_in_silence():
    dataset = read(write("t.csv", "5,0,\n7,1,\n"), header=False, **LAST)
    assert "Every line of t.csv ends in a blank, so its last column is 1." in dataset.notes


@pytest.mark.parametrize("other", ["Low", "low.", "'low'", "\N{FULLWIDTH LATIN SMALL LETTER L}ow"])
def test_two_spellings_of_a_class_are_asked_about(other):
    found = answered(write("t.csv", f"a,label\n1,low\n2,{other}\n3,high\n"))[1]
    classes = {answer: each.spec.classes for answer, each in found.items()}
    assert classes == {"spellings=same": 2, "spellings=distinct": 3}


def test_a_second_spelling_is_encoded_as_its_category_even_beside_an_equal_value():
    dataset = read(
        {"a": ["True", "true", "1", "no"], "label": [0, 1, 0, 1]},
        spellings="same",
        text_columns="a",
    )
    assert dataset.train.columns["x"].argmax(axis=1).tolist() == [1, 1, 0, 2]
    assert dataset.encoding["columns"][0]["spellings"] == {"true": "True"}


@pytest.mark.parametrize(
    "text",
    [
        "0,1,2,3\n5,6,7,0\n8,9,4,1\n",
        ",0,1,2,3\n0,5,6,7,0\n1,8,9,4,1\n",
        "# a b c label\n5 6 7 0\n8 9 4 1\n",
    ],
)
def test_the_headers_that_pandas_and_numpy_write_by_themselves(text):
    assert rows(read(write("t.txt", text), **LAST).train)[1:] == ([[5, 6, 7], [8, 9, 4]], [0, 1])


def test_a_header_is_not_read_as_data():
    write("t.csv", table([1, 2]))
    message = refusal("t.csv", header=False, **LAST)
    assert message.endswith("Set header=true.")
    assert firsts(read("t.csv", header=True, **LAST).train) == [1, 2]


@pytest.mark.parametrize("joint", ["", "\N{ZERO WIDTH NO-BREAK SPACE}", "\n"])
def test_a_repeated_header_is_skipped_even_among_text(joint):
    header = "client,colour,label\n"
    write("t.csv", f"{header}p,red,cat\n{joint}{header}q,blue,dog\n")
    dataset = read("t.csv")
    assert rows(dataset.train) == (["p", "q"], [[0, 1], [1, 0]], [0, 1])
    assert "Skipped: 1 line(s)" in " ".join(dataset.notes)


def test_a_repeated_name_is_numbered_as_pandas_does():
    dataset = read(write("t.csv", "a,a,a.1,a,label\n1,2,3,4,0\n5,6,7,8,1\n"))
    assert list(dataset.about) == ["a", "a.2", "a.1", "a.3", "label"]
    assert dataset.train.columns["x"][0].tolist() == [1, 2, 3, 4]
    assert "read as: a.2, a.3" in " ".join(dataset.notes)


@pytest.mark.parametrize("options", [{}, LAST])
@pytest.mark.parametrize("separator", [",", " ", "\t"])
def test_rs_row_names_have_no_cell_in_the_header(separator, options):
    text = '"a","b","label"\n"7",1.5,2,"u"\n"Fiat",3.5,4,"v"\n'.replace(",", separator)
    dataset = read(write("t.txt", text), **options)
    assert rows(dataset.train)[1:] == ([[1.5, 2], [3.5, 4]], [0, 1])
    assert "names the rows" in " ".join(dataset.notes)


@pytest.mark.parametrize("cell", ["Infinity", "-inf", "+Inf", "NaN"])
def test_an_infinite_cell_is_a_missing_one(cell):
    for data in (
        write("t.csv", f"a,y\n1,0\n{cell},1\n3,1\n"),
        {"a": [1, float(cell), 3], "y": [0, 1, 1]},
    ):
        assert len(read(data, **advised(refusal(data), "missing")).train) == 3
        assert firsts(read(data, missing="drop").train) == [1, 3]


def test_a_last_row_may_start_with_the_category_average():
    text = "grade,a,label\ngood,1,0\npoor,2,1\ngood,6,0\naverage,{},{}\n"
    assert len(read(write("t.csv", text.format(9, 1))).train) == 4
    message = refusal(write("t.csv", text.format(3, 0.33)), "regression")
    assert len(read("t.csv", "regression", **advised(message, "summary_row")).train) == 3
    assert len(read("t.csv", "regression", summary_row="keep").train) == 4


@pytest.mark.parametrize(("first", "second"), [(";", ","), ("\t", "\t"), (",", ",")])
def test_the_decimal_mark_is_settled_for_each_file(first, second):
    write("d/berlin.csv", 'g|t|label\n"1,014"|"37,3"|0\n'.replace("|", first))
    write("d/boston.csv", "g|t|label\n1.026|36.8|1\n".replace("|", second))
    np.testing.assert_allclose(read("d").train.columns["x"], [[1.014, 37.3], [1.026, 36.8]], 1e-6)


def test_no_decimal_mark_is_advised_for_all_files_if_it_would_misread_some():
    write("d/berlin.csv", "g;label\n1,014;0\n")
    write("d/boston.csv", "g,label\n1.026,1\n2.5,1\n")
    assert "berlin.csv, line 2" in refusal("d")
    assert "decimal=" not in refusal("d")
    write("d/berlin.csv", "g;label\n1,0140;0\n")
    assert read("d").train.columns["x"].ravel() == pytest.approx([1.014, 1.026, 2.5])
    write("d/berlin.csv", 'g,label\n"1,014",0\n')
    assert "'1,014' is read as 1014, by the decimal mark of the other" in warnings(read("d"))


@pytest.mark.parametrize("name", ["amount_paid", "Lipid", "max bid", "fluid", "PAID", "uric_acid"])
def test_a_word_that_ends_in_id_is_a_feature(name):
    columns = {name: np.arange(30) * 7 % 31, "y": np.arange(30) % 2}
    assert firsts(read(columns).train) == columns[name].tolist()
    assert not warnings(read(columns))


@pytest.mark.parametrize("name", ["patientid", "shop_id", "Zip Code", "a+b, no"])
def test_distinct_whole_numbers_are_ids_if_so_named_and_are_asked_about_if_they_may_be(name):
    columns = {name: np.arange(30) * 7 % 31, "old": np.ones(30), "a": np.ones(30), "y": [0, 1] * 15}
    if name.endswith("id"):
        assert read(columns, drop_columns="old").spec.input_shape == (1,)
    else:
        assert [*shapes(answered(columns, drop_columns="old")[1]).values()] == [(1,), (2,)]
    assert firsts(read(columns, keep_columns=name).train) == columns[name].tolist()


def test_many_categories_can_be_kept():
    columns = {"town": [f"t{n % 30}" for n in range(40)], "a": np.ones(40), "y": [0, 1] * 20}
    assert read(columns, **advised(refusal(columns), "keep_columns")).spec.input_shape == (31,)
    assert read(columns, **advised(refusal(columns), "drop_columns")).spec.input_shape == (1,)


def test_an_axis_is_not_taken_for_the_label():
    columns = {"activity": ["sit", "run"], "X": [1, 2], "Y": [3, 4], "Z": [5, 6]}
    assert "label_column=NAME" in refusal(columns, "regression")
    assert read(columns, label_column="activity").spec.input_shape == (3,)
    del columns["Z"]
    columns["activity"] = [7, 8]
    found = answered(columns, "regression")[1]
    labels = {answer[13:]: each.train.columns["y"].tolist() for answer, each in found.items()}
    assert labels == {"Y": [3, 4], "activity": [7, 8], "X": [1, 2]}


def test_an_encoding_that_is_guessed_is_told_and_can_be_named():
    write("t.csv", "a,label\n1,да\n2,нет\n".encode("cp1251"))
    assert "If letters look wrong, set encoding" in " ".join(read("t.csv").notes)
    assert read("t.csv", encoding="cp1251").class_names == ("да", "нет")
    write("t.csv", "a,label\n1,はい。\n2,いいえ\n".encode("shift-jis"))
    assert read("t.csv", **advised(refusal("t.csv"), "encoding")).class_names == (
        "いいえ",
        "はい。",
    )
    assert "names no encoding" in refusal("t.csv", encoding="klingon")
    assert "name its encoding" in refusal(write("t.csv", table([1, 2], "\x1b[31ma,label")))
    assert "\x1b[31ma" in read("t.csv", encoding="utf-8").about


@pytest.mark.parametrize(
    ("separator", "written"),
    [("semicolon", ";"), (";", ";"), ("\\t", "\t"), ("space", "  "), ("::", "::"), ("^", "^")],
)
def test_the_separator_can_be_named(separator, written):
    write("t.csv", 'a,b,c;label\n1,5;"u"\n2,5;"v"\n'.replace(";", written))
    assert rows(read("t.csv", separator=separator).train)[1:] == ([[1.5], [2.5]], [0, 1])
    assert "nor one of: tab" in refusal("t.csv", separator="tabs")


def test_a_table_that_two_marks_cut_evenly_is_asked_about():
    write("t.csv", "a,a,b;1;u\nb,a,c;2;v\n")
    doubt, datasets = answered("t.csv", header=False, **LAST)
    assert "what separates the columns?" in doubt
    assert {answer: each.class_names for answer, each in datasets.items()} == {
        "separator=semicolon": ("u", "v"),
        "separator=comma": ("b;1;u", "c;2;v"),
    }


@pytest.mark.parametrize(
    ("text", "clients"),
    [
        ('a, client, label\n1, "p, ""q""", u\n2, r, v\n', ['p, "q"', "r"]),
        (' a  client label \r\n 1  "p  q"  u\r\n 2  r       v  \r\n', ["p  q", "r"]),
        ('a,client,label\n1,5" p,u\n  \n,\n""\n2,7" r,v\n', ['5" p', '7" r']),
    ],
)
def test_padding_is_dropped_but_not_what_is_in_a_cell(text, clients):
    assert rows(read(write("t.csv", text)).train) == (clients, [[1], [2]], [0, 1])


def test_two_unpaired_quotation_marks_swallow_no_rows():
    write("t.csv", "a,b,label\n" + "1,p,0\n" * 40 + '1,"p,0\n2,"q,1\n')
    assert "line 43" in refusal("t.csv")


def test_ratings_without_a_header_may_have_words_as_ids():
    write("r.csv", "ann,tea,4\nbob,jam,2\n")
    options = advised(refusal("r.csv", "ratings"), "header")
    assert read("r.csv", "ratings", **options).train.clients.tolist() == ["ann", "bob"]
    assert len(read_ratings(write("r.csv.gz", gzip.compress(b"1,2,3\n4,5,6\n"))).train) == 2


def test_a_packed_file_is_measured_before_it_is_held(monkeypatch):
    write("t.csv.gz", gzip.compress(table([1] * 1000).encode()))
    monkeypatch.setattr(checked_open, "MOST_BYTES", 1000)
    assert "t.csv.gz, unpacked, takes" in refusal("t.csv.gz")


def test_an_option_for_tables_is_refused_for_arrays():
    with pytest.raises(fedreg.InputError, match="header does nothing"):
        read({"x_train": [[1], [2]], "y_train": [0, 1]}, header=False)
