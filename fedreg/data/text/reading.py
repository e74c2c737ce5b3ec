"""Finding the texts, and any labels and clients, in tables, plain files, LEAF's JSON and SQLite."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from fedreg.data import column_names
from fedreg.data.checked_open import reading, text_in
from fedreg.data.encoding import Encoding
from fedreg.data.file_task import files_to_read
from fedreg.data.formats import detect
from fedreg.data.formats.leaf import users_in
from fedreg.data.formats.tff_sqlite import read_sqlite
from fedreg.data.read_options import ReadOptions
from fedreg.data.shards import TEST, TRAIN, Shard, divided
from fedreg.data.table_files import load_tables
from fedreg.data.tables.columns import clients_in
from fedreg.data.tables.fitting import Fitter
from fedreg.data.tables.roles import groups_in, require_no_class_files, roles_of, times_in
from fedreg.data.tables.table import Table, joined
from fedreg.errors import InputError, Question
from fedreg.printing import some
from fedreg.protocol import Examples

_SENT140_FIELDS = 5
_PLAIN = "plain text"


@dataclass(frozen=True)
class Corpus:
    """All that was read."""

    origin: str
    splits: list[Examples]
    """The training texts and any test texts, as objects in `x`. Any labels are in `y`."""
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
        return _of_tables(load_tables(*files, options, notes), options, text_column, notes)
    if len(formats) > 1:
        raise InputError(f"The data mixes the formats {' and '.join(sorted(formats))}.")
    (format,) = formats
    if text_column != "auto" and format != detect.SQLITE:
        raise InputError(f"text_column does nothing for {options.data}, which is no table.")
    for option in ("label_column", "client_column", "file_names"):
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
    labels = _meaning_of_y(splits[0]) if "y" in splits[0].columns else None
    splits = _with_classes(str(options.data), splits) if labels == "classes" else splits
    return Corpus(str(options.data), splits, labels, notes, {})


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
        return [file._replace(content=Examples({"x": np.array([text], object)}, clients))]
    if format == detect.LEAF:
        rows = [(user, *row) for user, xs, ys in users_in(path) for row in zip(xs, ys, strict=True)]
        columns = {"x": np.array([_leaf_text(path, user, x) for user, x, _ in rows], object)}
        if options.label_column:
            columns["y"] = np.fromiter((y for _, _, y in rows), object, len(rows))
        clients = np.array([user for user, _, _ in rows])
        return [file._replace(content=Examples(columns, clients))] if rows else []
    shards = []
    for split, each in zip((TRAIN, TEST), read_sqlite(path, options.subset, notes), strict=False):
        names = [name for name, column in each.columns.items() if column.dtype == object]
        column = each.columns[_text_column(file.origin, text_column, names, names)]
        with reading(path, "a TFF SQLite"):
            texts = np.array([b" ".join(row).decode() for row in column], object)
        shards.append(Shard(file.origin, Examples({"x": texts}, each.clients), split))
    return shards


def _leaf_text(path: Path, user: str, x: Any) -> str:
    """Sent140 has a tweet's id, date, query and user before its text."""
    is_tweet = isinstance(x, list) and len(x) == _SENT140_FIELDS and str(x[0]).isdigit()
    text = x[-1] if is_tweet else x
    if not isinstance(text, str):
        raise InputError(f"{path}: each x of the user {user!r} must be one text, not {x!r:.60}.")
    return text


def _meaning_of_y(train: Examples) -> Literal["classes", "continuations"]:
    """In LEAF's Shakespeare, texts of one length each have the character that comes next."""
    texts, labels = train.columns["x"], train.columns["y"]
    lengths = {len(text) for text in texts}
    is_next = all(isinstance(y, str) and len(y) == 1 for y in labels)
    is_next = is_next and len(lengths) == 1 and not "".join(labels).isdigit()
    is_shifted = all(
        isinstance(y, str) and len(y) == len(x) > 1 and x[1:] == y[:-1]
        for x, y in zip(texts, labels, strict=True)
    )
    return "continuations" if is_next or is_shifted else "classes"


def _with_classes(origin: str, splits: list[Examples]) -> list[Examples]:
    labels = [split.columns["y"].tolist() for split in splits]
    if (kinds := {type(y) for each in labels for y in each}) not in ({int}, {str}, {bool}):
        found = " and ".join(sorted(kind.__name__ for kind in kinds))
        raise InputError(f"{origin}: each y must be a whole number, or each a text, not {found}.")
    pairs = zip(splits, map(np.array, labels), strict=True)
    return [replace(split, columns={**split.columns, "y": y}) for split, y in pairs]


def _joined(shards: list[Shard]) -> Examples:
    read = [shard.content for shard in shards]
    columns = {name: np.concatenate([e.columns[name] for e in read]) for name in read[0].columns}
    ids = [examples.clients for examples in read if examples.clients is not None]
    return Examples(columns, np.concatenate(ids) if len(ids) == len(read) else None)


def _of_tables(
    splits: list[Table], options: ReadOptions, text_column: str, notes: list[str]
) -> Corpus:
    train, origin, names = splits[0], splits[0].origin, list(splits[0].columns)
    # As in generation, a label is optional.
    label, client, group, time, roles = roles_of(train, "generation", options, len(splits) > 1)
    text = _text_column(origin, text_column, [n for n in names if n not in (*roles, time)], names)
    label, client, group, time = (None if n == text else n for n in (label, client, group, time))
    clients = [clients_in(each, client, options) for each in splits]
    if label and not client:
        require_no_class_files(train, label, options)
    groups, times = groups_in(splits, group), [times_in(train, time), None]
    train.columns = {name: train.columns[name] for name in (text, label) if name}
    table = joined(origin, splits)
    if pa.types.is_nested(kind := table.columns[text].type):
        raise InputError(f"{origin}: the column {text!r} holds {kind}. Give each row one text.")
    texts = np.array(table.text(text).to_pylist(), object)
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
    free = [name for name in unused if name not in roles]
    if options.label_column == "auto" and not label and free:
        doubt = f"{origin}: which column is the label?"
        doubt += " If the files' names are, set file_names=CLASS." * (train.clients is not None)
        raise column_names.which(
            doubt, "label", free[-8:], none="each next token is to be predicted"
        )
    if not fitter.is_complete.all():
        notes.append(f"Left out: {(~fitter.is_complete).sum():,} row(s) without a label.")
    encoding = fitter.encoding(names, label, client)
    encoding["columns"] = [{"name": text}]
    columns = {"x": texts, "y": labels} if label else {"x": texts}
    examples = fitter.examples(columns, train.rows, clients, groups, times)
    return Corpus(origin, examples, "classes" if label else None, notes, encoding)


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
