"""`fedreg data`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from fedreg.cli.overwriting import require_harmless, write_own
from fedreg.cli.shared import Force, Names, Plugins, columns, console, single_values
from fedreg.config.resolve import TASK_FOR_FILES, choose_partition, choose_task, make_task
from fedreg.data.clients import federate
from fedreg.data.federated import FederatedData
from fedreg.data.spread import Spread, spread_of
from fedreg.errors import InputError, suggest
from fedreg.protocol import Dataset
from fedreg.protocol.options import values_of
from fedreg.registry import catalog
from fedreg.registry.single_file import names_a_function
from fedreg.report.traits import partition_of
from fedreg.simulation.loaded_task import load_task
from fedreg.simulation.setup.build import require_seed

MOST_COLUMNS = 60


def command(
    target: Annotated[str, Argument(metavar="PATH|TASK", help="Your data, or a task's name.")],
    task: Annotated[
        str | None,
        Option("--task", "-t", metavar="NAME", help="The task of PATH. Default: classification."),
    ] = None,
    test_data: Annotated[
        Path | None, Option(metavar="PATH", help="Test data, if it is apart.")
    ] = None,
    settings: Annotated[
        Names, Option("--set", metavar="KEY=VALUE", help="An option of the task.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="The seed of the partition.")] = 0,
    plugins: Plugins = None,
    out: Annotated[
        Path, Option(metavar="FILE", help="The picture: a .png, .svg or .pdf file.")
    ] = Path("fedreg-data.png"),
    force: Force = False,
) -> None:
    """Show what is read from some data, and how it is spread over the clients."""
    # These are imported here to keep the other commands quick.
    from fedreg.harness.progress import Display
    from fedreg.report import partition_plot

    if out.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--out {out} must be a .png, .svg or .pdf file.")
    known = catalog.load(plugins or ())
    flags = [("test_data", [test_data])] if test_data else []
    if task is None and target in known.names("task"):
        task = target
    elif not (Path(target).expanduser().exists() or names_a_function(target)):
        hint = suggest(target, known.names("task"))
        raise InputError(f"{target}: no such file, folder or task. {hint}{known.failures()}")
    else:
        flags.append(("data", [Path(target)]))
    name = task or TASK_FOR_FILES
    made = make_task(known, name, single_values(settings or (), flags))
    named = [value for value in values_of(made).values() if isinstance(value, Path)]
    require_harmless(out, [*named, *(plugins or ())])
    with Display((), True):
        dataset = load_task(made, f"the task {name}").dataset
    partition = choose_partition(known, choose_task(known, made), ()).make()
    data = federate(made, partition, dataset, require_seed(seed))
    spread = spread_of(dataset, data.train)

    screen = console()
    kind = "a label for each token" if dataset.spec.has_token_labels else made.kind
    screen.print(columns([target, kind], _facts(dataset, data, spread)))
    if about := [list(each) for each in dataset.about.items()]:
        if len(about) > MOST_COLUMNS:
            about[MOST_COLUMNS:] = [["...", f"and {len(about) - MOST_COLUMNS:,} more"]]
        screen.print("", columns(["column", "read as"], about))
    for note in data.summary["notes"]:
        screen.print(note)
    picture = partition_plot.drawn(spread.for_picture(), Path(target).name, out.suffix)
    write_own(out, picture, force)
    screen.print(f"Picture: {out}", soft_wrap=True)


def _facts(dataset: Dataset, data: FederatedData, spread: Spread) -> Iterator[list[str]]:
    spec, summary, sizes = dataset.spec, data.summary, spread.sizes
    tested = f", of {summary['test_clients']:,} clients" if summary["test_clients"] else ""
    yield ["training rows", f"{summary['train_examples']:,}"]
    yield ["test rows", f"{summary['test_examples']:,}{tested}"]
    if spec.items:
        yield ["items", f"{spec.items:,}"]
    elif spec.vocab_size:
        yield ["tokens", f"up to {spec.input_shape[0]:,} a row, with {spec.vocab_size:,} ids"]
    else:
        yield ["features", "x".join(map(str, spec.input_shape))]
    if spec.classes and spread.counts is not None:
        shares = zip(spread.groups, spread.counts.sum(axis=0) / sizes.sum(), strict=True)
        listed = [f"{name} ({share:.0%})" for name, share in shares if share]
        present = len(np.unique(data.train.columns["y"]))
        outputs = f" (of {spec.classes:,} outputs)" if present < spec.classes else ""
        more = ", ..." if len(listed) > 12 else ""
        yield ["classes", f"{present:,}{outputs}: {', '.join(listed[:12])}{more}"]
    elif spread.counts is not None:
        labels = data.train.columns["y"]
        mean, deviation = spec.label_offset + labels.mean(dtype=float), labels.std(dtype=float)
        yield ["label", f"mean {mean:.4g}, standard deviation {deviation:.4g}"]
    yield ["clients", f"{len(sizes):,} ({partition_of(summary)})"]
    yield ["rows a client", f"{sizes.min():,} to {sizes.max():,}, median {np.median(sizes):,g}"]
    if spread.skew is not None:
        yield ["label skew", f"{spread.skew:.2f} (0 if every client had the same shares of labels)"]
