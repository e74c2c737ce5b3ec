"""What a back end supplies: arrays, and an engine that runs a program's rounds."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg import tree
from fedreg.engine.plan import PhaseShape, Plan
from fedreg.engine.program.records import ServerState
from fedreg.engine.program.round import Program
from fedreg.engine.threefry import random_bits
from fedreg.errors import InputError
from fedreg.protocol import (
    Array,
    ArraySpec,
    DataSpec,
    HostClient,
    Loss,
    Model,
    Noise,
    Tensors,
    Tree,
    spec_of,
)


class RoundOutput(NamedTuple):
    """What a round gives. All but the states is on the host, and the device has finished."""

    state: ServerState
    summaries: NDArray[Any]
    """Each client's `Report.summary`, in the cohort's order."""
    client_states: Sequence[Tree]
    served: bool
    """Whether the server took its step, which it doesn't without a usable update."""
    rejected: bool
    """Whether the server's step was undone because its result was not finite."""
    metrics: Mapping[str, float]


class Engine(ABC):
    """Runs one program on one set of examples."""

    compile_s: float = 0.0
    """Seconds spent compiling so far. No client is running during them."""
    notes: Sequence[str] = ()
    """What each run's reader should know of it."""

    @abstractmethod
    def round(self, state: ServerState, client_states: Sequence[Tree], plan: Plan) -> RoundOutput:
        """Run one round, leaving the arguments unchanged."""

    @abstractmethod
    def compile(self, function: Callable[..., Tree], *arguments: Tree) -> Callable[..., Tree]:
        """Compile now for arguments like these, which hold arrays or `ArraySpec`s."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Return how rounds are run, for the record: at least `execution` and `threads`."""

    def export(self, plan_of: Callable[[int], Plan], ids: Sequence[str]) -> Any:
        """Return the algorithm in the framework's own form. `plan_of` takes a round."""
        raise InputError("This back end can't export these parts as a process of its framework.")


class Guest(NamedTuple):
    """What a back end knows of a user's network that is of another framework."""

    home: str
    """The name of that framework's back end."""
    has_channels_first: bool
    """As in that back end."""


class Backend(ABC):
    """A framework on one device."""

    xp: Any
    """Its array functions, which parts get as `ctx.xp`."""
    device: Literal["cpu", "gpu"]
    """What it runs on."""
    start_notes: Sequence[str] = ()
    """What each run's reader should know of its start, such as why a GPU is not used."""
    draws_noise: bool = False
    """Whether large noise comes from `draw_noise`. If not, it is drawn on the host."""
    shares_programs: bool = False
    """Whether all that its engines compile takes `run_time_values`, so that runs can share it."""

    runs_host_clients: bool = True
    """Whether a run is still this back end's if a `HostClient` trains outside its engine."""
    has_channels_first: bool = False
    """Whether its framework's own networks take an image's channels before its height and width."""

    @abstractmethod
    def __init__(self, device: Literal["auto", "cpu", "gpu"], owns_process: bool) -> None:
        """Choose the device, or raise `InputError`.

        Unless a result depends on them, process-wide settings are changed only if `owns_process`,
        which is so in a worker.
        """

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Return, for the record, at least `device_name`, `precision` and `versions`."""

    @abstractmethod
    def put(self, arrays: Tree) -> Tree:
        """Place a tree of arrays on the device."""

    @abstractmethod
    def grad(
        self, function: Callable[[Tensors], tuple[Array, Tree]], at: Tensors
    ) -> tuple[Tensors, Tree]:
        """Return the dense gradients of a function's first result, and its second result."""

    @abstractmethod
    def add_rows(self, table: Array, rows: Array, values: Array) -> Array:
        """Return `table` with `values[i]` added to its row `rows[i]`. Rows may repeat."""

    def all_finite(self, arrays: Sequence[Array]) -> Array:
        """Return whether one or more arrays of floats are all free of NaN and infinity."""
        xp = self.xp
        return xp.all(xp.stack([xp.all(xp.isfinite(each)) for each in arrays]))

    def largest_entries(self, values: Array, count: int) -> Array:
        """As `ctx.largest`, for a `count` from 1 to the array's length. By default it sorts."""
        xp = self.xp
        return xp.argsort(xp.argsort(-xp.abs(values))) < count

    def while_loop(
        self, goes_on: Callable[[Tree], Array], step: Callable[[Tree], Tree], carry: Tree
    ) -> Tree:
        """As `ctx.while_loop`. By default Python loops, which a back end that traces can't do."""
        while goes_on(carry):
            carry = step(carry)
        return carry

    def loop(
        self, count: Array, body: Callable[[Array, Tree], Tree], carry: Tree, most: int | None
    ) -> Tree:
        """Return the carry after `body(index, carry)` for each index below `count`.

        It may go on up to `most`, since the further calls change nothing.
        """
        first = self.xp.zeros((), dtype=self.xp.int32), carry
        _, last = self.while_loop(
            lambda at: at[0] < count, lambda at: (at[0] + 1, body(*at)), first
        )
        return last

    def adopt(self, network: Any, data: DataSpec, seed: int, got_seed: bool) -> Model | None:
        """Return a model of the framework's own, such as Keras's, as a `Model`, if it is one.

        `seed` is for its initial weights, and `got_seed` says if the function that made it took it.
        For a `guest` that it can't run, it raises `NotOnBackend`, with a reason that starts "it".
        """
        return None

    def adopt_loss(self, loss: Any, model: Model, data: DataSpec, labels: Array) -> Loss | None:
        """Return a user's PyTorch loss as a `Loss` for a model's outputs, if it can run one.

        `labels` are the training rows'. A guest's attribute `home` names PyTorch's back end. Where
        only that can run it, this raises `BelongsElsewhere`, with a reason that starts "it".
        """
        return None

    def adopt_loop(self, loop: Any) -> HostClient | None:
        """Likewise, return a client update that runs a user's PyTorch loop, with its options."""
        return None

    def guest(self, network: Any) -> Guest | None:
        """Describe a network of another framework, if `adopt` takes that framework's too."""
        return None

    def is_faster_at_home(self, model: Model) -> bool:
        """Return whether a guest that it has adopted would train faster on its own back end."""
        return False

    def seeded(self, seed: int) -> contextlib.AbstractContextManager[Any]:
        """Seed its global random numbers for a user's code, unless `globally_seeded` does."""
        return contextlib.nullcontext()

    def forkable(self) -> bool:
        """Return whether it works in a forked copy of this process, as host-side clients use."""
        return False

    def on_threads(self, count: int) -> contextlib.AbstractContextManager[Any]:
        """Have its operations use so many threads in a block, if that can be set."""
        return contextlib.nullcontext()

    def eagerly(self) -> contextlib.AbstractContextManager[Any]:
        """Set the framework up for a block in which parts get real arrays, and aren't traced."""
        return contextlib.nullcontext()

    def uncompiled(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        """Return a function that takes NumPy arrays too, and whose results NumPy can read."""

        def call(*arguments: Tree) -> Tree:
            with self.eagerly():
                return function(*self.put(arguments))

        return call

    def draw_noise(self, noise: Noise, key: Array) -> Array:
        """Draw noise in compiled code. The key is four int32 numbers below 2**24."""
        xp = self.xp
        places = xp.arange(math.prod(noise.shape), dtype=xp.int32)
        bits = random_bits(places, key[:2] ^ key[2:] * 256, self.shifted)
        # Its 24 highest bits give the middle of one of so many steps between -1 and 1.
        centred = (xp.astype(self.shifted(bits, 8), xp.float32) + 0.5) / 2**23
        if noise.distribution == "normal":
            return xp.reshape(self.erfinv(centred) * math.sqrt(2), noise.shape)
        return xp.reshape(centred / 2 + (0.5 - 2**-25), noise.shape)

    def shifted(self, bits: Array, places: int) -> Array:
        """Return whole numbers that are shifted to the right, with their signs."""
        return bits >> places

    def erfinv(self, values: Array) -> Array:
        """Return the inverse of the error function. By default SciPy computes it."""
        import scipy.special

        return self.put(scipy.special.erfinv(np.asarray(values)))

    def precisions(self, model: Model) -> Sequence[str]:
        """Return the values of `ctx.precision` that it can train a model in, on its device."""
        return ("float32",)

    def shapes(self, function: Callable[..., Tree], *arguments: Tree) -> Tree:
        """Return the `ArraySpec`s of a function's result. Arguments hold arrays or specs.

        By default the function runs on zeros.
        """

        def zeros(each: Any) -> Any:
            return np.zeros(each.shape, each.dtype) if isinstance(each, ArraySpec) else each

        return tree.map(spec_of, self.uncompiled(function)(*tree.map(zeros, arguments)))

    @abstractmethod
    def engine(
        self, program: Program, examples: Tensors, phases: Sequence[PhaseShape], execution: str
    ) -> Engine:
        """Return what runs the rounds: `EagerEngine(self, program, examples, phases, execution)`.

        The built-in back ends have engines that compile, whose workings are private.
        """


def largest(backend: Backend, values: Array, count: int) -> Array:
    """`ctx.largest`, for any count."""
    if len(values.shape) != 1:
        raise ValueError(f"ctx.largest takes a flat array, not the shape {tuple(values.shape)}")
    if not 0 < count < values.shape[0]:
        return backend.xp.arange(values.shape[0]) < count
    return backend.largest_entries(values, int(count))
