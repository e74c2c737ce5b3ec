"""`fedreg export`."""

import importlib.metadata
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedreg.cli.overwriting import require_harmless, write_own
from fedreg.cli.shared import Force, warn
from fedreg.errors import InputError, suggest
from fedreg.printing import printable
from fedreg.results import merging
from fedreg.results.damage import naming_damage
from fedreg.results.files import find_run


def command(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder of results.")],
    to: Annotated[str, Option(metavar="NAME", help="What will run the app: flower.")],
    out: Annotated[Path, Option(metavar="APP", help="A new folder for the app.")],
    run: Annotated[
        str | None, Option(metavar="ID", help="The run's id or name, if there are several.")
    ] = None,
    trust: Annotated[
        bool, Option("--trust", help="Run the code of a run that someone else has made.")
    ] = False,
    force: Force = False,
) -> None:
    """Write an app that trains a saved run's algorithm and model on real machines."""
    from fedreg.deployment.app import FILE  # It is slow to import.
    from fedreg.deployment.export import exported

    targets = importlib.metadata.entry_points(group="fedreg.targets")
    if to not in targets.names:
        raise InputError(f"Unknown target {to!r}. {suggest(to, targets.names)}")
    saved = merging.load(folder, warn)
    try:
        require_harmless(out / FILE, ())
        if not (force or (out / FILE).exists()) and out.exists() and any(out.iterdir()):
            raise InputError(f"{out} holds other files. Choose a new folder, or add --force.")
        with naming_damage({str(folder): saved}):
            record = find_run(saved.runs, run)
        for name, content in targets[to].load()(*exported(record, saved.directory, trust)).items():
            write_own(out / name, content, force)
    except OSError as error:
        raise InputError(f"Can't write {out}: {error.strerror}.") from error
    print(
        printable(
            f"Saved in {out}, from the run {record['id']}. Its README.md says how to start it."
        )
    )
