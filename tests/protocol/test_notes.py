import pickle

import pytest

from fedreg.notes import each_once
from fedreg.protocol import Note, StreamingAggregator, warning
from tests.toys import holding, toy


@pytest.mark.parametrize(
    ("severity", "shown"), [("info", "Few rows."), ("warning", "Warning: Few rows.")]
)
def test_a_note_is_its_text_and_its_severity_survives_json_and_a_pickle(severity, shown):
    note = Note("Few rows.", severity).about(2)
    assert note == shown
    for copy in (Note.parse(str(note)), pickle.loads(pickle.dumps(note))):
        assert (copy, copy.text, copy.severity) == (shown, "Few rows.", severity)
    assert pickle.loads(pickle.dumps(note)).rows == {2}


def test_notes_that_say_the_same_become_one_about_all_their_rows():
    some, every = Note("Some."), Note("Every.", "failure")
    notes = [some.about(0), every.about(1), warning("Some.").about(1), some.about(2), every]
    joined = each_once(notes)
    assert joined == ["Some.", "Every.", "Warning: Some."]
    assert [note.severity for note in joined] == ["info", "failure", "warning"]
    assert [[row for row in range(3) if note.concerns(row)] for note in joined] == [
        [0, 2],
        [0, 1, 2],
        [1],
    ]


def test_a_parts_notes_reach_the_run(quickest):
    class Telling(StreamingAggregator):
        def notes(self, ctx):
            return [f"It has {ctx.population} clients.", warning("it is a toy.")]

    notes = toy(quickest, holding(a=[1], b=[2]), aggregator=Telling()).notes
    assert notes == ["It has 2 clients.", "Warning: it is a toy."]
