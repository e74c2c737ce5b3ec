"""Loading tables, from files of any format or from memory, as training and test rows."""

import contextlib
import functools
import re
import typing
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from fedreg.data import image_names, unlabelled
from fedreg.data.checked_open import reading, text_in
from fedreg.data.file_names import ask_about_names
from fedreg.data.formats import arrow, detect
from fedreg.data.formats.csv import read_text
from fedreg.data.formats.csv_header import NoHeader
from fedreg.data.formats.libsvm import read_libsvm
from fedreg.data.read_options import ReadOptions
from fedreg.data.shards import TEST, TRAIN, VALIDATION, Shard, divided
from fedreg.data.tables.images import holds_images, table_of_images
from fedreg.data.tables.label_files import LABEL, with_columns_of
from fedreg.data.tables.roles import label_in
from fedreg.data.tables.split_column import split_by_column
from fedreg.data.tables.summary_rows import without_summary_rows
from fedreg.data.tables.table import Table, headings_like, joined, table_of
from fedreg.errors import InputError
from fedreg.notes import Note
from fedreg.printing import some
from fedreg.protocol import Arrays, Examples

MOST_NOTES = 4
"""Of the notes about single files of a folder. Warnings are always kept."""


def with_labels(files: list[Shard], options: ReadOptions, notes: list[str]) -> list[Shard]:
    """Return a folder's tables, without any split that has no labels. Some are read to tell."""

    @functools.cache
    def table_at(place: int) -> Table:
        try:
            return _with_named_columns(files[place], options)
        except InputError:
            if options.header == "false" and files[place].split == TEST:  # It may have one.
                with contextlib.suppress(InputError):
                    return _with_named_columns(files[place], replace(options, header="auto"))
            raise

    def with_images(place: int) -> Table:
        return _with_images(table_at(place), files[place], options)

    def of(*splits: str | None) -> list[int]:
        return [place for place, each in enumerate(files) if each.split in splits]

    if not (trains := of(TRAIN, None)):
        return files
    first, unused, read = with_images(trains[0]), [], {trains[0]}
    needs_label = not options.has_free_text and getattr(options, "kind", "") != "generation"
    needs_label = needs_label and options.label_column == "auto" and not label_in(first, options)
    if needs_label and of(TEST):
        table_at(trains[0]).label = first.label = unlabelled.lacked(first, table_at(of(TEST)[0]))
    if needs_label and not first.label:
        doubt = (
            f"{options.data}: which column is the label? Name it with --set label_column=NAME. It "
            f"has: {some(list(first.columns), most=30)}. Or do the files' names give the classes?"
        )
        ask_about_names(doubt, [files[place] for place in trains], False)
    for split in () if options.test_data else (TEST, VALIDATION):
        if places := of(split):
            read |= {places[0]} if options.header != "false" else set()
            # The label may be a column that the images add.
            at = table_at if options.label_column != "folder" else with_images
            if not unlabelled.are_unlabelled(map(at, places), first, map(at, trains), options):
                break
            notes.append(unlabelled.note_about(split, [files[n].origin for n in places]))
            unused += places
    kept = (place for place in range(len(files)) if place not in unused)
    return [files[n]._replace(table=table_at(n) if n in read else None) for n in kept]


def load_tables(
    own: Sequence[Shard], given: Sequence[Shard], options: ReadOptions, notes: list[str]
) -> list[Table]:
    """Return the training rows of `own`, and any test rows of `given` or else of `own`."""
    sparse = [each.content for each in (*own, *given) if each.format == detect.LIBSVM]
    tables = read_libsvm(sparse, options.encoding, notes) if sparse else []
    ready = dict(zip(sparse, tables, strict=True))

    def loaded(shards: Sequence[Shard], source: object, wants_images: bool = False) -> list[Shard]:
        if not shards or isinstance(shards[0].content, Examples):
            return [each._replace(content=_of_database(each)) for each in shards]
        origin = shards[0].origin if len(shards) == 1 else str(source)
        if shards[0].format == detect.IMAGES:
            return [Shard(origin, table_of_images(origin, shards))]
        tables = [
            _with_images(_with_named_columns(each, options, ready), each, options, wants_images)
            for each in shards
        ]
        return split_by_column(_of_files(origin, shards, tables), options)

    train = loaded(own, options.data)
    has_images = any(map(holds_images, train[0].content.columns.values()))
    test = loaded(given, options.test_data or options.data, has_images)
    if own[0].images:
        image_names.note_unnamed(own[0].images, [s.content for s in (*train, *test)], notes)
    for split in (TEST, VALIDATION) if train[0].split == TRAIN else ():
        first, tables = train[0].content, [s.content for s in train if s.split == split]
        if tables and unlabelled.are_unlabelled(tables, first, [first], options):
            notes.append(unlabelled.note_about(split, [first.origin]))
            train = [each for each in train if each.split != split]
    return [split[0].content for split in divided(train, test, notes) if split]


def _with_named_columns(
    file: Shard,
    options: ReadOptions,
    ready: Mapping[Path, Table] | None = None,
) -> Table:
    """Return a file's table, with the columns that its name and its folders give."""
    if file.table:  # It is handed over, so that the columns' memory can be freed later.
        table, file.table.columns = replace(file.table), {}
        return typing.cast(Table, table)
    table = (
        ready[file.content] if ready and file.format == detect.LIBSVM else load_table(file, options)
    )
    table = table.with_constants(file.constants or {})
    if file.label is not None:
        if LABEL in table.columns:
            raise InputError(
                f"{file.origin} has a column {LABEL}, so its name can't give the class."
            )
        table = replace(table.with_constants({LABEL: file.label}), label=LABEL)
    return table


def _with_images(table: Table, file: Shard, options: ReadOptions, is_wanted: bool = False) -> Table:
    """Beside a file that was named by itself, images are only looked for if something hints."""
    is_wanted = is_wanted or file.images or options.image_column != "auto"
    if is_wanted or image_names.has_image_paths(table, options):
        return with_named_images(table, file, options)
    return table


def with_named_images(table: Table, file: Shard, options: ReadOptions) -> Table:
    """Return a table with any images that it names. A lone table's are in its folder, or below."""
    folder = file.content.parent if isinstance(file.content, Path) else Path()
    images = file.images or image_names.ImageFolder(folder)
    if name := image_names.image_column(table, images, options):
        return image_names.with_images(table, name, images, options.missing == "drop")
    if file.images:
        raise InputError(f"{table.origin} names too few of the images in {images.root}.")
    return table


def load_table(file: Shard, options: ReadOptions, unheaded: Sequence[str] = ()) -> Table:
    """Return the table in one file and in those beside it, or in some columns."""
    data = file.content
    if isinstance(data, Arrays):
        return table_of(str(data), data.by_name)
    if isinstance(data, pa.Table):
        return arrow.table_of_arrow(file.origin, data, Path())
    if file.beside is not None:
        table = _headed_or_not(data, options)
        for role, path in file.beside.items():
            table = with_columns_of(table, _beside(path, table, options), role, options)
        return table
    format = file.format or detect.format_of(data)
    if format == detect.PARQUET:
        return arrow.read_parquet(data)
    if format == detect.ARROW:
        return arrow.read_arrow(data)
    if format == detect.JSON_LINES:
        return arrow.read_json_lines(data, options.encoding)
    if format == detect.WORKBOOK:
        from fedreg.data.formats.workbook import read_workbook  # Few runs need its library.

        return without_summary_rows(read_workbook(data, options, unheaded, file.sheet), options)
    if format != detect.TEXT:
        raise InputError(f"{data} is in the format {format}, but a table is needed.")
    return without_summary_rows(read_text(data, options, unheaded), options)


def _headed_or_not(path: Path, options: ReadOptions, rows: int | None = None) -> Table:
    """Return a table that needs no header, since none of its columns has to be found by name.

    A first line such as 0, 1, 2 is pandas's header, unless the table has its `rows` with it.
    """
    file = Shard(str(path), path)
    try:
        return load_table(file, options)
    except NoHeader:
        table = load_table(file, replace(options, header="false"))
    first = [column[0].as_py() for column in table.columns.values()]
    names = first if first[0] else first[1:]
    is_numbered = names == list(map(str, range(len(names))))
    is_header = is_numbered and (len(first) > 1 if rows is None else table.rows == rows + 1)
    return load_table(file, replace(options, header="true")) if is_header else table


def _beside(path: Path, features: Table, options: ReadOptions) -> Table:
    """Return a table of labels or of subjects. It may be written unlike that of the features."""
    own = ReadOptions(
        encoding=options.encoding,
        sheet=options.sheet,
        summary_row=options.summary_row,
        fill_down=None,
    )
    if detect.format_of(path) == detect.TEXT:
        with reading(path, "a text"):
            first = text_in(path, options.encoding, []).lstrip().partition("\n")[0].strip()
        if not re.search(r"[,;\t|]|^\S*\d\S* ", first):  # A lone column's cells may have spaces.
            own = replace(own, separator="tab")
    table = _headed_or_not(path, own, features.rows)
    if (
        table.rows == features.rows - 1
        and not features.sources[0].is_headed
        and options.header == "false"
    ):
        return _headed_or_not(path, replace(own, header="false"))
    return table


def _of_files(origin: str, files: Sequence[Shard], tables: Sequence[Table]) -> Table:
    widest = max(tables, key=lambda each: len(each.columns))
    headings_like(widest, tables[0], "")
    table = joined(origin, tables)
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
