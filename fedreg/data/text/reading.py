"""Finding the texts, and any labels and clients, in tables, plain files, LEAF's JSON and SQLite."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fedreg.data import column_names
from fedreg.data.checked_open import reading, text_in
from fedreg.data.encoding import Encoding
from fedreg.data.file_task import files_to_read
from fedreg.data.formats import detect
from fedreg.data.formats.leaf import users_in
from fedreg.data.formats.tff_sqlite import read_sqlite
from fedreg.data.labels import some
from fedreg.data.read_options import ReadOptions
from fedreg.data.shards import TEST, TRAIN, Shard, divided
from fedreg.data.table_files import load_tables
from fedreg.data.tables.columns import clients_in
from fedreg.data.tables.fitting import Fitter
from fedreg.data.tables.roles import groups_in, roles_of, times_in
from fedreg.data.tables.table import Table, joined, text_of
from fedreg.errors import InputError, Question

_SENT140_FIELDS = 5
_PLAIN = "plain text"


class Texts(NamedTuple):
    """The training or the test texts."""

    texts: list[str]
    labels: NDArray[Any] | None
    clients: NDArray[Any] | None
    groups: NDArray[Any] | None = None
    times: NDArray[Any] | None = None


@dataclass(frozen=True)
class Corpus:
    """All that was read."""

    origin: str
    splits: list[Texts]
    """The training texts, and any test texts."""
    labels: Literal["classes", "continuations"] | None
    """What the labels are, if there are any."""
    notes: list[str]
    encoding: Encoding


def read_texts(options: ReadOptions, text_column: str) -> Corpus:
    """Read `data` and `test_data`."""
    notes: list[str] = []
    files = files_to_read(options, notes)
    formats = {_format_of(each, text_column, options) for split in files for each in split}
    if not formats & {_PLAIN, detect.LEAF, detect.SQLITE}:
        train, test = load_tables(files[0], files[1], options, notes)
        return _of_tables([train, *([test] if test else [])], options, text_column, notes)
    if len(formats) > 1:
        raise InputError(f"The data mixes the formats {' and '.join(sorted(formats))}.")
    (format,) = formats
    if text_column != "auto" and format != detect.SQLITE:
        raise InputError(f"text_column does nothing for {options.data}, which is no table.")
    for option in ("label_column", "client_column"):
        if getattr(options, option) not in ("auto", None):
            raise InputError(f"{option} does nothing for {options.data}, which is no table.")
    if format == _PLAIN and options.label_column == "auto":
        _require_no_classes(files[0])
    own, given = (
        [shard for file in each for shard in _loaded(file, format, options, text_column, notes)]
        for each in files
    )
    if not own:
        raise InputError(f"{options.data} has no rows.")
    splits = [_joined(each) for each in divided(own, given, notes) if each]
    if format == detect.LEAF and options.label_column:
        labels = _meaning_of_y(splits[0])
        splits = splits if labels == "continuations" else _with_classes(str(options.data), splits)
        return Corpus(str(options.data), splits, labels, notes, {})
    splits = [each._replace(labels=None) for each in splits]
    return Corpus(str(options.data), splits, None, notes, {})


def _format_of(file: Shard, text_column: str, options: ReadOptions) -> str:
    """A file is a table if its name says so, or if the options name its columns."""
    if not isinstance(file.content, Path):
        return detect.TEXT
    if file.format == detect.IMAGES:
        raise InputError(f"{file.origin} holds images, not text. Leave out -t text.")
    format = detect.format_of(file.content)
    if format in (detect.NPZ, detect.IDX, detect.LIBSVM):
        raise InputError(f"{file.origin} is in the format {format}, which holds no text.")
    has_columns = text_column != "auto" or options.label_column not in ("auto", None)
    has_columns = has_columns or options.header != "auto" or options.separator != "auto"
    is_table = has_columns or detect.family_of(file.content) == detect.TABLES
    return _PLAIN if format == detect.TEXT and not is_table else format


def _require_no_classes(files: list[Shard]) -> None:
    """Text files are often kept in a folder for each class, as images are."""
    folders = {
        each.client for each in files if each.client and each.client != detect.stem_of(each.content)
    }
    if 2 <= len(folders) < len(files):
        raise Question(
            f"The texts are in the folders {some(sorted(folders))}. If those are classes, put the "
            "texts in a table with a column label.",
            {"they are clients, whose next tokens are to be predicted": "label_column=none"},
        )


def _require_no_table(path: Path, lines: list[str], options: ReadOptions) -> None:
    """Ask about a plain text that starts with a header, or whose lines each have a label."""
    answers = {"it is one long text": "label_column=none"}
    if options.is_header(re.split("[\t;,|]", lines[0])):
        raise Question(
            f"{path} starts with {lines[0][:40]!r}.", {"it is a table": "header=true"} | answers
        )
    cells = [line.split("\t") for line in lines if line]
    for place in (0, 1) if len(cells) >= 10 and all(len(each) == 2 for each in cells) else ():
        if 1 < len({each[place] for each in cells}) <= len(cells) / 3:
            doubt = f"Each line of {path} has two parts, with a tab between them."
            labelled = f"header=false\nlabel_column={place}"
            raise Question(
                doubt, {f"the {('first', 'second')[place]} is a label": labelled} | answers
            )


def _loaded(
    file: Shard, format: str, options: ReadOptions, text_column: str, notes: list[str]
) -> list[Shard]:
    path = file.content
    if format == _PLAIN:
        with reading(path, "a text"):
            text = "\n".join(text_in(path, options.encoding, notes).splitlines())
        if options.label_column == "auto":
            _require_no_table(path, text.split("\n", 100)[:100], options)
        clients = np.array([file.client]) if file.client else None
        return [file._replace(content=Texts([text], None, clients))]
    if format == detect.LEAF:
        rows = [(user, *row) for user, xs, ys in users_in(path) for row in zip(xs, ys, strict=True)]
        texts = [_leaf_text(path, user, x) for user, x, _ in rows]
        labels = np.fromiter((y for _, _, y in rows), object, len(rows))
        clients = np.array([user for user, _, _ in rows])
        return [file._replace(content=Texts(texts, labels, clients))] if rows else []
    found = []
    for split, each in zip((TRAIN, TEST), read_sqlite(path, options.subset, notes), strict=False):
        names = [name for name, column in each.columns.items() if column.dtype == object]
        column = each.columns[_text_column(file.origin, text_column, names, names)]
        with reading(path, "a TFF SQLite"):
            texts = [b" ".join(row).decode() for row in column]
        found.append(Shard(file.origin, Texts(texts, None, each.clients), split))
    return found


def _leaf_text(path: Path, user: str, x: Any) -> str:
    """Sent140 has a tweet's id, date, query and user before its text."""
    is_tweet = isinstance(x, list) and len(x) == _SENT140_FIELDS and str(x[0]).isdigit()
    text = x[-1] if is_tweet else x
    if not isinstance(text, str):
        raise InputError(f"{path}: each x of the user {user!r} must be one text, not {x!r:.60}.")
    return text


def _meaning_of_y(train: Texts) -> Literal["classes", "continuations"]:
    """In LEAF's Shakespeare, texts of one length each have the character that comes next."""
    assert train.labels is not None
    lengths = {len(text) for text in train.texts}
    is_next = all(isinstance(y, str) and len(y) == 1 for y in train.labels)
    is_next = is_next and len(lengths) == 1 and not "".join(train.labels).isdigit()
    is_shifted = all(
        isinstance(y, str) and len(y) == len(x) > 1 and x[1:] == y[:-1]
        for x, y in zip(train.texts, train.labels, strict=True)
    )
    return "continuations" if is_next or is_shifted else "classes"


def _with_classes(origin: str, splits: list[Texts]) -> list[Texts]:
    labels = [each.labels.tolist() for each in splits if each.labels is not None]
    if (kinds := {type(y) for each in labels for y in each}) not in ({int}, {str}, {bool}):
        found = " and ".join(sorted(kind.__name__ for kind in kinds))
        raise InputError(f"{origin}: each y must be a whole number, or each a text, not {found}.")
    return [each._replace(labels=np.array(y)) for each, y in zip(splits, labels, strict=True)]


def _joined(shards: list[Shard]) -> Texts:
    def column(pieces: list[Any]) -> NDArray[Any] | None:
        return None if any(each is None for each in pieces) else np.concatenate(pieces)

    texts, labels, clients, *_ = zip(*(each.content for each in shards), strict=True)
    return Texts([text for each in texts for text in each], column([*labels]), column([*clients]))


def _of_tables(
    splits: list[Table], options: ReadOptions, text_column: str, notes: list[str]
) -> Corpus:
    train, origin, names = splits[0], splits[0].origin, list(splits[0].columns)
    # As in generation, a label is optional.
    label, client, group, time, roles = roles_of(train, "generation", options, len(splits) > 1)
    text = _text_column(origin, text_column, [n for n in names if n not in (*roles, time)], names)
    label, client, group, time = (None if n == text else n for n in (label, client, group, time))
    clients = [clients_in(each, client, options) for each in splits]
    groups, times = groups_in(splits, group), [times_in(train, time), None]
    train.columns = {name: train.columns[name] for name in (text, label) if name}
    table = joined(origin, splits)
    if pa.types.is_nested(kind := table.columns[text].type):
        raise InputError(f"{origin}: the column {text!r} holds {kind}. Give each row one text.")
    texts = np.array(text_of(table, text, table.columns[text]).to_pylist(), object)
    fitter = Fitter(table, options, names)
    labels = fitter.labels(label, "classification") if label else None
    is_total = re.fullmatch(r"(?i)(grand )?(total|sum|mean|average)s?:?", texts[train.rows - 1])
    if is_total and labels is not None and (labels == labels[train.rows - 1]).sum() == 1:
        raise InputError(f"{table.where(train.rows - 1)} looks like a row of totals. Remove it.")
    if len(names) == 1 and text_column == options.header == "auto" and len(text.split()) > 3:
        raise InputError(f"{origin}: is {text[:40]!r} a heading? Set header=true or header=false.")
    used = {
        "the text": text,
        "the label": label,
        "the client": client,
        "the subject": group,
        "the time": time,
    }
    said = [f"{role} ({name})" for role, name in used.items() if name]
    if unused := [name for name in names if name not in used.values()]:
        said.append(f"unused ({some(unused)})")
    notes += [f"Read from {origin}: {'; '.join(said)}.", *table.notes]
    if (
        options.label_column == "auto"
        and not label
        and (free := [n for n in unused if n not in roles])
    ):
        doubt = f"{origin}: which column is the label?"
        raise column_names.which(
            doubt, "label", free[-8:], none="each next token is to be predicted"
        )
    if not fitter.is_complete.all():
        notes.append(f"Left out: {(~fitter.is_complete).sum():,} row(s) without a label.")

    def texts_of(rows: slice, *beside: NDArray[Any] | None) -> Texts:
        is_labelled = fitter.is_complete[rows]
        return Texts(
            texts[rows][is_labelled].tolist(),
            None if labels is None else labels[rows][is_labelled],
            *(None if each is None else each[is_labelled] for each in beside),
        )

    encoding = fitter.encoding(names, label, client)
    encoding["columns"] = [{"name": text}]
    rows = slice(train.rows), slice(train.rows, None)
    parts = list(map(texts_of, rows, clients, groups, times))
    return Corpus(origin, parts, "classes" if label else None, notes, encoding)


def _text_column(origin: str, option: str, free: list[str], names: list[str]) -> str:
    if option != "auto":
        return column_names.named(origin, "text_column", option, names)
    if found := column_names.obvious(origin, column_names.TEXTS, free, "text"):
        return found
    if len(free) != 1:
        raise InputError(
            f"{origin}: which column is the text? Name it with --set text_column=NAME. It has: "
            f"{some(names, most=20) or 'none with text'}."
        )
    return free[0]
