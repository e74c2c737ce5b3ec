"""The options that say how a user's own data is read."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Literal

from fedreg.data import column_names
from fedreg.protocol import option
from fedreg.protocol.option_types import Arrays
from fedreg.protocol.options import Part

COLUMN_LISTS = ("drop_columns", "text_columns", "keep_columns")
"""The options that name several columns."""


class ReadOptions(Part):
    """Where the data is, and what to do where it leaves a doubt."""

    has_free_text: ClassVar[bool] = False
    """Whether cells may hold whole sentences, whose commas and quotation marks mean nothing."""

    data: Path | Arrays | None = option(None, "A file, a folder, or FILE.py:FUNCTION.")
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
        None, "Columns to keep as features even if they look like ids, joined by +."
    )
    split_column: str | None = option(
        "auto", "The column that says train or test. auto finds one by its values."
    )
    split_names: bool = option(True, "Whether names such as test.csv tell a folder's splits.")
    header: Literal["auto", "true", "false", "two"] = option(
        "auto",
        "Whether a table has a header, or one of two lines. If not, its columns are 0, 1, ...",
    )
    separator: str = option(
        "auto", "Between columns of text: comma, semicolon, tab, pipe, space, colons or the sign."
    )
    encoding: str | None = option(
        None, "A text file's encoding. none detects UTF-8, UTF-16 and cp1252."
    )
    summary_row: Literal["error", "drop", "keep"] = option(
        "error", "What to do with rows that look like totals."
    )
    channels: Literal["auto", "first", "last"] = option(
        "auto", "Where the file has an image's channel axis."
    )
    scaling: Literal["auto", "pooled", "client", "public", "none"] = option(
        "auto",
        "Standardize the numbers over all clients, or within each. public uses no client's rows. "
        "auto is pooled for a table, unless the run is private, and leaves arrays as they are.",
    )
    group_column: str | None = option(
        "auto",
        "The column of each row's subject, whose rows stay on one side of a split. auto is an "
        "obvious name, such as patient_id.",
    )
    time_column: str | None = option(
        "auto",
        "The column of each row's time, so that the latest are held out. auto is an obvious name.",
    )
    class_names: str | None = option(
        None, "All the classes, joined by +. A private run needs them, unless they are 0 and 1."
    )
    spellings: Literal["auto", "same", "distinct"] = option(
        "auto", "Whether values such as No and no are the same. auto asks."
    )
    sheet: str | None = option(None, "A workbook's sheet, if several have data.")
    fill_down: str | None = option(
        "auto",
        "Columns in which a blank repeats the value above it, as in merged cells, joined by +. "
        "auto asks.",
    )
    image_column: str | None = option(
        "auto", "The column that names each row's image file. auto finds one by its values."
    )
    file_names: str | None = option(
        None, "What the files' names say, such as CLASS or CLIENT.CLASS. * is any text, # a number."
    )
    random_transform: Literal["auto", "fresh", "frozen"] = option(
        "auto",
        "A Dataset's is drawn afresh in training, or is frozen after one draw. auto is fresh, but "
        "asks before it scores rows that were changed at random.",
    )

    @property
    def is_unpooled(self) -> bool:
        """Whether nothing may be computed from all clients' rows."""
        return bool(getattr(self, "unpooled", False))

    @property
    def public_classes(self) -> list[str] | None:
        """The classes, if they must not be found in the rows."""
        if self.class_names:
            return [each.strip() for each in self.class_names.split("+")]
        return ["0", "1"] if self.is_unpooled else None

    def listed(self, option: str, origin: str, names: list[str]) -> list[str]:
        """Return the columns that an option such as `drop_columns` names."""
        given = getattr(self, option)
        pieces = [given] if given in names else given.split("+") if given else []
        return [column_names.named(origin, option, each, names) for each in pieces]

    def mentions(self, heading: str) -> bool:
        """Return whether any option names a column."""
        roles = ("label", "client", "group", "time", "split", "text", "image")
        options = (*(f"{role}_column" for role in roles), *COLUMN_LISTS)
        given = {getattr(self, each, None) or "auto" for each in options} - {"auto"}
        names = (name for each in given for name in (each, *each.split("+")))
        return column_names.key(heading) in filter(None, map(column_names.key, names))

    def is_header(self, cells: Sequence[str]) -> bool:
        """Return whether a row names the label."""
        wanted = [column_names.key(self.label_column or "")]
        if self.label_column == "auto":
            wanted = [name for names in column_names.LABELS for name in names]
        return any(cell and column_names.key(cell) in wanted for cell in cells)

    def label_of(self, origin: str, names: list[str]) -> str | None:
        """Return the label's column."""
        if self.label_column == "auto":
            return column_names.obvious(origin, column_names.LABELS, names, "label")
        if self.label_column == "last" and names and not column_names.match("last", names):
            return names[-1]
        return self.label_column and column_names.named(
            origin, "label_column", self.label_column, names
        )


def adding(options: ReadOptions, option: str, *names: str) -> str:
    """Return the setting that adds columns to a list such as `drop_columns`."""
    spelt = map(column_names.spelt, names)
    return f"{option}={'+'.join(filter(None, [getattr(options, option), *spelt]))}"


def usual_scaling(options: ReadOptions) -> str:
    """Return what `scaling=auto` means for a table, which depends on the run's privacy."""
    unpooled = getattr(options, "unpooled", None)
    return "public" if unpooled == "rows" else "client" if unpooled else "pooled"
