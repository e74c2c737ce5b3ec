"""Text tables as people save them: any common encoding and separator, with titles and gaps."""

import codecs
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from fedreg.data.files import reading, require_size
from fedreg.errors import InputError

SEPARATORS = ("\t", "::", ";", ",", "|", " ")
HEAD = 30
"""The lines in which a separator, or a header, is looked for."""
_BINARY = {b"PK\3\4": "a zip, NPZ or Excel", b"PAR1": "a Parquet", b"\x1f\x8b": "a gzip"}


def rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that isn't blank: its line number, and its cells without outer spaces."""
    with reading(path, "a text"):
        require_size(path, path.stat().st_size)
        with path.open(encoding=_encoding(path), newline="") as file:
            head = list(itertools.islice(file, HEAD))
            separator = _separator(head)
            reader = csv.reader(
                _single(itertools.chain(head, file), separator),
                delimiter="\t" if separator == "::" else separator,
                skipinitialspace=separator != "\t",
                strict=False,
            )
            try:
                for row in reader:
                    if any(cells := [cell.strip() for cell in row]):
                        yield reader.line_num, cells
            except csv.Error as error:
                raise InputError(f"{path}, line {reader.line_num}: {error}.") from error


def key(heading: str) -> str:
    """Return a heading without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", heading.casefold())


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(4096)
        for magic, format in _BINARY.items():
            if start.startswith(magic):
                raise InputError(
                    f"{path} is {format} file, but a text table is needed. Save it as CSV."
                )
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "utf-16"
        if start.count(0) > len(start) / 3:
            return "utf-16-le" if start[0] else "utf-16-be"
        if 0 in start:
            raise ValueError("it holds binary data.")
        file.seek(0)
        try:
            for _ in codecs.iterdecode(iter(lambda: file.read(1 << 20), b""), "utf-8"):
                pass
        except UnicodeDecodeError:
            return "latin-1"
    return "utf-8-sig"


def _separator(head: list[str]) -> str:
    """Return the first separator that is in most lines. A title may hold any of them."""
    lines = [re.sub('"[^"]*"', "", line) for line in head if re.search(r"\w", line)]
    counts = {each: sum(each in line for line in lines) for each in SEPARATORS}
    return next((each for each in SEPARATORS if 2 * counts[each] > len(lines)), ",")


def _single(lines: Iterable[str], separator: str) -> Iterable[str]:
    return (line.replace("::", "\t") for line in lines) if separator == "::" else lines
