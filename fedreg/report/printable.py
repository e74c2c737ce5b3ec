"""Making users' text safe to show: a control character is spelt out, and so does nothing."""

import re

# The controls but the newline, those that reorder text, and the bytes of a name that isn't UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\t\v-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Return lines of text with each control character as its Python escape."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\t", "    "))


def one_line(text: str) -> str:
    """Return printable text with a single space for each run of white space."""
    return printable(" ".join(text.split()))
