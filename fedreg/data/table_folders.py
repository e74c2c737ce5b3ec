"""Which of a folder's tables belong together: with each other, or with the images beside them."""

import collections
import contextlib
import re
from collections.abc import Mapping
from pathlib import Path

from fedreg.data.checked_open import opened
from fedreg.data.column_names import CLIENTS, SUBJECTS, key
from fedreg.data.formats import detect
from fedreg.data.image_names import FEW_IMAGES, ImageFolder, image_column
from fedreg.data.read_options import ReadOptions
from fedreg.data.shards import Shard, parse_split
from fedreg.data.table_files import load_table
from fedreg.data.tables.label_files import LABEL
from fedreg.errors import InputError, Question

MOST_LOOSE, BYTES_AN_IMAGE = 10, 50_000
_FEATURES, _PLAIN = "features", ""
_ROLES = {
    **dict.fromkeys(["x", "feature", "input"], _FEATURES),
    **dict.fromkeys(["data", "value"], _PLAIN),
    **dict.fromkeys(["y", "label", "target", "classes", "outcome", "output"], LABEL),
    **{name: name for name in (*CLIENTS[0], *CLIENTS[1], *SUBJECTS)},
}
_WORDS = re.compile(r"(?i:[xy](?=train|test|val))|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_A-Za-z]+")
_PART = re.compile(r"(?i).*(part|batch|images?)[-_ ]?\d+")


def tables_of_images(
    images: ImageFolder, families: Mapping[Path, str | None], family: str, options: ReadOptions
) -> list[Path]:
    """Return the tables that name the images. `family` is what the folder mostly holds."""
    if not images.files:
        return []
    tables = [file for file in families if families[file] in (detect.TABLES, detect.WORKBOOK)]
    loose = [file for file in families if families[file] in detect.TABULAR[2:]]
    places = {file.parent for file in images.files}
    classes = {n for p in places if not (parse_split(n := p.name)[0] or _PART.fullmatch(n))}
    has_classes = family == detect.IMAGES and len(classes) > 1
    found, errors = [], []
    for file in tables or loose * (len(loose) <= MOST_LOOSE):
        if (
            file.stat().st_size > BYTES_AN_IMAGE * len(images.files)
            and len(images.files) <= FEW_IMAGES
        ):
            continue
        try:
            table = load_table(Shard(str(file), file), options)
            # Folders of classes yield only to labels that lie among the images, or are named.
            is_meant = options.label_column != "auto" or file.absolute().parent in places
            is_meant = not has_classes or (is_meant and options.is_header(list(table.columns)))
            found += [file] if is_meant and image_column(table, images, options) else []
        except InputError as error:
            errors += [error] if file in tables and not has_classes else []
            if isinstance(error, Question) and "image_column" in str(error):
                raise
    if errors and not found and (len(images.files) > FEW_IMAGES or options.image_column != "auto"):
        raise errors[0]
    if family == detect.TABLES and len(images.files) > FEW_IMAGES and not found:
        raise Question(
            f"{images.root} holds both the table {tables[0].name} and images, such as "
            f"{images.files[0].name}, but no column names those. To learn from the images, add "
            "such a column, or put them in a folder for each class, apart from the table.",
            {"the table alone is the data": "image_column=none"},
        )
    return found + [f for f in tables if found and f not in found and _is_peer(f, found)]


def _is_peer(file: Path, found: list[Path]) -> bool:
    """A table with the name or the header of a found one must not be lost for its own fault."""

    def marks(path: Path) -> set[object]:
        with opened(path) as stream:
            return {(parse_split(detect.stem_of(path))[1], path.suffix), stream.readline(1000)}

    return not marks(file).isdisjoint(marks(found[0]))


def workbooks_like(tables: list[Path], workbooks: list[Path], options: ReadOptions) -> list[Path]:
    """Return the workbooks that have more rows of some tables, and are no copies or codebooks."""
    from fedreg.data.formats.workbook import first_rows

    stems = {file.with_name(detect.stem_of(file)) for file in tables}
    found = []
    for file in (each for each in workbooks if each.with_name(detect.stem_of(each)) not in stems):
        with contextlib.suppress(InputError):
            names = set(map(key, _headings(tables[0], options)))
            if any(2 * len(names & set(map(key, row))) > len(names) for row in first_rows(file)):
                found.append(file)
    return found


def paired(
    folder: Path, files: list[Path], families: Mapping[Path, str | None], options: ReadOptions
) -> dict[Path, dict[str, Path] | None]:
    """Return those of `files` that have examples, each with its `Shard.beside`.

    X_train.txt, y_train.txt and subject_train.txt go together, since only a role's word differs.
    """
    others = [f for f in families if families[f] in detect.TABULAR or f.suffix == ".labels"]
    groups = collections.defaultdict[tuple[str, ...], dict[str, Path]](dict)
    main = set(files)
    for file in (*files, *(each for each in others if each not in main)):
        role, rest = _role_of(file.relative_to(folder))
        groups[rest].setdefault(role, file)
    found: dict[Path, dict[str, Path] | None] = dict.fromkeys(files)
    pairs = {}
    for rest, group in groups.items():
        x, y = group.get(_FEATURES) or group.get(_PLAIN), group.get(LABEL)
        if x and y and main & {x, y} and _are_pair(x, y, _FEATURES in group, families, options):
            roles = sorted(group.keys() - {_FEATURES, _PLAIN}, key=LABEL.__eq__)
            found = {f: each for f, each in found.items() if f not in map(group.get, roles)}
            found[x], pairs[x] = {role: group[role] for role in roles}, rest
    for file in [each for each in found if pairs and each not in pairs]:
        role, rest = _role_of(file.relative_to(folder))
        splits = _splits_in(rest)
        if any(x.parent in file.parents[1:] and splits == _splits_in(pairs[x]) for x in pairs):
            del found[file]  # The raw data that the features were made of.
        elif role in (_FEATURES, _PLAIN):
            found[file] = {}
    return found


def without_role(name: str) -> str:
    """Return a name without any word such as X or features."""
    word = next((w for w in _WORDS.finditer(name) if _role(w[0]) in (_FEATURES, _PLAIN)), None)
    return (
        (name[: word.start()] + name[word.end() :].lstrip("-_. ")).strip("-_. ") if word else name
    )


def _role(word: str) -> str | None:
    return _ROLES.get(word.lower(), _ROLES.get(word.lower().removesuffix("s")))


def _role_of(path: Path) -> tuple[str, tuple[str, ...]]:
    """Return the role that a path's words give, and its other words."""
    stem = path.name if path.suffix == ".labels" else detect.stem_of(path)
    words = _WORDS.findall(
        re.sub(r"(?i)[-_ ]ids?(?![a-z])", "", "/".join((*path.parts[:-1], stem)))
    )
    words = [word.lower() for word in words if _role(word) != _PLAIN]
    # In user_1/X_train and in user_1_X, the word user is a part of a client's name.
    for kinds in ((_FEATURES, LABEL), _ROLES.values()):
        for place in reversed(range(len(words))):
            if (role := _role(words[place])) and role in kinds:
                is_numbered = "".join(words[place + 1 : place + 2]).isdigit()
                if role in (_FEATURES, LABEL) or not is_numbered:
                    return role, (*words[:place], *words[place + 1 :])
    return _PLAIN, tuple(words)


def _splits_in(words: tuple[str, ...]) -> set[str | None]:
    return {parse_split(word)[0] for word in words} - {None}


def _are_pair(
    x: Path, y: Path, has_role: bool, families: Mapping[Path, str | None], options: ReadOptions
) -> bool:
    """x and y may as well be two axes or two clients, and labels.txt a list of the classes."""
    if y.with_name(re.sub(r"(?<![a-z])y(?![a-z])", "z", y.name)) in families.keys() - {y}:
        return False
    if families[x] != families[y] and not has_role and y.suffix != ".labels":
        return False
    try:
        theirs = _headings(y, options)
        return len(theirs) == 1 or set(map(key, theirs)) != set(map(key, _headings(x, options)))
    except InputError:
        return True


def _headings(file: Path, options: ReadOptions) -> list[str]:
    return list(load_table(Shard(str(file), file, beside={}), options).columns)
