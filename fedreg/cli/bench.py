"""`fedreg bench`."""

import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from fedreg.cli.arguments import Backends, Names, Plugins, grid, split
from fedreg.cli.output import console
from fedreg.errors import InputError


def command(
    algorithms: Annotated[
        Names,
        Option(
            "--algorithm", "-a", metavar="NAME,..", help="Default: fedavg,flars,reconstruction,gan."
        ),
    ] = None,
    backends: Backends = None,
    task: Annotated[
        Names,
        Option("--task", "-t", metavar="NAME", help="The task. Default: each algorithm's own."),
    ] = None,
    aggregators: Annotated[
        Names,
        Option(
            "--aggregator",
            metavar="NAME,..",
            help="Aggregators to use in place of the algorithm's.",
        ),
    ] = None,
    data: Annotated[
        list[Path] | None,
        Option(metavar="PATH", help="Your data file, or a copy of the task's data."),
    ] = None,
    test_data: Annotated[
        list[Path] | None, Option(metavar="PATH", help="Test data, if it is apart.")
    ] = None,
    rounds: Annotated[int | None, Option(metavar="N", help="Rounds. Default: the task's.")] = None,
    seeds: Annotated[int, Option(metavar="N", help="Run the seeds 0 to N-1.")] = 1,
    settings: Annotated[
        Names,
        Option(
            "--set", metavar="KEY=VALUE,..", help="An option (see fedreg show). Commas make a grid."
        ),
    ] = None,
    plugins: Plugins = None,
    device: Annotated[str, Option(metavar="auto|cpu|gpu", help="Where to run.")] = "auto",
    out: Annotated[Path, Option(metavar="DIR", help="Where the results go.")] = Path(
        "fedreg-results"
    ),
) -> None:
    """Compare algorithms and back ends, print a table, and save the results."""
    # Imported here to keep the other commands quick.
    from fedreg.harness.bench import run_study
    from fedreg.harness.study import Study
    from fedreg.report import results, table

    pairs: list[tuple[str, list[Any]]] = [] if rounds is None else [("rounds", [rounds])]
    pairs += [("data", [path]) for path in data or ()]
    pairs += [("test_data", [path]) for path in test_data or ()]
    if aggregators:
        pairs.append(("aggregator", split(aggregators)))
    tasks = split(task or ())
    if len(tasks) > 1:
        raise InputError(f"One bench takes one task, not {', '.join(tasks)}.")
    study = Study(
        algorithms=algorithms and split(algorithms),
        backends=backends and split(backends),
        task=tasks[0] if tasks else None,
        grid=grid(settings or (), pairs),
        seeds=seeds,
        device=device,
        plugins=plugins or (),
    )
    before = _version(out / results.FILE)
    # Being terminated, as by a job scheduler, then cleans up just as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        finished = run_study(study, out, progress=True)
    except KeyboardInterrupt:
        has_saved = _version(out / results.FILE) != before
        kept = (
            f"The finished runs are in {out / results.FILE}."
            if has_saved
            else "No run had finished."
        )
        print(f"Stopped. {kept}", file=sys.stderr)
        raise typer.Exit(130) from None
    finally:
        signal.signal(signal.SIGTERM, previous)
    screen = console()
    lines = [table.as_text(finished.runs, screen.width), "", f"Saved in {out / results.FILE}"]
    lines += [
        f"Samples: {out / r['picture']}" for r in finished.runs if r["picture"] and not r["seed"]
    ]
    screen.print("\n".join(lines), soft_wrap=True)
    raise typer.Exit(0 if finished.ok else 1)


def _version(file: Path) -> int | None:
    try:
        return file.stat().st_mtime_ns
    except OSError:
        return None
