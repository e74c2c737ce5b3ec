"""The base of the tasks that read a user's own data, in any format."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedreg.data import file_names
from fedreg.data.axes import shaped
from fedreg.data.checked_open import load_arrays
from fedreg.data.datasets.reading import Read, shards_of
from fedreg.data.datasets.returned import has_datasets
from fedreg.data.folders import HUB_SHARD, files_of
from fedreg.data.formats import detect, idx
from fedreg.data.formats.leaf import read_leaf
from fedreg.data.formats.named_arrays import dataset_of_arrays, role_of, shards_of_arrays
from fedreg.data.formats.tff_sqlite import shards_of_database
from fedreg.data.read_options import ReadOptions, usual_scaling
from fedreg.data.shards import TRAIN, Shard, divided
from fedreg.errors import InputError, Question
from fedreg.protocol import Arrays, Dataset, Task
from fedreg.protocol.options import options_of

LARGE = 30
_FOR_TABLES = (
    "client_column",
    "split_column",
    "text_columns",
    "keep_columns",
    "missing",
    "group_column",
    "time_column",
    "spellings",
    "image_column",
    "file_names",
    "sheet",
)
_FOR_TEXT = ("decimal", "header", "separator", "encoding", "summary_row", "fill_down")


class FileTask(ReadOptions, Task):
    """Examples from `data`. Its `kind` says if the labels are classes, numbers or optional."""

    def read(self) -> Dataset:
        if self.data is None:
            raise InputError(f"The task {self.kind} needs your data: add --data PATH.")
        origin = str(self.data)
        notes: list[str] = []
        files = files_to_read(self, notes)
        own, given = ([s for file in each for s in _load(file, self, notes)] for each in files)
        if not own:
            raise InputError(f"{origin} has no rows.")
        is_arrays, read = isinstance(own[0].content, dict), files[0][0].content
        self = read.settled(self) if isinstance(read, Read) else self
        if any(isinstance(each.content, dict) != is_arrays for each in (*own, *given)):
            raise InputError(f"Only one of {self.data} and {self.test_data} is a table.")
        _require_use(self, files[0][0].content, is_arrays)
        if is_arrays:
            dataset = dataset_of_arrays(*divided(own, given, notes), self.kind, self, notes)
            dataset = _in_usual_units(origin, dataset, self)
        else:
            from fedreg.data.table_files import load_tables  # pyarrow is slow to import.
            from fedreg.data.tables.columns import dataset_of_tables

            dataset = dataset_of_tables(load_tables(own, given, self, notes), self.kind, self)
        if self.scaling in ("client", "public") and (
            not dataset.standardize or self.kind == "generation"
        ):
            raise InputError(
                f"scaling={self.scaling} is for a table's numbers, and a label to predict. For "
                f"{origin}, set scaling=none."
            )
        every = tuple(dict.fromkeys([*notes, *dataset.notes]))
        dataset = replace(
            dataset, notes=every, scaling="pooled" if self.scaling == "auto" else self.scaling
        )
        dataset = shaped(dataset, self.input_shape, self.channels)
        return read.described(dataset, self) if isinstance(read, Read) else dataset


def _in_usual_units(origin: str, dataset: Dataset, options: ReadOptions) -> Dataset:
    """Arrays are standardized only on request, since a model may expect them as they are."""
    x = dataset.train.columns["x"]
    if x.dtype == np.uint8 or options.scaling == "none":
        return dataset
    if options.scaling != "auto":
        return replace(dataset, standardize=tuple(range(x[0].size)))
    sample = x[:: math.ceil(len(x) / 1000)].astype(np.float64)
    if (size := np.sqrt(np.mean(sample**2, axis=0)).max()) > LARGE:
        raise Question(
            f"{origin}: x has values of about {size:.3g}, but the usual rates suit values near 1.",
            {
                "they should be standardized": f"scaling={usual_scaling(options)}",
                "the model takes them as they are": "scaling=none",
            },
        )
    return dataset


def files_to_read(options: ReadOptions, notes: list[str]) -> tuple[list[Shard], list[Shard]]:
    """Return the files to train on, and those to test on."""
    own, given = (_files(each, options, notes) for each in (options.data, options.test_data))
    if options.sheet and own and own == given and not own[0].sheet:
        raise InputError(
            f"--test-data is {options.data} too, so the sheet {options.sheet!r} would be trained "
            "and tested on. Name the two sheets train and test, or save one in a file of its own."
        )
    own = _apart_from(own, given)
    if pattern := options.file_names or _pattern_of_images(own, options, notes):
        own = file_names.named_by(pattern, own, notes)
        is_told = options.file_names or any(each.label is None for each in given)
        given = file_names.named_by(pattern, given, None) if is_told else given
    if len(own) > 1 and _is_table(own[0], options):
        from fedreg.data.table_files import with_labels  # pyarrow is slow to import.

        own = with_labels(own, options, notes)
    train, test = divided(own, given, notes)
    if len(train) == 1 and train[0].format != detect.IMAGES:  # It is read as if it had been named.
        train = [train[0]._replace(client=None)]
        test = [each._replace(client=None) for each in test] if len(test) == 1 else test
    is_open = options.client_column == getattr(options, "partition", "auto") == "auto"
    if is_open and any(s.client == "0000" and HUB_SHARD.match(Path(s.origin).name) for s in train):
        raise Question(
            f"{options.data} has files such as 0000.parquet. If a column has the clients, name it "
            "as client_column.",
            {
                "they are the shards of one table": "partition=dirichlet",
                "each is a client's": "client_column=none",
            },
        )
    return train, test


def _pattern_of_images(files: list[Shard], options: ReadOptions, notes: list[str]) -> str | None:
    """Images that have no folders for their classes may have those in their names."""
    kind, train = getattr(options, "kind", ""), [s for s in files if s.split in (TRAIN, None)]
    if not train or train[0].format != detect.IMAGES or kind == "generation":
        return None
    if options.has_free_text or len({each.label for each in train}) > 1:
        return None
    if kind == "classification" and (pattern := file_names.sure_pattern(train)):
        notes.append(f"The images' names give their classes, as with file_names={pattern}.")
        return pattern
    doubt = f"{options.data} has no folder for each class. Do the images' names give the classes?"
    file_names.ask_about_names(doubt, train, True)
    return None


def _is_table(file: Shard, options: ReadOptions) -> bool:
    """For a task on text, a file such as a .txt may be one long text."""
    if not isinstance(file.content, Path):
        return not isinstance(file.content, Arrays)
    if file.format == detect.IMAGES:
        return False
    format, family = detect.format_of(file.content), detect.family_of(file.content)
    is_loose = family not in (detect.TABLES, detect.WORKBOOK)
    is_text = options.has_free_text and is_loose and options.label_column in ("auto", None)
    return family in detect.TABULAR and format != detect.LIBSVM and not is_text


def _files(data: Path | Arrays | None, options: ReadOptions, notes: list[str]) -> list[Shard]:
    if has_datasets(data):
        return shards_of(data, options, notes)
    if isinstance(data, Path):
        return [s for file in files_of(data, options, notes) for s in _sheets(file, options)]
    return [] if data is None else [Shard(str(data), data)]


def _sheets(file: Shard, options: ReadOptions) -> list[Shard]:
    if file.format or file.beside or detect.format_of(file.content) != detect.WORKBOOK:
        return [file]
    from fedreg.data.formats.workbook import by_sheets  # Few runs need its library.

    return by_sheets(file, options)


def _apart_from(own: list[Shard], given: list[Shard]) -> list[Shard]:
    """Return the files of `data` without those of `test_data`, which may lie in its folder."""
    if not given or not all(isinstance(each.content, Path) for each in (*own, *given)):
        return own
    tested = {each.content.resolve() for each in given}
    others = [each for each in own if each.content.resolve() not in tested]
    # The training data itself may be given for testing too.
    return others if any(each.split in (TRAIN, None) for each in others) else own


def _load(file: Shard, options: ReadOptions, notes: list[str]) -> list[Shard]:
    """Return the splits of a file of arrays. A table's file is read later, with the others."""
    data = file.content
    if isinstance(data, Arrays):
        roles = [(*role_of(name), values.ndim) for name, values in data.by_name.items()]
        is_named = any(role == "x" and (split or rank > 1) for split, role, rank in roles)
        return shards_of_arrays(file, data.by_name, notes) if is_named else [file]
    if not isinstance(data, Path):  # It is one of Arrow's tables.
        return [file]
    format = file.format or detect.format_of(data)
    if format == detect.NPZ:
        return shards_of_arrays(file, load_arrays(data), notes)
    if format == detect.IDX:
        arrays = {role: idx.read_idx(path) for role, path in idx.idx_pair(data).items()}
        return shards_of_arrays(file, arrays, notes)
    if format == detect.LEAF:
        return shards_of_arrays(file, arrays, notes) if (arrays := read_leaf(data)) else []
    if format == detect.SQLITE:
        return shards_of_database(file, options, notes)
    return [file._replace(format=format)]


def _require_use(options: ReadOptions, first: object, is_arrays: bool) -> None:
    """Refuse an option that is set, but does nothing for this kind of data."""
    idle = [*_FOR_TABLES, *_FOR_TEXT] if is_arrays else []
    if not isinstance(first, Path) or detect.family_of(first) != detect.SQLITE:
        idle += ["subset", "label_column", "drop_columns"] if is_arrays else ["subset"]
    ours, theirs = options_of(ReadOptions), options_of(type(options))
    for name in idle:
        defaults = ours[name].default, theirs.get(name, ours[name]).default
        if getattr(options, name) not in defaults:
            what = "arrays" if is_arrays else "a table"
            raise InputError(f"{name} does nothing for {options.data}, which holds {what}.")
