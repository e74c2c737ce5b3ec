"""`fedreg bench`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from fedreg.cli import stopping
from fedreg.cli.shared import Backends, Device, Force, Names, Plugins, console, grid, say, split
from fedreg.errors import InputError


def command(
    context: typer.Context,
    study: Annotated[
        Path | None, Argument(metavar="[STUDY.toml]", help="A study file, which flags override.")
    ] = None,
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
    seeds: Annotated[
        int | None, Option(metavar="N", help="Run the seeds 0 to N-1. Default: 1.")
    ] = None,
    settings: Annotated[
        Names,
        Option(
            "--set", metavar="KEY=VALUE,..", help="An option (see fedreg show). Commas make a grid."
        ),
    ] = None,
    tune: Annotated[
        Names,
        Option(metavar="KEY=VALUE,..", help="An option to choose the best of, on validation data."),
    ] = None,
    plugins: Plugins = None,
    device: Device = None,
    jobs: Annotated[int | None, Option(metavar="N", help="Runs at a time. Default: 1.")] = None,
    cluster: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on the workers of a Dask scheduler.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where the results go. Default: fedreg-results.")
    ] = None,
    force: Force = False,
    tensorboard: Annotated[
        bool, Option("--tensorboard", help="Also log each evaluation, in DIR/tensorboard.")
    ] = False,
    debug: Annotated[
        bool, Option("--debug", help="Run uncompiled in this process, for print and breakpoint().")
    ] = False,
) -> None:
    """Compare algorithms and back ends, print a table, and save the results and a report.

    The same command again reuses its finished runs, and resumes the others.
    """
    # Imported here to keep the other commands quick.
    from fedreg.harness.bench import run_study
    from fedreg.harness.study.spec import Settings
    from fedreg.harness.study.toml import read_study
    from fedreg.report.formats import html, text
    from fedreg.report.summary import summaries_of
    from fedreg.results import files

    pairs: list[tuple[str, list[Any]]] = [] if rounds is None else [("rounds", [rounds])]
    pairs += [("data", [path]) for path in data or ()]
    pairs += [("test_data", [path]) for path in test_data or ()]
    if tensorboard:
        pairs.append(("bench.tensorboard", [True]))
    if aggregators:
        pairs.append(("aggregator", split(aggregators)))
    tasks = split(task or ())
    if len(tasks) > 1:
        raise InputError(f"One bench takes one task, not {', '.join(tasks)}.")
    asked = read_study(study).overridden(
        Settings(grid(settings or (), pairs), grid(tune or (), flag="--tune")),
        plugins or (),
        algorithms=algorithms and split(algorithms),
        backends=backends and split(backends),
        task=tasks[0] if tasks else None,
        seeds=seeds,
        device=device,
        jobs=jobs,
        cluster=cluster,
        out=out,
    )
    if debug and (cluster or (jobs or 1) > 1):
        raise InputError("--debug runs in this process, so leave out --jobs and --cluster.")
    asked = asked.for_debugging() if debug else asked
    line = shlex.join(["fedreg", *context.obj])
    out = asked.out
    if not force:
        html.require_own_page(out)
    screen = console()

    def print_table(finished: files.SavedResults) -> None:
        """This comes before the figures, which take longer to draw than a short run to train."""
        table = text.as_text(summaries_of(files.merged({"": finished})), screen.width)
        screen.print(f"{table}\n\nSaved in {out / files.FILE}", soft_wrap=True)

    try:
        with stopping.cleanly():
            finished = run_study(
                asked,
                line,
                True,
                html.write_own_page,
                on_finished=print_table,
                meanwhile=html.get_ready,
            )
    except KeyboardInterrupt:
        kept = f" Finished runs and checkpoints are in {out}." if (out / "runs").exists() else ""
        but = ", without reuse=none" if "none" in asked.settings.grid.get("reuse", ()) else ""
        advice = f"To go on, run the same command again{but}:\n{line}"
        say("Stopped." if debug else f"Stopped.{kept} {advice}")
        raise typer.Exit(stopping.STATUS) from None
    lines = [f"Report: {out / html.FILE}"]
    lines += [
        f"Samples: {out / r['picture']}" for r in finished.runs if r["picture"] and not r["seed"]
    ]
    screen.print("\n".join(lines), soft_wrap=True)
    raise typer.Exit(0 if finished.ok else 1)
