"""Writing small data sets, reading them, and doing what a message advises."""

import re
import shlex
from pathlib import Path

import pytest

import fedreg
from fedreg.errors import Question


def read(data, kind="classification", **options):
    return fedreg.task(kind, data=data, **options).read()


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(path)


def table(values, header="a,label"):
    """Return a CSV file's text, in which each row's feature tells which row it is."""
    return header + "\n" + "".join(f"{value},{value % 2}\n" for value in values)


def firsts(examples):
    """Return each row's first feature, by client."""
    if examples is None:
        return None
    values = examples.columns["x"].reshape(len(examples), -1)[:, 0]
    if examples.clients is None:
        return values.tolist()
    return {str(c): values[examples.clients == c].tolist() for c in examples.clients}


def refusal(data, kind="classification", **options):
    with pytest.raises(fedreg.InputError) as caught:
        read(data, kind, **options)
    return str(caught.value)


def answered(data, kind="classification", **options):
    """Return the question about some data, and what is read after each of its answers."""
    with pytest.raises(Question) as caught:
        read(data, kind, **options)
    found = {}
    for line in str(caught.value).splitlines()[1:]:
        settings = shlex.split(line.partition(", add ")[2])[1::2]
        given = dict(each.split("=", 1) for each in settings)
        found[" ".join(settings)] = read(data, kind, **options | given)
    return caught.value.doubt, found


def shapes(datasets):
    return {answer: each.spec.input_shape for answer, each in datasets.items()}


def warnings(dataset):
    return " ".join(note for note in dataset.notes if note.startswith("Warning: "))


def advised(message, option):
    """Return the first setting of an option in a message, as a shell would pass it on."""
    (word,) = shlex.split(re.search(rf"'{option}=[^']*'|{option}=[\w+-]+", message)[0])
    return dict([word.split("=", 1)])
