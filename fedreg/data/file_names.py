"""Classes and clients in the names of files, such as cat.1.jpg and 3.benign.csv."""

import re
from collections.abc import Sequence

from fedreg.data import column_names
from fedreg.data.checked_open import entries_in
from fedreg.data.shards import TRAIN, Shard
from fedreg.errors import InputError, Question
from fedreg.notes import warning
from fedreg.printing import some

MOST_ANSWERS = 6
_PARTS = {"CLASS": "(?P<label>.+?)", "CLIENT": "(?P<client>.+?)", "*": ".*?", "#": r"\d+"}
_NUMBERED = ("CLASS.#", "CLASS_#", "CLASS-#", "CLASS (#)", "CLASS #", "CLASS#")
_NUMBERED_FIRST = ("#.CLASS", "#_CLASS", "#-CLASS")
_JOINED = tuple(
    form.format(joint)
    for joint in "/._-"
    for form in ("CLIENT{}CLASS", "*{}CLASS", "CLASS{}CLIENT", "CLASS{}*")
)
_NO_CLASS = re.compile(r"(?i)(img|image|dsc.?|pxl|pic|picture|photo|frame|scan|screenshot)")


def told_by(pattern: str, file: Shard) -> Shard | None:
    """Return a file with the class and the client that its name gives, if it fits the pattern."""
    pieces = re.split(r"(CLASS|CLIENT|\*|#)", pattern)
    if max(pieces.count("CLASS"), pieces.count("CLIENT")) != 1:
        raise InputError(
            f"file_names={pattern} needs the word CLASS or CLIENT, and each only once."
        )
    found = re.fullmatch("".join(_PARTS.get(each, re.escape(each)) for each in pieces), file.name)
    if not found:
        return None
    return file._replace(
        label=found.groupdict().get("label"), client=found.groupdict().get("client")
    )


def named_by(pattern: str, files: Sequence[Shard], notes: list[str] | None) -> list[Shard]:
    """Return the files that fit a pattern. Without `notes` to name the others in, all must."""
    told = [told_by(pattern, each) for each in files]
    if others := [file.content for file, each in zip(files, told, strict=True) if not each]:
        listed = f"file_names={pattern}: {some(others, longest=None, most=3)}."
        if notes is None or len(others) == len(files):
            raise InputError(f"These names don't fit {listed}")
        is_lost = any(not t and f.split in (TRAIN, None) for f, t in zip(files, told, strict=True))
        note = f"these files are unused, since their names don't fit {listed}"
        notes.append(warning(note) if is_lost else f"T{note[1:]}")
    return [each for each in told if each]


def sure_pattern(images: Sequence[Shard]) -> str | None:
    """Return the pattern of images that are each named by a class and a number, if they are."""
    for pattern in (*_NUMBERED, *_NUMBERED_FIRST):
        told = [each for each in (told_by(pattern, file) for file in images) if each]
        classes = {str(each.label) for each in told}
        are_words = all(
            re.fullmatch(r"[^\W\d_]([\D]*[^\W\d_])?", name)
            and not (_NO_CLASS.fullmatch(name) or column_names.has_role(name))
            for name in classes
        )
        if len(told) == len(images) and are_words and 2 <= len(classes) <= len(images) / 2:
            return pattern
    return None


def ask_about_names(doubt: str, files: Sequence[Shard], are_images: bool) -> None:
    """Offer the ways in which the names could give classes, if there are any."""
    answers: dict[str, tuple[bool, str]] = {}
    if len(files) < 2:
        return
    is_numbered = 2 * sum(bool(re.match(r"\d+[._-]\D", each.name)) for each in files) >= len(files)
    for pattern in (*_JOINED, *_NUMBERED, *["CLASS"] * (not is_numbered)):
        told = [each for each in (told_by(pattern, file) for file in files) if each]
        classes, clients = ({getattr(s, role) for s in told} for role in ("label", "client"))
        most = len(told) / (1 + are_images)
        is_fit = 2 * len(told) >= len(files) and 2 <= len(classes) <= most
        if not is_fit or len(clients) > most or (len(classes) == len(clients) == len(told)):
            continue
        case = f"the classes are {some(sorted(classes), most=4)}"
        if None not in clients:
            case += f", and the clients {some(sorted(clients), most=4)}"
        if lost := len(files) - len(told):
            case += f", and {lost:,} other file(s) are of no use"
        answers.setdefault(case, (all(map(str.isdigit, classes)), f"file_names={pattern}"))
    if not are_images and "/" in files[0].name and entries_in(files[0].content.parent)[1]:
        # The folders beside a table are only read if a pattern is given.
        case = "each folder is a client's, and each path in it a class"
        answers = {case: (False, "file_names=CLIENT/CLASS")} | answers
    if likeliest := sorted(answers, key=lambda case: answers[case][0])[:MOST_ANSWERS]:
        raise Question(doubt, {case: answers[case][1] for case in likeliest})
