"""Finding a table's columns by name, whatever their case, spaces and punctuation."""

import collections
import re
import unicodedata
from collections.abc import Collection, Sequence

from fedreg.errors import InputError, suggest

LABELS = (("label", "labels", "target"), ("class", "outcome"), ("y",))
CLIENTS = (
    ("client", "clientid", "clientname"),
    ("user", "userid", "site", "siteid", "hospital", "hospitalid", "deviceid", "writerid", "silo"),
)
TEXTS = ("text",), ("sentence", "content", "review", "message", "tweet", "comment", "snippets")
"""The obvious names, the surest first."""
_ENTITIES = (
    r"[cepstu]|gu|.*(account|adm|article|case|client|cust|customer|device|doc|employee|encounter|"
    r"entry|event|hh|house|household|image|instance|item|listing|loan|member|movie|object|obs|"
    r"order|participant|passenger|pat|patient|person|player|product|rec|record|resp|respondent|"
    r"row|sample|seq|session|stay|student|study|subj|subject|transaction|trip|unique|user|visit)"
)
"""What stands before "id" in a name such as caseid. Paid, lipid and fluid are words."""


def key(heading: str) -> str:
    """Return a heading without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", heading).casefold())


def match(name: str, headings: Collection[str]) -> str | None:
    """Return the one heading that is `name`, or is spelt like it."""
    if name in headings:
        return name
    alike = [each for each in headings if key(each) == key(name)]
    return alike[0] if len(alike) == 1 else None


def matched(names: Collection[str], headings: Collection[str]) -> dict[str, str]:
    """Return the result of `match` for those of many names that have one."""
    if all(name in headings for name in names):
        return {name: name for name in names}
    alike = collections.defaultdict(list)
    for each in headings:
        alike[key(each)].append(each)
    return {name: found for name in names if (found := match(name, alike[key(name)]))}


def named(origin: str, option: str, name: str, headings: Collection[str]) -> str:
    """Return the heading that an option names."""
    if (found := match(name.strip(), headings)) is None:
        hint = suggest(name, headings)[:300]
        raise InputError(f"{option}={name}, but {origin} has no such column. {hint}")
    return found


def obvious(
    origin: str, tiers: Sequence[Sequence[str]], headings: Collection[str], advice: str
) -> str | None:
    """Return the heading with an obvious name, if there is one."""
    for names in tiers:
        found = [each for each in headings if key(each) in names]
        if len(found) > 1:
            both = " and ".join(map(repr, found))
            raise InputError(f"{origin}: {both} could each be the {tiers[0][0]}. {advice}")
        if found:
            return found[0]
    return None


def is_id(heading: str) -> bool:
    """Return whether a heading is that of ids or of row numbers."""
    pattern = (
        r"(?i:(.*[\W_])?(id|uuid)|id[\W_].*|index|unnamed: ?0.*|__index_level_.*)|.*[a-z]I[dD]"
    )
    return bool(re.fullmatch(pattern, heading))


def may_be_id(heading: str) -> bool:
    """Return whether a heading is that of ids, provided that its whole numbers all differ."""
    last = re.split(r"[\W_]+", heading.lower().rstrip("."))[-1]
    return bool(re.fullmatch(rf"no|nr|number|code|key|({_ENTITIES})id", last))
