"""Finding a table's columns by name, whatever their case, spaces and punctuation."""

import collections
import re
import unicodedata
from collections.abc import Collection, Sequence

from fedreg.errors import InputError, Question, suggest

LABELS = (("label", "labels", "target"), ("class", "outcome"), ("y",))
_PLACES = (
    *("site", "hospital", "silo", "center", "centre", "institution", "station", "domain"),
    *("user", "device", "subject", "participant"),
)
CLIENTS = (
    ("client", "clientid", "clientname"),
    (*(place + id for place in _PLACES for id in ("", "id")), "writerid"),
)
_PEOPLE = ("patient", "subject", "participant", "person", "user", "speaker", "customer")
SUBJECTS = (*(who + id for who in _PEOPLE for id in ("", "id", "no", "nr", "nbr", "number")), "mrn")
LESIONS = ("lesionid",)
"""They are the subjects if no column names people."""
DIAGNOSES = (("dx", "diagnosis"),)
"""Beside images, they are the label if no column has a surer name."""
TIMES = (("timestamp", "datetime", "date"),)
PERHAPS_TIMES = ("time", "t", "ts", "second", "minute", "hour", "day", "week", "month", "year")
PERHAPS_IDS = ("no", "nr", "number", "code", "key")
CALENDAR = ("year", "month", "day", "hour", "minute", "second")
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
    origin: str, tiers: Sequence[Sequence[str]], headings: Collection[str], role: str | None = None
) -> str | None:
    """Return the heading with an obvious name, if there is one. `ROLE_column` can name it."""
    for names in tiers:
        found = [each for each in headings if key(each) in names]
        if len(found) > 1:
            doubt = f"{origin}: {' and '.join(map(repr, found))} could each be the"
            if role is None:
                raise InputError(f"{doubt} {tiers[0][0]}. Rename one.")
            raise which(f"{doubt} {role}.", role, found)
        if found:
            return found[0]
    return None


def which(doubt: str, role: str, headings: Collection[str], **more: str) -> Question:
    """Return the question of which column has a role. `more` has any further case, by its value."""
    answers = {f"it is {each!r}": f"{role}_column={spelt(each)}" for each in headings}
    return Question(doubt, answers | {case: f"{role}_column={v}" for v, case in more.items()})


def spelt(heading: str) -> str:
    """Return a heading without the signs that mean something in a setting."""
    return re.sub("[+,=]", "_", heading)


def is_id(heading: str) -> bool:
    """Return whether a heading is that of ids or of row numbers."""
    pattern = r"(?i:(.*[\W_])?(id|uuid)|id[\W_].*)|.*[a-z]I[dD]"
    return bool(re.fullmatch(pattern, heading) or re.fullmatch(f"({_ENTITIES})id", heading.lower()))


def has_role(heading: str) -> bool:
    """Return whether a heading is obviously that of the label, a client, a subject or a time."""
    return any(key(heading) in tier for tier in (*LABELS, *CLIENTS, SUBJECTS, *TIMES))


def is_index(heading: str) -> bool:
    """Return whether a heading is that of row numbers, as pandas writes them."""
    return bool(re.fullmatch(r"(?i)index|unnamed: ?0.*|__index_level_.*", heading))


def may_be_id(heading: str) -> bool:
    """Return whether a heading may be that of ids, if its whole numbers all differ."""
    return re.split(r"[\W_]+", heading.lower().rstrip("."))[-1] in PERHAPS_IDS
