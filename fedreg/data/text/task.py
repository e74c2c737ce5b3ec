"""The base of the tasks on free text."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from fedreg.data import column_names
from fedreg.data.read_options import ReadOptions
from fedreg.data.text.tokenizers import Tokenizer
from fedreg.errors import InputError
from fedreg.protocol import Dataset, Task, option


class TextTask(ReadOptions, Task):
    """Texts from `data`. It predicts their labels, or without any each next token."""

    has_free_text = True
    drop_columns: ClassVar[Any] = None  # type: ignore[misc]
    text_columns: ClassVar[Any] = None  # type: ignore[misc]
    keep_columns: ClassVar[Any] = None  # type: ignore[misc]
    decimal: ClassVar[Any] = "point"  # type: ignore[misc]
    input_shape: ClassVar[Any] = None  # type: ignore[misc]
    channels: ClassVar[Any] = "auto"  # type: ignore[misc]
    scaling: ClassVar[Any] = "auto"  # type: ignore[misc]
    image_column: ClassVar[Any] = None  # type: ignore[misc]
    summary_row: ClassVar[Any] = "keep"  # type: ignore[misc]

    label_column: str | None = option(
        "auto", "Each text's class. auto is an obvious name, and none predicts each next token."
    )
    missing: Literal["error", "drop"] = option("error", "For a blank label: stop, or drop the row.")
    text_column: str = option("auto", "A table's column of free text. auto is an obvious one.")
    tokenizer: Literal["auto", "characters", "words", "bytes"] = option(
        "auto",
        "What a token is. auto is words to classify, characters to predict the next, and bytes in "
        "a private run.",
    )
    vocab_size: int = option(10_000, "The most ids. Rarer tokens all share one.", at_least=3)
    sequence_length: int | None = option(
        None,
        "The most tokens in a row. none means 80, or to classify as many as 99% of the texts fit "
        "in, up to 256.",
        at_least=1,
        at_most=8192,
    )

    def own_tokenizer(self) -> Tokenizer | None:
        """Return a tokenizer to use in place of the one that the options describe."""
        return None

    def is_header(self, cells: Sequence[str]) -> bool:
        wanted = [
            column_names.key(self.text_column),
            *(n for tier in column_names.TEXTS for n in tier),
        ]
        return super().is_header(cells) or any(column_names.key(cell) in wanted for cell in cells)

    def read(self) -> Dataset:
        # These need pyarrow, which is slow to import.
        from fedreg.data.text.reading import read_texts
        from fedreg.data.text.rows import dataset_of_texts

        if self.data is None:
            raise InputError("A task on text needs your data: add --data PATH.")
        if (own := self.own_tokenizer()) and self.tokenizer != "auto":
            raise InputError(f"tokenizer={self.tokenizer} does nothing: the task brings its own.")
        corpus = read_texts(self, self.text_column)
        return dataset_of_texts(corpus, own, self)
