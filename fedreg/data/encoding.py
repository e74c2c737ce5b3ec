"""How raw rows became a model's inputs, as plain data. A run saves it, to treat new rows alike."""

from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

Unit: TypeAlias = Literal["characters", "words", "bytes"]
"""What one token of a text is."""
READ_AGAIN = (
    "decimal",
    "encoding",
    "fill_down",
    "header",
    "missing",
    "separator",
    "sheet",
    "summary_row",
    "file_names",
)
"""The options of reading that apply to new rows too."""


class EncodedColumn(TypedDict):
    """One column of a table. Its optional fields say what it holds."""

    name: str
    offsets: NotRequired[list[float]]
    """For numbers, what is taken off each of a cell's before it is rounded to float32."""
    categories: NotRequired[list[str]]
    """For text, the values that get a feature each."""
    spellings: NotRequired[dict[str, str]]
    """The other spellings that training met, each with its category."""
    buckets: NotRequired[int]
    """For text in a private run, the number of features to which its values are hashed."""
    shape: NotRequired[list[int]]
    """For an image or a grid, which is the whole input."""
    unit: NotRequired[Unit]
    tokens: NotRequired[list[str]]
    """For free text, these two are its `Vocabulary`."""


def width_of(column: EncodedColumn) -> int:
    """Return how many features a column of numbers or of categories gives."""
    return column.get("buckets") or len(column.get("categories") or column.get("offsets", ()))


class Axes(TypedDict):
    """How an example's axes were rearranged."""

    stored: list[int]
    shape: list[int]
    """The shape that it was given, with the axes in the file's order."""
    is_first: bool
    """Whether its first axis, the channels', was then moved to the end."""


class Scaling(TypedDict):
    """How the features were standardized. A scale is what `Scale.to_json` gives."""

    places: list[int]
    unseen: list[int]
    """The places that are set to 0, since they are 0 in every training row."""
    default: dict[str, Any] | None
    """The scale of rows without a client, if those can be scored."""
    clients: dict[str, dict[str, Any]]
    rescales: NotRequired[bool]
    """Only where the scales were left out for privacy: whether they do more than fill in NaN."""


class Encoding(TypedDict, total=False):
    """All the steps. Arrays have no `columns`, and only ratings have `items`."""

    columns: list[EncodedColumn]
    headings: list[str]
    """Of all the table's columns, in its order."""
    label: str | None
    client: str | None
    group: str
    """The column of the subjects, if there is one."""
    separators: list[str]
    has_commas: bool
    """Whether the table's numbers had decimal commas."""
    sparse: list[int] | None
    """As in `Table`."""
    options: dict[str, Any]
    items: list[str]
    axes: Axes
    scaling: Scaling
