"""Loading tables: from a file, from a folder with a file for each client, or from memory."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from fedreg.data import column_names
from fedreg.data.checked_open import files_in, require_size
from fedreg.data.formats.csv import read_text
from fedreg.data.formats.detect import SPLITS, TABLES, format_of, split_folders
from fedreg.data.formats.parquet import read_parquet
from fedreg.data.labels import some
from fedreg.data.read_options import ReadOptions
from fedreg.data.tables.table import Table, joined, table_of
from fedreg.errors import InputError
from fedreg.protocol import Arrays, Examples


def load_tables(data: Path | Arrays | Examples, options: ReadOptions) -> list[Table]:
    """Return the table, and after it the test table if a folder has one."""
    if isinstance(data, Examples):
        return [_as_table(str(options.data), data)]
    if isinstance(data, Path) and data.is_dir():
        return [
            _one_file_a_client(each, options.is_header) for each in split_folders(data).values()
        ]
    return [load_table(data, options.is_header)]


def load_table(
    data: Path | Arrays, is_header: Callable[[Sequence[str]], bool], unheaded: Sequence[str] = ()
) -> Table:
    """Return the table in one file, or in some columns."""
    if isinstance(data, Arrays):
        return table_of(str(data), data.by_name)
    if not data.is_dir() and format_of(data) == "Parquet":
        return read_parquet(data)
    return read_text(data, is_header, unheaded)


def _one_file_a_client(folder: Path, is_header: Callable[[Sequence[str]], bool]) -> Table:
    files = files_in(folder, *TABLES)
    if not files:
        raise InputError(f"{folder} has no CSV, TSV or Parquet file.")
    if named := [each for each in files if column_names.key(each.stem).endswith(SPLITS)]:
        file = named[0]
        raise InputError(
            f"Each file in {folder} would be a client, but {file.name} looks like a split. Use "
            "--data and --test-data, or the subfolders train and test."
        )
    stems = [file.stem for file in files]
    if len(set(stems)) < len(stems):
        raise InputError(f"{folder} has two files for the client {max(stems, key=stems.count)!r}.")
    require_size(folder, sum(file.stat().st_size for file in files))
    tables = [load_table(file, is_header) for file in files]
    widest = max(tables, key=lambda each: len(each.columns))
    if lacked := [n for n in widest.columns if not column_names.match(n, tables[0].columns)]:
        raise InputError(f"{tables[0].origin} lacks the column {lacked[0]!r} of {widest.origin}.")
    table = joined(str(folder), tables)
    table.clients = np.repeat(stems, [each.rows for each in tables])
    table.notes = [f"Each file in {folder} is a client.", *table.notes[:3]]
    if others := [each.name for each in files_in(folder) if each.suffix.lower() not in TABLES]:
        table.notes.append(f"Unused files in {folder}: {some(others)}.")
    return table


def _as_table(origin: str, split: Examples) -> Table:
    # A longer feature has been dropped, so only its name matters.
    flat = {k: v[:, 0] if v.shape[1] == 1 else np.zeros(len(v)) for k, v in split.columns.items()}
    table = table_of(origin, flat)
    table.clients = split.clients
    return table
