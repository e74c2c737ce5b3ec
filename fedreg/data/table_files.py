"""Loading tables, from files of any format or from memory, as training and test rows."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from fedreg.data.formats import arrow, detect
from fedreg.data.formats.csv import read_text
from fedreg.data.formats.libsvm import read_libsvm
from fedreg.data.read_options import ReadOptions
from fedreg.data.shards import Shard, divided
from fedreg.data.tables.images import table_of_images
from fedreg.data.tables.special_rows import split_by_column, without_summary_row
from fedreg.data.tables.table import Table, headings_like, joined, table_of
from fedreg.errors import InputError
from fedreg.notes import Note
from fedreg.printing import some
from fedreg.protocol import Arrays, Examples

MOST_NOTES = 4
"""Of the notes about single files of a folder. Warnings are always kept."""


def load_tables(
    own: Sequence[Shard], given: Sequence[Shard], options: ReadOptions, notes: list[str]
) -> list[Table]:
    """Return the training rows of `own`, and any test rows of `given` or else of `own`."""
    sparse = [each.content for each in (*own, *given) if each.format == detect.LIBSVM]
    tables = read_libsvm(sparse, options.encoding, notes) if sparse else []
    ready = dict(zip(sparse, tables, strict=True))

    def loaded(shards: Sequence[Shard], source: object) -> list[Shard]:
        if not shards or isinstance(shards[0].content, Examples):
            return [each._replace(content=_of_database(each)) for each in shards]
        origin = shards[0].origin if len(shards) == 1 else str(source)
        if shards[0].format == detect.IMAGES:
            return [Shard(origin, table_of_images(origin, shards))]
        tables = [ready.get(s.content) or load_table(s, options) for s in shards]
        tables = [t.with_constants(s.constants or {}) for t, s in zip(tables, shards, strict=True)]
        return split_by_column(_of_files(origin, shards, tables), options)

    both = loaded(own, options.data), loaded(given, options.test_data or options.data)
    return [split[0].content for split in divided(*both, notes) if split]


def load_table(file: Shard, options: ReadOptions, unheaded: Sequence[str] = ()) -> Table:
    """Return the table in one file, or in some columns."""
    data = file.content
    if isinstance(data, Arrays):
        return table_of(str(data), data.by_name)
    format = file.format or detect.format_of(data)
    if format == detect.PARQUET:
        return arrow.read_parquet(data)
    if format == detect.ARROW:
        return arrow.read_arrow(data)
    if format == detect.JSON_LINES:
        return arrow.read_json_lines(data, options.encoding)
    if format != detect.TEXT:
        raise InputError(f"{data} is in the format {format}, but a table is needed.")
    return without_summary_row(read_text(data, options, unheaded), options)


def _of_files(origin: str, files: Sequence[Shard], tables: Sequence[Table]) -> Table:
    widest = max(tables, key=lambda each: len(each.columns))
    hint = ""
    if any(len(each.columns) == 1 for each in tables):
        hint = " Labels in a file of their own aren't read. Add them to the features, as a column."
    headings_like(widest, tables[0], hint)
    table = joined(origin, tables, hint)
    plain = [note for note in table.notes if Note.parse(note).severity == "info"]
    if more := set(plain[MOST_NOTES:]):
        table.notes = [note for note in table.notes if note not in more]
        table.notes.append(f"There are {len(more):,} more such notes about the files in {origin}.")
    if all(file.client for file in files):
        table.clients = np.repeat([f.client for f in files], [each.rows for each in tables])
        _refuse_union(tables, table)
    elif len(files) > 1:
        table.notes.append(f"These files are joined: {some([Path(f.origin).name for f in files])}.")
    return table


def _refuse_union(tables: Sequence[Table], whole: Table) -> None:
    """A file with all the others' rows would bring copies of the held-out rows into training."""
    largest = max(range(len(tables)), key=lambda place: tables[place].rows)
    if len(tables) < 3 or 2 * tables[largest].rows != whole.rows:
        return
    is_its = whole.source == largest
    for column in whole.columns.values():
        if pa.types.is_nested(column.type):
            return
        if not column.filter(is_its).sort().equals(column.filter(~is_its).sort()):
            return
    raise InputError(
        f"{tables[largest].origin} has the rows of all the other files in {whole.origin}, so each "
        "would count twice. Move it out of the folder."
    )


def _of_database(split: Shard) -> Table:
    # A longer feature has been dropped, so only its name matters.
    columns = split.content.columns.items()
    flat = {name: v[:, 0] if v.shape[1] == 1 else np.zeros(len(v)) for name, v in columns}
    table = table_of(split.origin, flat)
    table.clients = split.content.clients
    return table
