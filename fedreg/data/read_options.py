"""The options that say how a user's own data is read."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from fedreg.data import column_names
from fedreg.protocol import option
from fedreg.protocol.arrays_option import Arrays
from fedreg.protocol.options import Part

COLUMN_LISTS = ("drop_columns", "text_columns")
"""The options that name several columns."""


class ReadOptions(Part):
    """Where the data is, and what to do where it leaves a doubt."""

    data: Path | Arrays | None = option(None, "A file or a folder.")
    test_data: Path | Arrays | None = option(None, "Where the test data is, if it is apart.")
    label_column: str | None = option("auto", "The column to predict. auto is an obvious name.")
    client_column: str | None = option(
        "auto", "The column of each row's client. auto is an obvious name, if there is one."
    )
    drop_columns: str | None = option(None, "Columns to leave out, joined by +.")
    text_columns: str | None = option(
        None, "Columns to one-hot even if they hold numbers, likewise."
    )
    missing: Literal["error", "mean", "drop"] = option(
        "error", "For a blank or n/a among numbers: take the training mean, or drop the row."
    )
    decimal: Literal["auto", "point", "comma"] = option("auto", "A text table's decimal mark.")
    subset: str | None = option(None, "Of a TFF database, the splits SUBSET_train and SUBSET_test.")
    input_shape: tuple[int, ...] | None = option(
        None, "The shape of one example, such as 28x28, if it is stored flat.", at_least=1
    )

    def listed(self, option: str, origin: str, names: list[str]) -> list[str]:
        """Return the columns that `drop_columns` or `text_columns` names."""
        given = getattr(self, option)
        pieces = [given] if given in names else given.split("+") if given else []
        return [column_names.named(origin, option, each, names) for each in pieces]

    def is_header(self, cells: Sequence[str]) -> bool:
        """Return whether a row names the label."""
        wanted = [column_names.key(self.label_column or "")]
        if self.label_column == "auto":
            wanted = [name for names in column_names.LABELS for name in names]
        return any(cell and column_names.key(cell) in wanted for cell in cells)

    def label_of(self, origin: str, names: list[str]) -> str | None:
        """Return the label's column."""
        if self.label_column == "auto":
            return column_names.obvious(origin, column_names.LABELS, names, "Set label_column.")
        return self.label_column and column_names.named(
            origin, "label_column", self.label_column, names
        )
