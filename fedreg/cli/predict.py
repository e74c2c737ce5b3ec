"""`fedreg predict`."""

import csv
import io
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from fedreg.cli.overwriting import inputs_of, require_harmless, write_own
from fedreg.cli.shared import Force, Names, say, single_values, warn
from fedreg.errors import InputError
from fedreg.prediction.generating import samples_of
from fedreg.prediction.saved_model import SavedModel
from fedreg.prediction.scoring import RowScorer, Scored
from fedreg.printing import inert, printable
from fedreg.results import files, merging
from fedreg.results.damage import naming_damage
from fedreg.results.files import find_run

SAMPLES = 1000


def command(
    folder: Annotated[
        Path, Argument(metavar="DIR", help="A folder of results, or that of one run.")
    ],
    data: Annotated[
        Path | None, Option(metavar="PATH", help="The new rows, raw, in a file or a folder.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="A .csv file, or for samples an .npz too. Default: print it."),
    ] = None,
    run: Annotated[
        str | None, Option(metavar="ID", help="The run's id or name, if there are several.")
    ] = None,
    client: Annotated[
        str | None, Option(metavar="ID", help="Every row's client, in place of their own.")
    ] = None,
    settings: Annotated[
        Names, Option("--set", metavar="KEY=VALUE", help="How to read the rows: missing=mean.")
    ] = None,
    samples: Annotated[
        int | None, Option(metavar="N", help=f"A generator's samples to draw. Default: {SAMPLES}.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="The seed of those samples.")] = 0,
    plugins: Annotated[
        list[Path] | None,
        Option(
            "--plugin", metavar="FILE", help="Your copy of the model's source, which may then run."
        ),
    ] = None,
    trust: Annotated[
        bool, Option("--trust", help="Run the source of a model that someone else has trained.")
    ] = False,
    force: Force = False,
) -> None:
    """Score new rows with a run's trained model, or draw samples from its generator."""
    if data and samples is not None:
        raise InputError("Give --data to predict, or --samples to draw from a generator: not both.")
    suffixes = (".csv",) if data else (".csv", ".npz")
    if out and out.suffix.lower() not in suffixes:
        raise InputError(f"--out {out} must be a {' or '.join(suffixes)} file.")
    model = _model(folder, run, out, [data] if data else [], trust, plugins or ())
    if data:
        scored = RowScorer(model).score(data, client, single_values(settings or ()))
        for note in dict.fromkeys(scored.rows.notes):
            say(note)
        content = _as_csv(_predicted(scored, model.inputs["class_names"]))
    else:
        drawn = samples_of(model, SAMPLES if samples is None else samples, seed)
        is_npz = out and out.suffix.lower() == ".npz"
        columns = drawn if isinstance(drawn, dict) else {"x": drawn}
        content = _as_npz(columns) if is_npz else _as_csv(_flat(columns))
    if out is None:
        print(content.decode(), end="")
        return
    write_own(out, content, force)
    print(printable(f"Saved in {out}, from the run {model.id}"))


def _model(
    folder: Path,
    run: str | None,
    out: Path | None,
    inputs: list[Path],
    trust: bool,
    named: Sequence[Path],
) -> SavedModel:
    """Load the model, unless writing to `out` would lose something."""
    if (folder / files.MODEL).is_file():
        if out:
            require_harmless(out, inputs)
        return SavedModel(folder, trust, named)
    saved = merging.load(folder, warn)
    with naming_damage({str(folder): saved}):
        if out:
            require_harmless(out, [*inputs, *inputs_of(saved)])
        record = find_run(saved.runs, run)
    return SavedModel.of(record, saved.directory, trust, named)


def _predicted(scored: Scored, classes: Sequence[str]) -> dict[str, list[Any]]:
    """Return the columns to write. A skipped row keeps its line, so that the lines match up."""
    rows, predictions = scored
    columns = {} if rows.files is None else {"file": rows.files.tolist()}
    cells = np.where(np.isnan(predictions), np.array(None), predictions)
    if not classes:
        return columns | {"prediction": cells.tolist()}
    likeliest = zip(predictions.argmax(axis=1), cells[:, 0], strict=True)
    columns["prediction"] = [None if first is None else classes[each] for each, first in likeliest]
    return columns | {f"probability_{n}": cells[:, i].tolist() for i, n in enumerate(classes)}


def _flat(columns: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Give each number of a cell that has several a column of its own."""
    found: dict[str, list[Any]] = {}
    for name, values in columns.items():
        flat = values.reshape(len(values), -1).T
        names = [name] if len(flat) == 1 else [f"{name}{place}" for place in range(len(flat))]
        found |= dict(zip(names, flat.tolist(), strict=True))
    return found


def _as_csv(columns: Mapping[str, list[Any]]) -> bytes:
    text = io.StringIO()
    lines = [list(columns), *zip(*columns.values(), strict=True)]
    cells = ([inert(each) if isinstance(each, str) else each for each in line] for line in lines)
    csv.writer(text, lineterminator="\n").writerows(cells)
    return text.getvalue().encode()


def _as_npz(columns: Mapping[str, Any]) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:  # numpy.savez takes no array named file.
        for name, values in columns.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values)
    return content.getvalue()
