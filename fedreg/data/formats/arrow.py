"""The tables that Arrow reads with their types: Parquet, Feather and JSON Lines."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet

from fedreg.data.checked_open import opened, reading, require_size, text_in, unpacked_bytes
from fedreg.data.tables.table import Table, table_of_columns
from fedreg.errors import InputError

_TEXT_OR_NOT_FINITE = re.compile(r'("(?:[^"\\]|\\.)*")|NaN|-?Infinity')


def read_parquet(path: Path) -> Table:
    """Read a Parquet file."""
    with reading_arrow(path, "a Parquet"), opened(path) as stream:
        file = pyarrow.parquet.ParquetFile(stream)
        about = file.metadata
        unpacked = sum(about.row_group(n).total_byte_size for n in range(about.num_row_groups))
        require_size(path, max(unpacked, 4 * about.num_rows * about.num_columns))
        return table_of_arrow(str(path), file.read(use_threads=False), path.parent)


def read_arrow(path: Path) -> Table:
    """Read a Feather file, or a stream such as Hugging Face's `save_to_disk` writes."""
    with reading_arrow(path, "an Arrow"):
        content = unpacked_bytes(path)
        open = pa.ipc.open_file if content.startswith(b"ARROW1") else pa.ipc.open_stream
        return table_of_arrow(str(path), open(content).read_all(), path.parent)


def read_json_lines(path: Path, encoding: str | None) -> Table:
    """Read a file that has one JSON object a line."""
    notes: list[str] = []
    with reading_arrow(path, "a JSON Lines"):
        content = _with_long_ids_as_text(_with_nulls(text_in(path, encoding, notes))).encode()
        try:
            table = table_of_arrow(str(path), _parsed(content), path.parent)
        except pa.ArrowInvalid:
            _require_objects(path, content.decode())
            raise
    table.notes += notes
    return table


def _parsed(content: bytes) -> Any:
    # In one block, an error's row is counted from the file's start, and no line is too long.
    whole = pyarrow.json.ReadOptions(block_size=min(len(content) + 1, 1 << 30))
    stored = pyarrow.json.read_json(pa.BufferReader(content), whole)
    # Arrow takes the texts that look like dates for times, and would write them otherwise.
    dates = [(each.name, pa.string()) for each in stored.schema if pa.types.is_timestamp(each.type)]
    if not dates:
        return stored
    as_text = pyarrow.json.ParseOptions(explicit_schema=pa.schema(dates))
    again = pyarrow.json.read_json(pa.BufferReader(content), whole, as_text)
    return again.select(stored.column_names)


def _with_long_ids_as_text(text: str) -> str:
    """Put a column in quotes if it has a whole number that 64 bits can't hold."""
    if not re.search(r":\s*-?\d{19,}\s*[,}]", text):
        return text
    with contextlib.suppress(ValueError, AttributeError):  # Arrow will say what is wrong.
        rows = [json.loads(line) for line in text.split("\n") if line.strip()]
        long = {k for row in rows for k, v in row.items() if type(v) is int and abs(v) >= 2**63}
        quoted = (row | {k: str(row[k]) for k in long if row.get(k) is not None} for row in rows)
        return "\n".join(map(json.dumps, quoted))
    return text


def _with_nulls(text: str) -> str:
    """Python writes NaN and Infinity, though JSON has neither."""
    if "NaN" not in text and "Infinity" not in text:
        return text
    return _TEXT_OR_NOT_FINITE.sub(lambda found: found[1] or "null", text)


def _require_objects(path: Path, text: str) -> None:
    """Name the first line that isn't JSON, which Arrow doesn't."""
    for number, line in enumerate(text.split("\n"), 1):
        try:
            json.loads(line.strip() or "{}")
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path}, line {number} is no whole JSON object, as each line must be: {error.msg}."
            ) from error


@contextlib.contextmanager
def reading_arrow(path: Path, format: str, *errors: type[Exception]) -> Iterator[None]:
    """As `reading`, for the errors of Arrow, and for any further `errors`."""
    with reading(path, format):
        try:
            yield
        except (pa.ArrowException, *errors) as error:
            raise ValueError(str(error).partition("\nContext:")[0]) from error


def table_of_arrow(origin: str, stored: Any, folder: Path) -> Table:
    """Return the table of a `pyarrow.Table`. The paths of any images start at `folder`."""
    stored.validate(full=True)
    table = table_of_columns(origin, stored.column_names, stored.columns, 1)
    table.sources = [table.sources[0]._replace(folder=folder)]
    about = json.loads((stored.schema.metadata or {}).get(b"huggingface", "{}"))
    for name, feature in about.get("info", {}).get("features", {}).items():
        if isinstance(feature, dict) and feature.get("names"):
            table.class_names[name] = tuple(map(str, feature["names"]))
    return table
