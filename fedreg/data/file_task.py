"""The base of the tasks that read a user's own data, in any format."""

import math
from dataclasses import replace

from fedreg.data.formats import detect
from fedreg.data.formats.named_arrays import Named, dataset_of_arrays
from fedreg.data.read_options import ReadOptions
from fedreg.errors import InputError
from fedreg.protocol import Dataset, Examples, Task

_FOR_TABLES = ("client_column", "text_columns", "missing", "decimal")


class FileTask(ReadOptions, Task):
    """Examples from `data`. Its `kind` says if the labels are classes, numbers or optional."""

    def read(self) -> Dataset:
        if self.data is None:
            raise InputError(f"The task {self.kind} needs your data: add --data PATH.")
        notes: list[str] = []
        format, train = detect.format_of(self.data), detect.load(self.data, self, notes)
        test = None if self.test_data is None else detect.load(self.test_data, self, notes)
        self._require_use(format, isinstance(train, Named))
        if isinstance(train, Named) and not isinstance(test, list):
            dataset = dataset_of_arrays(train, test, self.kind)
        elif isinstance(train, list) and not isinstance(test, Named):
            dataset = self._of_tables(train, test or [], notes)
        else:
            raise InputError(f"Only one of {self.data} and {self.test_data} is a table.")
        dataset = replace(dataset, notes=tuple(dict.fromkeys([*notes, *dataset.notes])))
        return self._shaped(dataset) if self.input_shape else dataset

    def _of_tables(self, data: detect.Tabular, test: detect.Tabular, notes: list[str]) -> Dataset:
        from fedreg.data.formats.table_files import load_tables  # Workers may lack their pyarrow.
        from fedreg.data.tables.columns import dataset_of_tables

        own, given = ([t for each in s for t in load_tables(each, self)] for s in (data, test))
        if given and len(own) > 1 and self.test_data != self.data:
            notes.append(f"The test rows in {self.data} are unused: {self.test_data} has them.")
        tested = given or own[1:]
        return dataset_of_tables(own[0], tested[-1] if tested else None, self.kind, self)

    def _require_use(self, format: str, is_arrays: bool) -> None:
        idle = [*_FOR_TABLES] if is_arrays else ["input_shape"]
        if format != "TFF SQLite":
            idle += ["subset", "label_column", "drop_columns"] if is_arrays else ["subset"]
        if given := [name for name in idle if getattr(self, name) != getattr(type(self), name)]:
            raise InputError(f"{given[0]} does nothing for {self.data}, which is {format}.")

    def _shaped(self, dataset: Dataset) -> Dataset:
        shape, stored = self.input_shape or (), dataset.spec.input_shape
        if math.prod(shape) != math.prod(stored):
            raise InputError(f"input_shape is {shape}, but an example has the shape {stored}.")

        def shaped(rows: Examples) -> Examples:
            x = rows.columns["x"].reshape(len(rows), *shape)
            return replace(rows, columns={**rows.columns, "x": x})

        spec, test = replace(dataset.spec, input_shape=shape), dataset.test
        return replace(dataset, spec=spec, train=shaped(dataset.train), test=test and shaped(test))
