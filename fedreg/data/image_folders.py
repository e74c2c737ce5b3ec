"""What the folders above some images say of them: their split, their client and their class."""

import re
from pathlib import Path
from typing import Any

from fedreg.data.formats import detect
from fedreg.data.shards import TEST, TRAIN, Shard, splits_of_paths, whole_split
from fedreg.errors import InputError
from fedreg.printing import some

_OF_IMAGES = re.compile(r"(?i)(?<=.)[-_ ]?(images|imgs)$|(?<=^test)1$")
"""What the name of a split's folder of images may end in."""


def shards_of_images(
    folder: Path, files: list[Path], names_splits: bool, notes: list[str]
) -> list[Shard]:
    """The innermost folder is the class, and one above it that varies is the client."""
    places = list(dict.fromkeys(file.parent for file in files))
    paths = [place.relative_to(folder).parts for place in places]
    plain = [tuple(_OF_IMAGES.sub("", name) for name in path) for path in paths]
    bare = [{*map(whole_split, path)} for path in plain]
    if names_splits and all(path and whole_split(path[-1]) for path in plain):
        paths = plain
    elif (
        names_splits and {TEST} in bare and any(p[1:] and whole_split(p[0]) == TRAIN for p in plain)
    ):
        unlabelled = [place for place, words in zip(places, bare, strict=True) if words == {TEST}]
        notes.append(
            f"The test images in {some(unlabelled, None)} have no classes, and are unused."
        )
        return shards_of_images(
            folder, [f for f in files if f.parent not in unlabelled], True, notes
        )
    if not names_splits or all(path and whole_split(path[-1]) for path in paths):
        found = splits_of_paths(paths, names_splits)
    else:
        above = splits_of_paths([path[:-1] for path in paths], names_splits)
        found = [(s, (*rest, *path[-1:])) for (s, rest), path in zip(above, paths, strict=True)]
    rests = [rest for _, rest in found]
    for place, rest in zip(places, rests, strict=True):
        if len(rest) != len(rests[-1]):
            raise InputError(
                f"{place} and {places[-1]} both hold images, but at different depths. Give every "
                "image a folder for its class. If only the training images have clients, give "
                "their folder to --data, and the test images' to --test-data."
            )
    if {"images", "masks"} <= (innermost := {rest[-1].lower() for rest in rests if rest}):
        raise InputError(
            f"In {folder}, the folders {some(sorted(innermost))} would be the classes. Move the "
            "masks away, so that the folders above them are."
        )
    levels = [n for n, names in enumerate(zip(*rests, strict=True)) if len(set(names)) > 1]
    levels = levels or list(range(len(rests[0])))[-1:]
    if len(levels) > 2:
        raise InputError(f"{places[0]}: images must be in folders CLASS, or CLIENT/CLASS.")
    told: dict[Path, Any] = {
        place: (split, *[None] * (2 - len(levels)), *(rest[level] for level in levels))
        for place, (split, rest) in zip(places, found, strict=True)
    }
    names = {
        place: [name for n, name in enumerate(rest) if n in levels and len(set(rests)) > 1]
        for place, rest in zip(places, rests, strict=True)
    }
    return [
        Shard(str(file.parent), file, *told[file.parent])._replace(
            format=detect.IMAGES, name="/".join([*names[file.parent], file.stem])
        )
        for file in files
    ]
