"""The names that say which split some data is: of files, folders, arrays, and cells alike."""

import re
from collections.abc import Collection

TRAIN, VALIDATION, TEST = "train", "validation", "test"
_SPLITS = {
    **dict.fromkeys(["train", "training", "trainval", "trn"], TRAIN),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev", "eval"], VALIDATION),
    **dict.fromkeys(["evaluation", "holdout", "heldout", "hold_out", "held_out"], VALIDATION),
    **dict.fromkeys(["hold-out", "held-out"], VALIDATION),
    **dict.fromkeys(["test", "testing", "tst", "t10k"], TEST),
}
SUFFIXES = {
    **dict.fromkeys([".train", ".trn", ".tra", ".tr"], TRAIN),
    **dict.fromkeys([".val", ".valid", ".dev"], VALIDATION),
    **dict.fromkeys([".test", ".tst", ".tes", ".te", ".t"], TEST),
}
"""The endings that UCI's and LIBSVM's files have."""
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_LETTER = r"[^\W\d_]"
_WORD = re.compile(
    rf"(?<!{_LETTER})({'|'.join(_SPLITS)})([-_ .\0]?(data|set|dataset|split))?(?!{_LETTER})",
    re.IGNORECASE,
)
_TWINS = ((TRAIN, TEST), (TEST, TRAIN), ("training", TEST), (TEST, "training"))
_JOINTS = "-_ .\0"


def parse(name: str, others: Collection[str] = ()) -> tuple[str | None, str]:
    """Return the split that a word of `name` gives, and the rest of the name.

    So `contest` is no split, unless `contrain` is among the `others`, which are in lower case.
    """
    words, lower = _CAMEL.sub("\0", name), name.lower()
    for word, twin in _TWINS:
        if word in lower and lower.replace(word, twin) in others:
            words = re.sub(f"(?i){word}(ing)?", "\0\\g<0>\0", words)
    found = list(_WORD.finditer(words))
    if not found:
        return None, name
    before, after = words[: found[-1].start()], words[found[-1].end() :].strip(_JOINTS)
    if after and len({_SPLITS[each[1].casefold()] for each in found}) > 1:
        return None, name  # As in train_test_network.
    rest = f"{before}{after}".strip(_JOINTS).replace("\0", "")
    return _SPLITS[found[-1][1].casefold()], rest


def whole(name: str) -> str | None:
    """Return the split that `name` gives, if it says nothing else."""
    split, rest = parse(name)
    return None if rest else split
