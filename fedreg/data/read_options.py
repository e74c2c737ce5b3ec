"""The options that say how a user's own data is read."""

import copy
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Literal

from fedreg.data import column_names
from fedreg.protocol import option
from fedreg.protocol.arrays_option import Arrays
from fedreg.protocol.options import Part, options_of

COLUMN_LISTS = ("drop_columns", "text_columns", "keep_columns")
"""The options that name several columns."""


class ReadOptions(Part):
    """Where the data is, and what to do where it leaves a doubt."""

    has_free_text: ClassVar[bool] = False
    """Whether cells may hold whole sentences, whose commas and quotation marks mean nothing."""

    data: Path | Arrays | None = option(None, "A file or a folder.")
    test_data: Path | Arrays | None = option(None, "Where the test data is, if it is apart.")
    label_column: str | None = option(
        "auto", "The column to predict, or last. auto is an obvious name."
    )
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
    keep_columns: str | None = option(
        None, "Columns to keep as features even if they look like ids, joined by +.", yields=True
    )
    split_column: str | None = option(
        "auto", "The column that says train or test. auto finds one by its values.", yields=True
    )
    split_names: bool = option(
        True, "Whether names such as test.csv tell a folder's splits.", yields=True
    )
    header: Literal["auto", "true", "false"] = option(
        "auto", "Whether a text table has a header. If not, its columns are 0, 1, ...", yields=True
    )
    encoding: str | None = option(
        None, "A text file's encoding. none detects UTF-8, UTF-16 and cp1252.", yields=True
    )
    summary_row: Literal["error", "drop", "keep"] = option(
        "error", "What to do with a last row that looks like totals.", yields=True
    )
    channels: Literal["auto", "first", "last"] = option(
        "auto", "Where the file has an image's channel axis.", yields=True
    )
    scaling: Literal["pooled", "client", "none"] = option(
        "pooled", "Standardize a table's numbers over all clients, or within each.", yields=True
    )

    def listed(self, option: str, origin: str, names: list[str]) -> list[str]:
        """Return the columns that an option such as `drop_columns` names."""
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
        if self.label_column == "last" and names and not column_names.match("last", names):
            return names[-1]
        return self.label_column and column_names.named(
            origin, "label_column", self.label_column, names
        )


def adding(options: ReadOptions, option: str, *names: str) -> str:
    """Return the setting that adds columns to a list such as `drop_columns`, fit for a shell."""
    spelt = [re.sub("[+,=]", "_", name) for name in names]
    return shlex.quote(f"{option}={'+'.join(filter(None, [getattr(options, option), *spelt]))}")


def as_declared(options: ReadOptions) -> ReadOptions:
    """Return a copy, with our defaults wherever a subclass has taken a newer option's name."""
    own, found = copy.copy(options), options_of(type(options))
    for name, ours in options_of(ReadOptions).items():
        if ours.yields and not (name in found and found[name].yields):
            vars(own)[name] = ours.default
    return own
