"""A task's data as it was read, and what a model must know of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from numpy.typing import NDArray


@dataclass(frozen=True)
class DataSpec:
    """What a model must know of the data."""

    input_shape: tuple[int, ...]
    """The shape of one row of `x`."""
    classes: int = 0
    """0 if the label is no class, as in regression."""
    items: int = 0
    """In ratings, the column `item` holds the numbers 0 to `items - 1`."""
    label_mean: float = 0.0
    """The training rows' mean `y`, if `y` is no class. fedreg fills it in."""
    label_scale: float = 1.0
    """Their standard deviation, likewise."""
    is_scaled: bool = False
    """Whether `x` is stored as uint8, and so arrives divided by 255. fedreg fills it in."""
    baseline: float | None = None
    """The training rows' mean `y` if `label_mean` is left at 0, since the labels aren't scaled."""
    label_offset: float = 0.0
    """What fedreg took off every `y`, and so off `label_mean`, since float32 would blur them."""
    vocab_size: int = 0
    """Above 0, a row of `x` is a text, as the ids of its tokens. The ids are below this."""
    pad_id: int = 0
    """The id that fills a row of `x` after the text's end, or -1 if no text needs that."""
    has_token_labels: bool = False
    """Whether `y` has a class for each place of `x`, or -1 where there is nothing to predict."""
    item_form: Mapping[str, Any] | None = None
    """How a user's `Dataset` gives an item, so that their own code can get batches in that form."""

    @property
    def outputs(self) -> int:
        """How many numbers a model gives for an example: one a class, or one in regression."""
        return self.classes or 1

    @property
    def image_shape(self) -> tuple[int, ...]:
        """The shape of one input, with a channel axis if it is an image without one."""
        return (*self.input_shape, 1) if len(self.input_shape) == 2 else self.input_shape


@dataclass(frozen=True)
class Examples:
    """Some rows of data."""

    columns: Mapping[str, NDArray[Any]]
    """They reach a step under their names. A uint8 `x` arrives as float32, divided by 255."""
    clients: NDArray[Any] | None = None
    """Each row's client, if the data names one."""
    groups: NDArray[Any] | None = None
    """Each row's subject, such as a patient. No subject is both trained and tested on."""
    times: NDArray[Any] | None = None
    """Each row's time, as a number. The latest rows are the ones to hold out."""
    places: NDArray[Any] | None = None
    """Each row's place among the items of the `Dataset`'s `transformed`. fedreg fills it in."""

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def take(self, rows: NDArray[Any]) -> "Examples":
        """Return the rows that an array of numbers or of booleans picks."""
        beside = (self.clients, self.groups, self.times, self.places)
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Examples(columns, *(None if each is None else each[rows] for each in beside))


@dataclass(frozen=True)
class Dataset:
    """A task's data as read."""

    spec: DataSpec
    """What a model must know of it."""
    train: Examples
    """The rows to train on."""
    test: Examples | None = None
    """The rows to score on. With None, fedreg holds some out."""
    notes: tuple[str, ...] = ()
    """Sentences that tell the user what was assumed on the way."""
    standardize: tuple[int, ...] | None = None
    """The places in a flat `x` to standardize on the training rows. NaN there becomes the mean."""
    about: Mapping[str, str] = field(default_factory=dict)
    """How each column was read, for `fedreg data`."""
    class_names: tuple[str, ...] = ()
    """Each class's name, in the order of their numbers."""
    scaling: Literal["pooled", "client", "public", "none"] = "pooled"
    """Whose rows `standardize` takes its means from. Only `pooled` scales a regression's label."""
    pooled: tuple[str, ...] = ()
    """What was computed from all clients' rows, which voids an epsilon, and how to avoid each."""
    encoding: Mapping[str, Any] = field(default_factory=dict)
    """How raw rows became these, for `fedreg predict`. fedreg's own readers fill it in."""
    known_scale: Sequence[tuple[float, float]] = ()
    """For `scaling=public`, a mean and a deviation for each place, known apart from the rows."""
    server: Examples | None = None
    """The rows that the server has, which may lack `y`. The option `server_data` sets them."""
    transformed: Any = None
    """The user's training data sets, if they have a random transform. fedreg fills it in."""
