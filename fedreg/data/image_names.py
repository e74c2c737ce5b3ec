"""A table's column that names image files, by their paths or by their names alone."""

import collections
import filecmp
import functools
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from fedreg.data import column_names
from fedreg.data.checked_open import entries_in
from fedreg.data.formats.detect import is_named_as_image
from fedreg.data.read_options import ReadOptions
from fedreg.data.shards import TRAIN, parse_split
from fedreg.data.tables.encoder import TO_DROP
from fedreg.data.tables.images import holds_images
from fedreg.data.tables.split_column import SPLIT_HEADINGS
from fedreg.data.tables.table import Table

DEEPEST, FEW_IMAGES, MOST_COLUMNS = 6, 9, 100
_CELL = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
_OF_IMAGES = re.compile(r"(?i)im(a?g|age)|file|name|path|photo|pic")
_MASKS = re.compile(r"(?i)mask|segment|annotation|thumb")


class ImageFolder:
    """All the images in a folder, at any depth."""

    def __init__(self, root: Path) -> None:
        self.root = root.absolute()

    @functools.cached_property
    def files(self) -> list[Path]:
        """Their absolute paths."""

        def walk(folder: Path, depth: int) -> list[Path]:
            files, folders = entries_in(folder)
            deeper = (file for each in folders if depth for file in walk(each, depth - 1))
            return [*filter(is_named_as_image, files), *deeper]

        return walk(self.root, DEEPEST)

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        found = collections.defaultdict(list)
        for file in self.files:
            found[file.name.casefold()].append(file)
            found[file.stem.casefold()].append(file)
        return dict(found)

    def named(self, cell: str, start: Path) -> list[Path]:
        """Return the images that a cell may mean. Its path may be of another computer."""
        *folders, name = cell.replace("\\", "/").split("/")
        path = start / cell.replace("\\", "/")
        if len(name) < 250 and is_named_as_image(path) and path.is_file():
            return [path]
        wanted = [each for each in reversed(folders) if each not in ("", ".", "..")]
        return [
            file
            for file in self._by_name.get(name.casefold(), ())
            if all(a == b for a, b in zip(wanted, self.folders_of(file)[::-1], strict=False))
        ]

    def has_namesake(self, file: Path) -> bool:
        """Return whether another image has a file's name."""
        return len(self._by_name.get(file.stem.casefold(), ())) > 1

    def folders_of(self, file: Path) -> tuple[str, ...]:
        """Return the folders between the top and a file."""
        top = self.root.parts
        return file.parts[len(top) : -1] if file.parts[: len(top)] == top else file.parts[-2:-1]


def image_column(table: Table, images: ImageFolder, options: ReadOptions) -> str | None:
    """Return the column that names the images, if there is one."""
    if any(map(holds_images, table.columns.values())) or not options.image_column:
        return None
    if options.image_column != "auto":
        return column_names.named(table.origin, "image_column", options.image_column, table.columns)
    start, ranks = _file_of(table).parent, {}
    lists = (options.label_column, options.drop_columns, options.text_columns)
    taken = {column_names.key(name) for each in lists if each for name in each.split("+")}
    for name, column in list(table.columns.items())[:MOST_COLUMNS]:
        is_flat = column.type == pa.string() or pa.types.is_integer(column.type)
        if not is_flat or column_names.key(name) in taken:
            continue
        counts = collections.Counter(table.text(name).to_pylist())
        found = {cell: files for cell in counts if (files := images.named(cell, start))}
        rows, meant = sum(counts[cell] for cell in found), sum(map(len, found.values()))
        names_most = len(found) > max(FEW_IMAGES, len(images.files) / 2, rows / 2)
        is_words = not all(map(str.isdigit, found))
        # Any small numbers, such as ages, may be the names of some images by chance.
        is_likely = is_words or column_names.is_id(name) or _OF_IMAGES.search(name)
        if names_most or (is_likely and 2 * min(rows, meant) > table.rows):
            ranks[name] = is_words, bool(is_likely), not column_names.is_index(name)
    best = [name for name in ranks if ranks[name] == max(ranks.values())]
    if len(best) > 1:
        raise column_names.which(f"{table.origin}: which column names the images?", "image", best)
    return best[0] if best else None


def has_image_paths(table: Table, options: ReadOptions) -> bool:
    """Return whether a column that has no other use starts with the name of an image's file."""
    return any(
        column.type == pa.string()
        and is_named_as_image(Path(column[0].as_py() or ""))
        and not (column_names.is_id(name) or options.mentions(name))
        for name, column in table.columns.items()
    )


def with_images(table: Table, name: str, images: ImageFolder, may_drop: bool) -> Table:
    """Return a table in which the column `name` holds the images that it named.

    It gains their `folder` as a column, and their `split` if the folders tell that.
    """
    cells = table.text(name).to_pylist()
    files = _files(table, name, cells, images)
    if None in files:
        row = files.index(None)
        if not may_drop or not any(files):
            problem = f"{images.root} has no image {cells[row][:80]!r}."
            raise table.fault(row, name, problem + TO_DROP * any(files))
        table.notes.append(f"Left out: {files.count(None):,} row(s) whose image is missing.")
        table = table.take(np.array([file is not None for file in files]))
    folders = [images.folders_of(file) for file in files if file]
    added = {"folder": [parse_split(each[-1])[1] if each else "" for each in folders]}
    splits = list(map(_split_of, folders))
    has_splits = any(column_names.key(each) in SPLIT_HEADINGS for each in table.columns)
    if {TRAIN} < set(splits) and all(splits) and not has_splits:
        added["split"] = list(map(str, splits))
    columns = {k: pa.chunked_array([v]) for k, v in added.items() if k not in table.columns}
    columns[name] = pa.chunked_array([[{"path": str(file)} for file in files if file]], _CELL)
    return replace(table, columns=table.columns | columns)


def note_unnamed(images: ImageFolder, tables: Sequence[Table], notes: list[str]) -> None:
    """Say how many of a folder's images are in none of the tables."""
    columns = (c for each in tables for c in each.columns.values() if c.type == _CELL)
    named = {cell["path"] for column in columns for cell in column.to_pylist()}
    if others := [file for file in images.files if str(file) not in named]:
        first = others[0].relative_to(images.root)
        notes.append(f"Unused: {len(others):,} image(s) without a row, such as {first}.")


def _files(table: Table, name: str, cells: list[str], images: ImageFolder) -> list[Path | None]:
    """Of images with one name, a table means those near it, of its split, or of the row's class."""
    own = _file_of(table)
    split = _split_of((*images.folders_of(own), own.stem))

    @functools.cache
    def rank(folder: Path) -> tuple[bool, bool, bool]:
        names = images.folders_of(folder / "image")
        is_alike = bool(split) and _split_of(names) == split
        return folder.is_relative_to(own.parent), is_alike, not any(map(_MASKS.search, names))

    found = [images.named(cell, own.parent) for cell in cells]
    if any(images.has_namesake(file) for files in found for file in files):
        best = max(rank(file.parent) for files in found for file in files)
        for row, files in enumerate(found):
            if len(files) > 1 or not re.search(r"[/\\]", cells[row]):
                found[row] = [file for file in files if rank(file.parent) == best]
    for row in (row for row, files in enumerate(found) if len(files) > 1):
        words = {str(column[row]) for column in list(table.columns.values())[:MOST_COLUMNS]}
        shared = [len(words.intersection(images.folders_of(file))) for file in found[row]]
        first, *others = (f for f, n in zip(found[row], shared, strict=True) if n == max(shared))
        if other := next((each for each in others if not filecmp.cmp(first, each, False)), None):
            problem = f"it may mean {first} or {other}. Write the path, or move one folder away."
            raise table.fault(row, name, problem)
        found[row] = [first]
    return [files[0] if files else None for files in found]


def _file_of(table: Table) -> Path:
    return Path(table.origin).absolute()


@functools.lru_cache(256)
def _split_of(names: tuple[str, ...]) -> str | None:
    return next(filter(None, (parse_split(name)[0] for name in names)), None)
