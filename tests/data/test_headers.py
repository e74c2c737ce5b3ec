"""Headers of several lines, and cells after the last named column."""

import pytest

from tests.data.reading import answered, read, refusal, write

ROWS = "1,20,5,0\n2,30,7,1\n3,25,6,1\n"


def examples(dataset):
    return dataset.train.columns["x"].tolist(), dataset.train.columns["y"].tolist()


@pytest.mark.parametrize(
    ("header", "options"),
    [
        (",X1,X2,Y\nID,limit,age,late next month", {}),
        (",X1,X2,Y\nID,limit,age,late next month", {"label_column": "last"}),
        (",X1,X2,Y\nID,limit,age,late next month", {"label_column": "Y", "keep_columns": "age"}),
        (",X1,X2,Y\nID,limit,age,late", {"label_column": "late", "keep_columns": "X1"}),
        ("Credit\n\nX0,X1,X2,X3\nID,limit,age,late", {"label_column": "X3"}),
        ("id,mass,age,label\n,kg,y,", {}),
        ("id,a,b,label\n,-,-,", {}),
        ("id,width,height,label\n-,mm,mm,-", {}),
        ("id,mass,age,ill\nNumber,Mass in kg,Age,Is ill?", {"label_column": "Is ill?"}),
        ('id,Q1,Q2,label\nWho,Why?,How?,Well?\n"{""I"":""a""}",{b},{c},{d}', {}),
        (",Blood,,Outcome\nid,iron,salt,died", {}),
        (",Blood,,Result\nid,iron,salt,died", {"label_column": "died"}),
        ("id,Blood,,label\n,iron,salt,", {}),
        ("Who,Blood,Blood,Result\nid,iron,salt,died", {"label_column": "Result"}),
    ],
)
def test_a_header_may_have_several_lines_and_either_name_serves(header, options):
    dataset = read(write("t.csv", f"{header}\n{ROWS}"), **options)
    assert examples(dataset) == ([[20, 5], [30, 7], [25, 6]], [0, 1, 1])


def test_a_fault_below_two_lines_is_named_by_its_line_and_a_unit_is_no_label():
    assert "line 6, column 'b'" in refusal(write("t.csv", f"id,a,b,y\n,g,m,\n{ROWS}4,1,,0\n"))
    assert "which column is the label" in refusal(write("t.csv", f"id,a,b,c\n,g,y,\n{ROWS}"))


@pytest.mark.parametrize("first", ["low,high,cat", "4,high,bird", "?,?,bird"])
def test_a_first_row_with_faults_is_no_header(first):
    message = refusal(write("t.csv", f"a,b,label\n{first}\n1,2,cat\n3,4,dog\n5,6,cat\n"))
    assert "line 2, column" in message


@pytest.mark.parametrize("first", ["n.d.,n.d.,bird", "<5,<9,bird"])
def test_a_first_row_that_may_be_data_is_asked_about(first):
    path = write("t.csv", f"a,b,label\n{first}\n1,2,cat\n3,4,dog\n5,6,cat\n")
    assert "header=two" in refusal(path)
    assert len(read(path, header="two").train) == 3
    assert "line 2, column 'a'" in refusal(path, header="true")


def test_descriptions_over_words_alone_are_no_class():
    rows = "".join(f"word {n},{'ab'[n % 2]}\n" for n in range(20))
    found = answered(write("t.csv", f"text,label\nThe message,Its kind\n{rows}"), "text")[1]
    assert {answer: each.class_names for answer, each in found.items()} == {
        "header=two": ("a", "b"),
        "header=true": ("Its kind", "a", "b"),
    }


def test_a_test_file_with_one_line_of_header_keeps_its_first_row():
    write("d/train.csv", f"id,a,b,y\n,g,m,\n{ROWS}")
    write("d/test.csv", "id,a,b,y\n7,8,9,0\n8,9,9,1\n")
    assert read("d", header="two").test.columns["x"].tolist() == [[8, 9], [9, 9]]


def test_the_ends_of_texts_in_columns_without_names_are_unused():
    text = "v1,v2,,,\nham,café,,,\nspam,win £5, now, 2,\nham,ok,,,\nspam,call,,,\n"
    path = write("t.csv", text.encode("cp1252"))
    dataset = read(path, "text", label_column="v1")
    assert (dataset.class_names, len(dataset.train)) == (("ham", "spam"), 4)
    assert "1 row(s) of t.csv have after the last named column" in " ".join(dataset.notes)


def test_remarks_beside_a_table_are_unused_but_moved_cells_are_refused():
    start = "a,label,,\n1,0,,\n2,1,,\n3,1,,\n4,0,,\n"
    dataset = read(write("t.csv", f"{start}5,0,checked,\n,,,2.5\n"))
    assert examples(dataset) == ([[1], [2], [3], [4], [5]], [0, 1, 1, 0, 0])
    assert "line 6 has '0' after the last named" in refusal(write("t.csv", f"{start}5,1,0,\n"))
    moved = "text,label,\n" + "a,ham,\nb,spam,\n" * 2 + "well, then,ham\n"
    assert "line 6 has 'ham' after" in refusal(write("t.csv", moved), "text")
    assert "column 3 has values, but no name" in refusal(write("t.csv", "a,y,\n1,0,p\n2,1,q\n"))


def test_a_label_and_a_text_are_no_header():
    lines = "ham\tOk lar\nspam\tWin now\nham\tSee you\n"
    assert "header=false" in refusal(write("t.tsv", lines), "text")
    assert len(read("t.tsv", "text", header="false", label_column="0").train) == 3
    assert len(read(write("t.tsv", f"ham\ttext\n{lines}"), "text", label_column="ham").train) == 3
