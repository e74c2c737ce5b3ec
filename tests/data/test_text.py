"""The task `text`."""

import json
from pathlib import Path

import numpy as np
import pytest

import fedreg
from fedreg.data import TextTask, Tokenizer
from fedreg.data.text.tokenizers import pieces
from tests.data.reading import answered


def read(data, **options):
    return fedreg.task("text", data=data, **options).read()


def decoded(rows):
    """Return each row of a byte's ids as text, with _ for padding or for no label."""
    return ["".join(chr(id - 2) if id > 1 else "_" for id in row) for row in rows.tolist()]


def shown(examples):
    return [*map(decoded, examples.columns.values()), np.asarray(examples.clients).tolist()]


def write(name, content, encoding="utf-8"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode(encoding))
    return name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_for_each_client_is_cut_into_rows_whose_labels_are_the_next_tokens(encoding):
    write("plays/ann.txt", "to be,\r\nor\r\n", encoding)
    write("plays/bob.txt", "no, sir", encoding)
    write("plays/README.txt", "About these.")
    dataset = read("plays", tokenizer="bytes", sequence_length=5)
    assert shown(dataset.train) == [
        ["to be", ",\no__", "no, s", "i____"],
        ["o be,", "\nor__", "o, si", "r____"],
        ["ann", "ann", "bob", "bob"],
    ]
    assert (dataset.spec.classes, dataset.spec.has_token_labels, dataset.pooled) == (258, True, ())


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", 'text\n"oh, no"\nso so\n', {}),
        ("a.csv", "text\noh, no\nso so\n", {}),
        ("a.csv", 'id,Review\n1,"oh, no"\n2,so so\n', {}),
        (
            "a.tsv",
            "says\tlabel\noh, no\t1\nso so\t0\n",
            {"text_column": "says", "label_column": None},
        ),
        ("a.csv", 'My reviews\n\nid,text\n1,"oh, no"\n2,so so\n', {}),
        ("a.jsonl", '{"text": "oh, no"}\n{"text": "so so"}\n', {}),
    ],
)
def test_a_tables_text_column(name, content, options):
    train = read(write(name, content), tokenizer="bytes", **options).train
    assert shown(train) == [["oh, n", "so s_"], ["h, no", "o so_"], None]


def test_texts_with_labels_are_classified_with_the_training_texts_words():
    write("d/train.csv", 'client,text,label\na,"Good, good film",yes\nb,bad film,no\n')
    write("d/test.csv", "client,text,label\na,Good show,yes\n")
    dataset = read("d")
    # The commonest are first: film, good, then "," and bad. An unknown word is 1.
    assert dataset.train.columns["x"].tolist() == [[3, 4, 3, 2], [5, 2, 0, 0]]
    assert dataset.test.columns["x"].tolist() == [[3, 1, 0, 0]]
    assert (dataset.train.columns["y"].tolist(), dataset.class_names) == ([1, 0], ("no", "yes"))
    assert dataset.train.clients.tolist() == ["a", "b"]
    assert "50% of the tokens are not in it, and share one id." in dataset.notes
    assert "vocabulary" in dataset.pooled[0]
    assert "1 of 3 texts are cut at sequence_length=2 tokens." in read("d", sequence_length=2).notes


@pytest.mark.parametrize("separator", "\t;")
def test_commas_in_texts_are_no_separators_without_a_header(separator):
    file = write("a.csv", f"a, b, c{separator}0\nd, e, f{separator}1\n")
    train = read(file, header="false", label_column="last", tokenizer="bytes").train
    assert decoded(train.columns["x"]) == ["a, b, c", "d, e, f"]


def test_a_quotation_mark_in_a_tsv_swallows_no_rows():
    file = write("a.tsv", 'text\tlabel\n"Oh no\t0\n"a ""b"""\t1\nit is 5"\t0\n')
    texts = decoded(read(file, tokenizer="bytes").train.columns["x"])
    assert [each.rstrip("_") for each in texts] == ['"Oh no', 'a "b"', 'it is 5"']


def test_folders_that_may_be_classes_are_asked_about():
    for name in ("pos/0", "pos/1", "neg/0", "neg/1"):
        write(f"imdb/{name}.txt", "a film")
    assert set(answered("imdb", "text")[1]["label_column=none"].train.clients) == {"neg", "pos"}


def test_a_column_that_may_be_the_label_is_asked_about():
    found = answered(write("a.csv", "text,category\nhello,x\nbye,y\n"), "text")[1]
    by_token = {answer: each.spec.has_token_labels for answer, each in found.items()}
    assert by_token == {"label_column=category": False, "label_column=none": True}


def test_lines_with_a_label_and_a_tab_are_asked_about():
    lines = "".join(f"{'junk' if n % 4 else 'ok'}\tword {n}\n" for n in range(12))
    labelled, plain = answered(write("Messages", lines), "text")[1].values()
    assert (labelled.class_names, len(labelled.train)) == (("junk", "ok"), 12)
    assert plain.spec.has_token_labels


def test_words_in_other_scripts():
    assert pieces("words", "Cafe\u0301's 好吃 नमस्ते!") == ["café", "'", "s", "好", "吃", "नमस्ते", "!"]


def leaf(x, y):
    return write("a.json", json.dumps({"users": ["u"], "user_data": {"u": {"x": x, "y": y}}}))


def test_leafs_shakespeare_labels_only_the_next_character():
    dataset = read(leaf(["abc", "bca"], ["a", "b"]))
    assert dataset.train.columns["x"].tolist() == [[2, 3, 4], [3, 4, 2]]
    assert dataset.train.columns["y"].tolist() == [[-1, -1, 2], [-1, -1, 3]]
    assert dataset.train.times.tolist() == [0, 1]  # They overlap, so the last are held out.
    assert read(leaf(["abc"], ["bca"])).train.columns["y"].tolist() == [[3, 4, 2]]


@pytest.mark.parametrize("y", [[0, 1], ["0", "1"]])
def test_leafs_sent140_has_classes(y):
    dataset = read(leaf([["7", "May", "-", "u", "so"], ["8", "May", "-", "u", "ok"]], y))
    assert (dataset.train.columns["x"].tolist(), dataset.class_names) == ([[3], [2]], ("0", "1"))


class Own(TextTask):
    def own_tokenizer(self):
        return Tokenizer(lambda texts: [[len(w) for w in t.split()] for t in texts], 10, pad_id=9)


def test_a_task_can_bring_its_own_tokenizer():
    dataset = Own(data={"text": ["a bcd", "ef"], "label": [0, 1]}, sequence_length=5).read()
    assert dataset.train.columns["x"].tolist() == [[1, 3], [2, 9]]
    assert (dataset.spec.vocab_size, dataset.spec.pad_id, dataset.pooled) == (10, 9, ())


@pytest.mark.parametrize(
    ("name", "content", "options", "cause"),
    [
        ("a.txt", "", {}, "no text to train on"),
        ("a.txt", "a", {}, "no text of two tokens"),
        ("a.csv", "one,two\na b,c d\ne f,g h\n", {"header": "true"}, "which column is the text"),
        ("a.csv", "text,label\nhi,x\nho,\n", {}, "line 3"),
        (
            "a.csv",
            "text,label\nhi,0\nho,1\nha,1\nTotal,2\n",
            {},
            "line 5 looks like a row of totals",
        ),
        ("a.csv", "it was a fine day\nor so I hear\n", {}, "header"),
        ("a.csv", "text\nhi\n", {"text_column": "txt"}, "Did you mean 'text'"),
        ("a.json", '{"users": ["u"], "user_data": {"u": {"x": [[1]], "y": [1]}}}', {}, "one text"),
    ],
)
def test_bad_input(name, content, options, cause):
    with pytest.raises(fedreg.InputError, match=cause):
        read(write(name, content), **options)
