"""A workbook gives what its CSV gives."""

import datetime

import numpy as np
import pytest

from fedreg.data.new_rows.reading import read_rows
from fedreg.data.new_rows.rows import inputs_of
from tests.data.reading import answered, firsts, read, refusal, table, write

openpyxl = pytest.importorskip("openpyxl")


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(write(path, ""))
    return path


def rows_of(*values):
    return [["a", "label"], *([value, value % 2] for value in values)]


def test_a_sheet_may_have_titles_units_totals_and_numbers_as_text():
    day = datetime.date(2024, 1, 2)
    rows = [
        [],
        ["Doses"],
        [],
        ["client", "dose", "trace", "day", "label"],
        [None, "mg", "g", None, None],
        ["007", 1.125, 1.25e-12, day, True],
        ["7", "2.5", -3e-12, day, False],
        [],
        [8, 1000, 0, day, True],
        ["Total", 1003.625],
    ]
    path = workbook("t.xlsx", about=[["Read me"]], data=[[None, *row] for row in rows])
    assert "t.xlsx, line 10, column 'client': 'Total'" in refusal(path)
    dataset = read(path, summary_row="drop")
    expected = np.float32([[1.125, 1.25e-12, 1], [2.5, -3e-12, 1], [1000, 0, 1]])
    np.testing.assert_array_equal(dataset.train.columns["x"], expected)
    assert dataset.train.clients.tolist() == ["007", "7", "8"]
    assert dataset.train.columns["y"].tolist() == [1, 0, 1]
    assert dataset.encoding["columns"][2]["categories"] == ["2024-01-02"]


@pytest.mark.parametrize("decimal", ["auto", "comma"])
def test_a_stored_number_keeps_its_value_beside_decimal_commas(decimal):
    path = workbook("t.xlsx", data=[["a", "y"], [1.125, 0], ["2,5", 1], ["3,5", 1]])
    assert firsts(read(path, decimal=decimal).train) == [1.125, 2.5, 3.5]


def test_several_sheets_are_asked_about_and_new_rows_need_not_have_that_sheet():
    path = workbook("t.xlsx", old=rows_of(1, 2), new=rows_of(3, 4), hidden=rows_of(5, 6))
    found = answered(path)[1]
    assert {k: firsts(v.train) for k, v in found.items()} == {
        "sheet=old": [1, 2],
        "sheet=new": [3, 4],
    }
    assert "has no sheet 'nwe'" in refusal(path, sheet="nwe")
    other = workbook("u.xlsm", rows=rows_of(7))
    assert firsts(read(path, sheet="new", test_data=other).test) == [7]
    inputs = inputs_of("classification", found["sheet=new"])
    assert read_rows(other, inputs, {}).columns["x"].tolist() == [[7]]
    assert read_rows(path, inputs, {"sheet": "old"}).columns["x"].tolist() == [[1], [2]]


def test_in_a_folder_a_workbook_is_a_table_unless_it_is_a_copy_or_a_codebook():
    workbook("d/north.xlsx", data=rows_of(1, 2))
    workbook("d/south.xlsx", data=rows_of(3))
    write("d/~$south.xlsx", "locked")
    assert firsts(read("d").train) == {"north": [1, 2], "south": [3]}
    write("d/south.csv", table([4]))
    workbook("d/codebook.xlsx", about=[["name", "meaning"], ["a", "size"], ["label", "kind"]])
    assert firsts(read("d").train) == {"north": [1, 2], "south": [4]}


def test_texts_ratings_and_plain_text_that_is_called_xls():
    texts = workbook("t.xlsx", data=[["text", "label"], ["a, b", "x"], ['"c"\nd', "z"]])
    assert read(texts, "text").class_names == ("x", "z")
    ratings = workbook("r.xlsx", data=[["user", "item", "rating"], [1, 7, 4.5], [2, 7, 3]])
    assert read(ratings, "ratings").train.columns["y"].tolist() == [4.5, 3]
    assert firsts(read(write("t.xls", table([1, 2]))).train) == [1, 2]
    assert "is empty" in refusal(workbook("e.xlsx"))


def test_sheets_that_are_named_for_splits_are_those_and_one_sheet_is_never_both():
    path = workbook("t.xlsx", Test=rows_of(3, 4), Train=rows_of(1, 2), old=rows_of(5, 6))
    for options in ({}, {"sheet": "train"}, {"sheet": "train", "test_data": path}):
        dataset = read(path, **options)
        assert (firsts(dataset.train), firsts(dataset.test)) == ([1, 2], [3, 4])
    assert read(path, sheet="old").test is None
    assert "trained and tested on" in refusal(path, sheet="old", test_data=path)
    workbook("d/north.xlsx", train=rows_of(1, 2), test=rows_of(3))
    workbook("d/south.xlsx", train=rows_of(4, 5), test=rows_of(6))
    assert firsts(read("d").test) == {"north": [3], "south": [6]}
    workbook("k.xlsx", train=rows_of(1, 2), test=[["a", "id"], [3, 1]])
    assert read("k.xlsx").test is None


def test_merged_cells_are_asked_about_and_filled_in_new_rows_too():
    rows = [[None, None, visit, visit % 2] for visit in range(6)]
    rows[0][:2], rows[3][:2] = ["north", 1.5], ["south", 2.5]
    path = workbook("t.xlsx", data=[["region", "area", "visit", "label"], *rows])
    found = answered(path, missing="mean")[1]
    filled = found["fill_down=region+area"]
    assert filled.train.columns["x"][:, :3].tolist() == [[1, 0, 1.5]] * 3 + [[0, 1, 2.5]] * 3
    assert np.isnan(found["fill_down=none"].train.columns["x"]).sum() == 4
    assert "fill_down=region+area" in refusal(path, fill_down="regoin")
    new = read_rows(path, inputs_of("classification", filled), {})
    assert new.columns["x"][:, 1].tolist() == [0, 0, 0, 1, 1, 1]


def test_a_box_beside_the_table_and_a_footnote_are_no_data():
    rows = [["a", "site", "label", None, "Summary"], *([n, "north", n % 2] for n in range(9))]
    rows[1] += [None, "Mean", 4]
    dataset = read(workbook("t.xlsx", data=[*rows, [], ["Source: a survey"]]))
    assert dataset.train.columns["x"].tolist() == [[n] for n in range(9)]
