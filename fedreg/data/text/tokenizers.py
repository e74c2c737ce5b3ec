"""Turning texts into the ids of their tokens."""

import collections
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data.encoding import Unit

UNKNOWN, FIRST = 1, 2
"""In a `Vocabulary`, the id of any token that it lacks, and that of its first. Padding is 0."""


@dataclass(frozen=True)
class Tokenizer:
    """What turns texts into ids. A `TextTask` can bring its own, such as a pretrained model's."""

    encode: Callable[[list[str]], Sequence[Sequence[int]]]
    """Gives the ids of each text's tokens, without padding."""
    vocab_size: int
    """All the ids are below this."""
    pad_id: int = 0
    """The id that fills a row after its text's end."""


@dataclass(frozen=True)
class Vocabulary:
    """fedreg's own way to encode, as plain data that a run can save."""

    unit: Unit
    tokens: Sequence[str]

    @classmethod
    def of(cls, unit: Unit, texts: Sequence[str], most: int) -> "Vocabulary":
        """Return the commonest tokens of some texts, or all the bytes."""
        if unit == "bytes":
            return cls(unit, list(map(chr, range(256))))
        counts = collections.Counter[str]()
        for text in texts:
            counts.update(pieces(unit, text))
        return cls(unit, sorted(counts, key=lambda each: (-counts[each], each))[: most - FIRST])

    def __call__(self, texts: list[str]) -> list[list[int]]:
        ids = {token: FIRST + place for place, token in enumerate(self.tokens)}
        return [[ids.get(each, UNKNOWN) for each in pieces(self.unit, text)] for text in texts]

    def tokenizer(self) -> Tokenizer:
        """Return it as a tokenizer."""
        return Tokenizer(self, FIRST + len(self.tokens))


def pieces(unit: Unit, text: str) -> Sequence[str]:
    """Cut a text into tokens. Words are in lower case, and each mark is a word of its own."""
    text = unicodedata.normalize("NFC", text)
    if unit == "bytes":
        return text.encode(errors="replace").decode("latin-1")
    return text if unit == "characters" else _WORD.findall(text.casefold())


# A script that has no spaces gives a token for each sign, and one with vowel signs keeps them.
_WORD = re.compile(
    r"[\u3040-\u9fff]|(?:(?![\u3040-\u9fff])[\w\u0300-\u036f\u0900-\u0963\u0980-\u0dff])+|\S"
)


def padded(texts: Sequence[Sequence[int]], length: int, filler: int) -> NDArray[Any]:
    """Return a row for each text, which is cut or filled to a length."""
    rows = np.full((len(texts), length), filler, np.int32)
    for row, ids in zip(rows, texts, strict=True):
        row[: len(ids)] = ids[:length]
    return rows
