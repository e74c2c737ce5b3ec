"""A round's plan as the arguments of a TFF computation, and fedreg's trees as TFF's structures."""

import collections
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from fedreg import tree
from fedreg.engine import NotOnBackend
from fedreg.engine.plan import ClientInputs, PhaseShape, Plan, Steps
from fedreg.engine.program.framework import noise_specs
from fedreg.engine.program.round import Program
from fedreg.protocol import Array, ArraySpec, Noise, Tensors, Tree
from fedreg_tf import graphs

_INT = np.dtype(np.int32)


class Batches(NamedTuple):
    """One phase of one client. A short batch is padded, and cut to its size in the step."""

    columns: Tensors
    """(steps, batch, ...) for the data's columns and the noise."""
    sizes: Array
    seeds: Array


class Client(NamedTuple):
    """What a client has for a round."""

    number: Array
    """Its place in the population, or -1 for the stand-in of an empty cohort."""
    phases: Sequence[Batches]
    inputs: ClientInputs


class Server(NamedTuple):
    """What the server has for a round."""

    round: Array
    noise: Tensors
    batches: Sequence[Sequence[Tensors]]


class Feeder:
    """Gathers the batches that a plan names."""

    def __init__(self, program: Program, examples: Tensors, shapes: Sequence[PhaseShape]) -> None:
        if program.parts.server_needs:
            raise NotOnBackend("On tff the server has no rows of its own.")
        if program.server.is_on_host:
            raise NotOnBackend("On tff the server can't run on the host.")
        if any(map(program.client.redraws, range(len(shapes)))):
            raise NotOnBackend("On tff a random transform can't be drawn afresh.")
        if program.client.channels.has_stacks:
            raise NotOnBackend("On tff a client's message has no stacked channels.")
        self._examples = examples
        scalar, seed, phases = ArraySpec((), _INT), ArraySpec((2,), _INT), []
        for phase, shape in enumerate(shapes):
            data = {k: ArraySpec((shape.width, *v.shape[1:]), v.dtype) for k, v in examples.items()}
            step = Batches(
                data | noise_specs(program.client.batch_noise(phase), shape.width),
                scalar,
                ArraySpec((program.client.seed_words(phase),), _INT),
            )
            phases.append(tree.map(ragged, step))
        self.client_spec = Client(scalar, phases, program.inputs_spec)
        batches = [
            [noise_specs({**p.noise, "mask": Noise(())}, p.batch_size) | {"seed": seed}] * p.steps
            for p in program.server.phases
        ]
        self.server_spec = Server(scalar, noise_specs(program.server.noise), batches)
        self.nobody: Client = zeros(self.client_spec)._replace(number=np.int32(-1))
        """TFF refuses a round without clients, so this one, whose update is ignored, stands in."""

    def server(self, plan: Plan) -> Server:
        """Return the server's share of a plan."""
        return Server(np.int32(plan.round), plan.noise, plan.server_batches)

    def clients(self, plan: Plan) -> list[Client]:
        """Return each client's share."""
        if not len(plan.clients):
            return [self.nobody]
        phases, inputs = plan.work(list(range(len(plan.clients))))
        return [
            Client(
                np.int32(number),
                [self._batches(steps, member) for steps in phases],
                tree.map(operator.itemgetter(member), inputs),
            )
            for member, number in enumerate(plan.clients)
        ]

    def _batches(self, steps: Steps, member: int) -> Batches:
        own = slice(steps.offsets[member], steps.offsets[member + 1])
        columns = {name: column[steps.rows[own]] for name, column in self._examples.items()}
        noise = {name: values[own] for name, values in steps.noise.items()}
        return Batches(
            columns | noise, steps.sizes[own].astype(_INT), steps.seeds[own].astype(_INT)
        )


def batch_of(step: Batches) -> Tensors:
    """Return one step's batch, without its padding."""
    rows = tf.maximum(step.sizes, 1)
    columns = {name: column[:rows] for name, column in step.columns.items()}
    mask = tf.cast(tf.range(rows) < step.sizes, tf.float32)
    return {**columns, "mask": mask, "seed": step.seeds}


def struct(values: Tree, leaf: Callable[[Any], Any] = lambda each: each) -> Any:
    """Return a tree with named fields where it has any, less the empty ones."""
    if isinstance(values, Mapping):
        named = {str(key): values[key] for key in sorted(values)}
    elif hasattr(values, "_asdict"):
        named = values._asdict()
    elif isinstance(values, tuple | list):
        return tuple(struct(each, leaf) for each in values)
    else:
        return leaf(values)
    return collections.OrderedDict((k, struct(v, leaf)) for k, v in named.items() if tree.leaves(v))


def restored(like: Tree, value: Any) -> Tree:
    """The inverse of `struct`."""
    return tree.unflatten(like, _leaves(value))


def type_of(specs: Tree) -> Any:
    """Return the TFF type of `struct` of a tree with these arrays or specs."""
    return tff.to_type(struct(specs, lambda each: tff.TensorType(each.dtype, list(each.shape))))


def ragged(spec: Any) -> ArraySpec:
    """Return the spec of any number of such arrays, stacked."""
    return ArraySpec((None, *spec.shape), spec.dtype)  # type: ignore[arg-type]


def zeros(specs: Tree) -> Tree:
    """Return arrays of zeros. An axis of any length has none."""
    return tree.map(lambda s: np.zeros([n or 0 for n in s.shape], s.dtype), specs)


def computation(function: Callable[..., Tree], *specs: Tree) -> tuple[Any, Tree]:
    """Return a function of trees as a TFF computation, and the specs of its result."""
    # TFF traces in a TensorFlow 1 graph, where a part's `a == b` would silently be False.
    graph, results = graphs.trace(function, specs)

    def call(arguments: Any = ()) -> Any:
        return struct(tree.unflatten(results, graph(*_leaves(arguments))))

    if not specs:
        return tff.tensorflow.computation(lambda: call()), results
    parameter = type_of(specs if len(specs) > 1 else specs[0])
    return tff.tensorflow.computation(lambda whole: call(whole), parameter), results


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | tuple | list):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(each)
    else:
        yield value
