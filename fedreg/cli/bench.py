"""`fedreg bench`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.text import Text
from typer import Argument, Option

from fedreg.cli import stopping
from fedreg.cli.shared import (
    Backends,
    Device,
    Force,
    Names,
    Plugins,
    console,
    grid,
    say,
    split,
    warn,
)
from fedreg.errors import InputError
from fedreg.printing import printable


def command(
    context: typer.Context,
    study: Annotated[
        Path | None,
        Argument(
            metavar="[STUDY]",
            help="A .toml file, or a folder of results to repeat. Flags override it.",
        ),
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
        Option("--task", "-t", metavar="NAME,..", help="Tasks. Default: each algorithm's own."),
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
    shard: Annotated[
        str | None, Option(metavar="K/N", help="Run the Kth of N shares, into DIR/shard-K-of-N.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where the results go. Default: fedreg-results.")
    ] = None,
    force: Force = False,
    trust: Annotated[
        bool, Option("--trust", help="Run the code in a folder of results that someone else made.")
    ] = False,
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
    from fedreg.harness.storage import source
    from fedreg.harness.study.spec import Settings
    from fedreg.harness.study.toml import read_study
    from fedreg.report.comparison import report_of
    from fedreg.report.formats import html, text
    from fedreg.results import files, merging

    pairs: list[tuple[str, list[Any]]] = [] if rounds is None else [("rounds", [rounds])]
    pairs += [("data", [path]) for path in data or ()]
    pairs += [("test_data", [path]) for path in test_data or ()]
    if tensorboard:
        pairs.append(("bench.tensorboard", [True]))
    if aggregators:
        pairs.append(("aggregator", split(aggregators)))
    first = merging.load(study, warn) if study and study.is_dir() else None
    asked = (source.study_of(first, trust) if first else read_study(study)).overridden(
        Settings(grid(settings or (), pairs), grid(tune or (), flag="--tune")),
        plugins or (),
        algorithms=algorithms and split(algorithms),
        backends=backends and split(backends),
        tasks=task and split(task),
        seeds=seeds,
        device=device,
        jobs=jobs,
        cluster=cluster,
        shard=shard,
        out=out,
    )
    for setting in first.environment["source"]["data"] if first else ():
        say(f"The study had {setting}. If that has moved, give the new path with --set.")
    if debug and (cluster or (jobs or 1) > 1):
        raise InputError("--debug runs in this process, so leave out --jobs and --cluster.")
    asked = asked.for_debugging() if debug else asked
    line = shlex.join(["fedreg", *context.obj])
    out = asked.folder
    if not force and not shard:
        html.require_own_page(out)
    screen = console()

    def print_table(finished: files.SavedResults) -> None:
        """This comes before the figures, which take longer to draw than a short run to train."""
        report = report_of(merging.merged({"": finished}))
        table = Text(printable(text.as_text(report, screen.width)))
        if report.is_wide:
            table.highlight_regex(text.BEST, "bold")
            more = shlex.join(
                ["fedreg", "report", str(out), "--columns", "none", "--format", "text"]
            )
            table.append(printable(f"\n\nFor times, bytes and more: {more}"))
        screen.print(table, f"\nSaved in {out / files.FILE}", sep="\n", soft_wrap=True)

    try:
        with stopping.cleanly():
            finished = run_study(
                asked, line, True, html.write_own_page, None, print_table, html.get_ready
            )
    except KeyboardInterrupt:
        kept = f" Finished runs and checkpoints are in {out}." if (out / "runs").exists() else ""
        but = ", without reuse=none" if "none" in asked.settings.grid.get("reuse", ()) else ""
        advice = f"To go on, run the same command again{but}:\n{line}"
        say("Stopped." if debug else f"Stopped.{kept} {advice}")
        raise typer.Exit(stopping.STATUS) from None
    lines = [f"Report: {out / html.FILE}"]
    if shard:
        joining = shlex.join(["fedreg", "report", str(asked.out)])
        lines = [f"Shard {shard} has ended its {len(finished.runs):,} run(s). To join: {joining}"]
    lines += [
        f"Samples: {out / r['picture']}" for r in finished.runs if r["picture"] and not r["seed"]
    ]
    lines += [source.verdict(first, finished)] if first else []
    screen.print("\n".join(lines), soft_wrap=True)
    raise typer.Exit(0 if finished.ok else 1)
