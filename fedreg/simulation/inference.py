"""Running a model on some rows without training it, batch by batch."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fedreg import tree
from fedreg.engine.blame import Blame
from fedreg.engine.program.stages import scaled_pixels
from fedreg.engine.program.validation import as_arrays, require_among
from fedreg.machine import cores
from fedreg.protocol import Attack, Context, DataSpec, Tensors, Tree
from fedreg.protocol.options import values_of

WIDEST, LARGEST_SMALL_INPUT = 256, 4096
Compile: TypeAlias = Callable[[str, Callable[..., Tree], Tree], Callable[..., Tree]]
"""From a name, a function and some arguments to that function, for arguments of those shapes."""
Columns: TypeAlias = Mapping[str, NDArray[Any]]
Job: TypeAlias = tuple[Tensors, NDArray[Any]]
"""Some weights, and at least one row to run them on."""


def scoring_width(data: DataSpec, trained: int) -> int:
    """Return the most rows to score at once, for a model that trains on so many.

    Texts and large images take so much memory that only training shows what fits.
    """
    is_small = not data.vocab_size and math.prod(data.input_shape) <= LARGEST_SMALL_INPUT
    return WIDEST if is_small else min(WIDEST, 1 << (trained.bit_length() - 1))


class Inference:
    """A model's forward pass. Any weights can go through it, so each client may have its own."""

    def __init__(
        self, ctx: Context, blame: Blame, compile: Compile, pads: bool, widest: int = WIDEST
    ) -> None:
        """Unless it `pads`, a short batch is cut into powers of two, so that few are compiled."""
        self._ctx, self._blame, self._compile, self._pads = ctx, blame, compile, pads
        self._widest = widest
        self._compiled: dict[tuple[str, int], Callable[..., Tree]] = {}

    def tally(
        self, weights: Tensors, columns: Columns, rows: NDArray[Any], most: int
    ) -> dict[str, NDArray[Any]]:
        """Return the total and the count of each of the model's metrics, over at least one row.

        `most` is the most rows that any call has, which settles the size of a batch.
        """
        return self.tallies([(weights, rows)], columns, most)[0]

    def tallies(
        self, jobs: Sequence[Job], columns: Columns, most: int
    ) -> list[dict[str, NDArray[Any]]]:
        """Return the `tally` of each of several jobs, whose batches share the cores."""
        return [
            {name: np.sum([each[name] for each, _ in results], 0, float) for name in results[0][0]}
            for results in self._run("forward", jobs, columns, most)
        ]

    def predictions(
        self, weights: Tensors, columns: Columns, rows: NDArray[Any], most: int
    ) -> NDArray[Any]:
        """Return what the model's `predictions` gives for at least one row."""
        ctx, found = self._ctx, []
        for outputs, size in self._run("apply", [(weights, rows)], columns, most)[0]:
            with self._blame("model", "predictions"):
                batch = np.asarray(ctx.model.predictions(ctx.data, outputs), np.float64)
                each = (ctx.data.classes,) if ctx.data.classes else ()
                if batch.shape[1:] != each or len(batch) < size:
                    raise ValueError(f"expected the shape {(size, *each)}, found {batch.shape}")
            found.append(batch[:size])
        return np.concatenate(found)

    def successes(
        self, attack: Attack, weights: Tensors, columns: Columns, rows: NDArray[Any], most: int
    ) -> NDArray[Any]:
        """Return how many triggered rows get the attack's answer, and how many are tried."""
        call = functools.partial(_triggered, self._ctx, self._blame, attack)
        # Its options are constants in this function, even those that a round takes as inputs.
        name = f"trigger {values_of(attack)}"
        results = self._run(name, [(weights, rows)], columns, most, call)[0]
        return np.asarray(np.sum([each for each, _ in results], 0, float))

    def _run(
        self,
        method: str,
        jobs: Sequence[Job],
        columns: Columns,
        most: int,
        call: Callable[..., Tree] | None = None,
    ) -> list[list[tuple[Tree, int]]]:
        """Return, by job, each batch's result on the host, with its number of real rows."""

        def batch_of(piece: NDArray[Any], width: int) -> Tensors:
            batch = {name: each[np.resize(piece, width)] for name, each in columns.items()}
            mask = (np.arange(width) < len(piece)).astype(np.float32)
            return {**batch, "mask": mask, "seed": np.zeros(2, np.int32)}

        def run(weights: Tensors, piece: NDArray[Any], width: int) -> tuple[Tree, int]:
            result = self._compiled[method, width](weights, batch_of(piece, width))
            return tree.map(np.asarray, result), len(piece)

        widest = min(self._widest, 1 << (most - 1).bit_length())
        by_job = [[(weights, *p) for p in self._pieces(rows, widest)] for weights, rows in jobs]
        batches = [each for job in by_job for each in job]
        for weights, piece, width in batches:
            if (method, width) not in self._compiled:
                function = call or functools.partial(_call, self._ctx, self._blame, method)
                arguments = weights, batch_of(piece, width)
                self._compiled[method, width] = self._compile(method, function, arguments)
        if len(batches) == 1:
            return [[run(*batches[0])]]
        with ThreadPoolExecutor(cores(), thread_name_prefix="fedreg-inference") as pool:
            results = pool.map(run, *zip(*batches, strict=True))
            return [[next(results) for _ in job] for job in by_job]

    def _pieces(self, rows: NDArray[Any], width: int) -> Iterator[tuple[NDArray[Any], int]]:
        while len(rows):
            if len(rows) < width and not self._pads:
                width //= 2
            else:
                yield rows[:width], width
                rows = rows[width:]


def _call(ctx: Context, blame: Blame, method: str, weights: Tensors, batch: Tensors) -> Tree:
    with blame("model", method):
        result = getattr(ctx.model, method)(ctx, weights, scaled_pixels(ctx.xp, batch), False)
        return as_arrays(ctx.xp, result[0] if method == "apply" else result[1].metrics)


def _triggered(
    ctx: Context, blame: Blame, attack: Attack, weights: Tensors, batch: Tensors
) -> Tree:
    xp, batch = ctx.xp, scaled_pixels(ctx.xp, batch)
    with blame("attack", "trigger"):
        changed = as_arrays(xp, attack.trigger(ctx, dict(batch)))
        require_among("the batch", batch, changed)
        mask = xp.where(changed["y"] == batch["y"], 0.0, batch["mask"])
    return _call(ctx, blame, "forward", weights, {**batch, **changed, "mask": mask})["accuracy"]
