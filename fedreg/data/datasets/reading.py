"""Reading a user's data sets into arrays, or as tables if that is what they are."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedreg.data.checked_open import require_size
from fedreg.data.datasets.items import TOKENS, form_of
from fedreg.data.datasets.returned import datasets_in, origin_of, running
from fedreg.data.datasets.transforms import FROZEN, Items, Transformed, generators_state
from fedreg.data.labels import MOST_CLASSES
from fedreg.data.read_options import ReadOptions
from fedreg.data.shards import TEST, TRAIN, Shard, divided
from fedreg.errors import InputError, Question
from fedreg.printing import on_progress, some
from fedreg.protocol import Arrays, Dataset, Examples

Options = TypeVar("Options", bound=ReadOptions)
_NOT_AFRESH = "which fedreg can't draw afresh."


def shards_of(data: Any, options: ReadOptions, notes: list[str]) -> list[Shard]:
    """Return a table for each data set, or else one shard with the arrays of them all."""
    name, origin = str(data), origin_of(data)
    shards = datasets_in(name, origin, getattr(data, "given", None), options.split_names)
    shards = [each for each in shards if len(each.content)]
    if all(_is_table(each.content) for each in shards):
        is_open = data is options.data and options.scaling == "auto" and not options.has_free_text
        if is_open and shards[0].content.format["type"] == "torch":
            raise Question(
                f"{name} gives tensors, but has several columns, so it is read as a table.",
                {
                    "its numbers should be standardized": "scaling=pooled",
                    "the model takes them as they are": "scaling=none",
                },
            )
        return [each._replace(content=_table(each.content)) for each in shards]
    with running(name, origin, 0):
        first = shards[0].content[0]
        form = form_of(name, first, options.label_column, options.input_shape)
        if form.dtype.kind == "U":
            own = [Items([each], form, origin) for each in shards]
            return [each.shards[0]._replace(content=_texts(each, options, notes)) for each in own]
    if isinstance(first, dict) and (unused := [key for key in first if key not in form.keys]):
        notes.append(f"Unused in the items of {name}: {some(unused)}.")
    is_main = data is options.data
    if options.has_free_text:
        raise InputError(f"{name} gives numbers, and no texts. Leave out -t text.")
    if form.has_tokens and not is_main:
        raise InputError(f"{name} gives input_ids, which only the training data's function may.")
    train, test = divided(shards, [], notes if is_main else [])
    splits = {TRAIN: train, TEST: test} if is_main else {TEST: test or train}
    by_split = {split: Items(each, form, origin) for split, each in splits.items() if each}
    return [Shard(name, Read(by_split, options, notes))]


class Read(Arrays):
    """The arrays of some data sets, under the names that they would have in an NPZ file."""

    def __init__(self, splits: dict[str, Items], options: ReadOptions, notes: list[str]) -> None:
        first = next(iter(splits.values()))
        self._form, self._name, self.by_name = first.form, first.name, {}
        self._is_first = self._form.has_channels_first(options.channels)
        self._transformed: Transformed | None = None
        self._label: list[Any] = []
        size = 4 - 3 * (self._form.dtype == np.uint8)
        require_size(
            self._name, sum(map(len, splits.values())) * size * int(np.prod(self._form.shape))
        )
        for split, items in splits.items():
            x, y, has_drawn = self._read(items, split)
            self.by_name |= {f"x_{split}": x, f"y_{split}": y}
            if all(each.client for each in items.shards):
                sizes = [len(each.content) for each in items.shards]
                self.by_name[f"client_{split}"] = np.repeat([e.client for e in items.shards], sizes)
            self._settle_transform(items, split, has_drawn, options, notes, TEST in splits)
        self._pad_id = _padded(self.by_name) if self._form.has_tokens else None

    def __repr__(self) -> str:
        return self._name

    def _read(self, items: Items, split: str) -> tuple[Any, NDArray[Any], bool]:
        """Return the inputs, the labels, and whether any random number was drawn for them."""
        form, count, show = self._form, len(items), on_progress.get()
        dtype: Any = np.uint8 if form.dtype == np.uint8 else np.float32
        x: Any = [None] * count if form.has_tokens else np.empty((count, *form.shape), dtype)
        if self._is_first:  # The channels lie last in memory already, so that no copy is needed.
            x = np.moveaxis(x.reshape(count, *form.shape[1:], -1), -1, 1)
        labels: list[Any] = []
        with running(self._name, items.origin, 1 + (split == TEST)):
            before = generators_state()
            for place in range(count):
                new, label = items[place]
                if not self._label:
                    is_text = label.dtype.kind == "U"
                    self._label = [list(label.shape), "int64" if is_text else label.dtype.name]
                self._require_alike(f"the {split} item {place}", new, label)
                x[place] = new
                labels.append(label.tolist())
                show(place + 1, count, f"Reading the {split} items")
            has_drawn = generators_state() != before
        y = np.array(labels)
        if y[0].size > 1 and not (np.isin(y, [0, 1]).all() and (y.sum(axis=1) == 1).all()):
            raise InputError(f"An item of {self._name} has several labels, and not one.")
        return x, y, has_drawn

    def _require_alike(self, where: str, x: NDArray[Any], y: NDArray[Any]) -> None:
        form = self._form
        is_alike = x.shape == form.shape and (x.dtype == np.uint8) == (form.dtype == np.uint8)
        if not (is_alike or form.has_tokens):
            hint = "Set input_shape." if form.is_image else "Make them alike in the Dataset."
            raise InputError(
                f"{self._name}: the first input is {form.dtype}{list(form.shape)}, but that of "
                f"{where} is {x.dtype}{list(x.shape)}. {hint}"
            )
        if list(y.shape) != self._label[0] or y.ndim > 1 or y.dtype.hasobject:
            raise InputError(
                f"{self._name}: the label of {where} is {y.dtype}{list(y.shape)}, but each item "
                "needs one class or one number."
            )

    def _settle_transform(
        self,
        items: Items,
        split: str,
        has_drawn: bool,
        options: ReadOptions,
        notes: list[str],
        has_test: bool,
    ) -> None:
        name, wanted = self._name, options.random_transform
        first, again, other = items.sample(0), items.sample(0), items.sample(1)
        if not has_drawn and first == again == other:
            return
        if wanted == "frozen":
            notes.append(f"The random transform of the {split} rows was drawn only once.")
            return
        if first != again:
            raise Question(
                f"{name} gives another item when it is read again, whatever the seed. If it "
                "changes its rows in place, copy them first. If it has a generator of its own, "
                "draw from torch, numpy.random or random instead, and it will be drawn afresh.",
                FROZEN,
            )
        if first[1] != other[1] or self._form.has_tokens:
            raise Question(
                f"{name} changes its labels or tokens at random, {_NOT_AFRESH}",
                FROZEN,
            )
        is_held_out = not (
            has_test or options.test_data or getattr(options, "holdout", "") == "none"
        )
        if wanted == "auto" and (split == TEST or is_held_out):
            raise Question(
                f"{name} would give test rows that are changed at random. Return (train, test), "
                "with a test Dataset that has no random transform.",
                {"one draw of each test row should be scored": "random_transform=fresh"},
            )
        if split == TRAIN:
            how: dict[str, Any] = {
                "names_splits": options.split_names,
                "label": options.label_column,
            }
            how |= {
                "size": self._form.size,
                "is_first": self._is_first,
                "sample": [len(items), *first],
            }
            self._transformed = Transformed(items, self._is_first, how)
            notes.append(
                "The random transform is drawn afresh each time that a client trains on a row. A "
                "row that is scored, or that the server has, is drawn once."
            )

    def settled(self, options: Options) -> Options:
        """Return the options under which the rows stay as the user's code expects them."""
        y = np.concatenate([v for k, v in self.by_name.items() if k.startswith("y_")])
        changes: dict[str, Any] = {"label_column": "auto"}
        if options.scaling == "auto":
            changes["scaling"] = "none"
        if len(self._form.shape) == 3:
            changes["channels"] = "first" if self._is_first else "last"
        is_whole = y.dtype.kind in "iuf" and y.size == len(y) and (y % 1 == 0).all()
        if is_whole and not options.public_classes and 0 <= y.min() < y.max() < MOST_CLASSES:
            changes["class_names"] = "+".join(map(str, range(int(y.max()) + 1)))
        return replace(options, **changes)

    def described(self, dataset: Dataset, options: ReadOptions) -> Dataset:
        """Return the data set with the items' form, and with any transform to draw afresh."""
        form, names = self._form, dataset.class_names
        is_changed = dataset.standardize or (options.input_shape and not form.is_image)
        if is_changed and self._transformed:
            raise Question(
                f"scaling and input_shape don't reach the random transform of {self._name}.", FROZEN
            )
        are_numbers = all(name.lstrip("-").isdigit() for name in names)
        are_renumbered = are_numbers and names != tuple(map(str, range(len(names))))
        item_form: dict[str, Any] = {
            "keys": None if form.keys == (0, 1) else list(form.keys),
            "x": None
            if form.is_image or form.has_tokens or is_changed
            else [list(form.shape), form.dtype.name],
            "is_first": self._is_first,
            "y": self._label,
            "labels": list(map(int, names)) if are_renumbered else None,
        }
        spec = replace(dataset.spec, item_form=item_form)
        if self._pad_id is not None:
            train, test = (each and _with_ids(each) for each in (dataset.train, dataset.test))
            rows = [x for name, x in self.by_name.items() if name.startswith("x_")]
            most = max(int(x.max()) for x in rows)
            spec = replace(spec, vocab_size=1 + max(most, self._pad_id), pad_id=self._pad_id)
            pooled = (*dataset.pooled, "the largest id and the longest text (use -t text)")
            dataset = replace(dataset, train=train or dataset.train, test=test, pooled=pooled)
        places = np.arange(len(dataset.train), dtype=np.int32) if self._transformed else None
        train = replace(dataset.train, places=places)
        return replace(dataset, spec=spec, train=train, transformed=self._transformed)


def _is_table(dataset: Any) -> bool:
    """A Hugging Face data set is one, unless it is set up to give a model its tensors."""
    if not hasattr(dataset, "with_format"):
        return False
    form, columns = dataset.format["type"], _shown(dataset)
    has_lists = any("list" in str(dataset.data.schema.field(each).type) for each in columns)
    is_paired = len(columns) == 2 and (has_lists or form == "torch")
    return not (form == "custom" or TOKENS in columns or is_paired)


def _shown(dataset: Any) -> list[str]:
    chosen = not dataset.format["output_all_columns"] and dataset.format["columns"]
    return list(chosen or dataset.column_names)


def _table(dataset: Any) -> Any:
    return dataset.with_format("arrow").select_columns(_shown(dataset))[:]


def _texts(items: Items, options: ReadOptions, notes: list[str]) -> Any:
    import pyarrow as pa  # It is slow to import.

    before = generators_state()
    pairs = [[each.item() for each in items[place]] for place in range(len(items))]
    if generators_state() != before or items.sample(0) != items.sample(0):
        if options.random_transform != "frozen":
            raise Question(f"{items.name} changes its texts at random, {_NOT_AFRESH}", FROZEN)
        notes.append("The random transform was drawn only once.")
    return pa.table({"text": [text for text, _ in pairs], "label": [label for _, label in pairs]})


def _padded(arrays: dict[str, Any]) -> int:
    """Fill up the rows of tokens, in place, with an id that no text has. Return that id.

    It is the one that they are padded with already, if that will do, and -1 if none is needed.
    """
    texts: dict[str, Sequence[NDArray[Any]]] = {
        k: v for k, v in arrays.items() if k.startswith("x_")
    }
    used = np.unique(np.concatenate([row for rows in texts.values() for row in rows]))
    pad = next(int(id) for id in (*~used[used < 0], *range(len(used) + 1)) if id not in used)
    length = max(len(row) for rows in texts.values() for row in rows)
    for name, rows in texts.items():
        arrays[name] = x = np.full((len(rows), length), pad, np.float32)
        for place, row in enumerate(rows):
            x[place, : len(row)] = np.where(row < 0, pad, row)
    return pad if any((arrays[name] == pad).any() for name in texts) else -1


def _with_ids(rows: Examples) -> Examples:
    return replace(rows, columns={**rows.columns, "x": rows.columns["x"].astype(np.int32)})
