"""Any algorithm's parts on TFF's federated core: broadcast, map and aggregate."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from fedreg import tree
from fedreg.engine.plan import ClientInputs
from fedreg.engine.program.records import ServerState, Shared, Sum
from fedreg.engine.program.round import Program
from fedreg.protocol import Array, Cohort, Tensors, Tree
from fedreg_tf import graphs
from fedreg_tff import inputs
from fedreg_tff.inputs import Batches, Client, Feeder, Server, batch_of, computation


class Sizes(NamedTuple):
    """A round's usable updates. A part that gets them all is traced for one such pair."""

    honest: Any
    colluding: Any


class Sent(NamedTuple):
    """What a client sends if the whole cohort is needed. It has one row if usable, else none."""

    update: Tensors
    weight: Array
    number: Array
    colludes: Array
    inputs: ClientInputs
    """What a streaming aggregator needs of the client's."""


class Outcome(NamedTuple):
    """What became of a round at the server."""

    served: Array
    rejected: Array
    forgery_is_finite: Array
    metrics: Tensors


class Lowering:
    """A program's computations."""

    def __init__(self, program: Program, feeder: Feeder) -> None:
        self._program, self._feeder = program, feeder
        self._state = state = tree.map(np.asarray, program.initial_state)
        self._open, shared = computation(
            lambda state, server: program.open(server.round, state), state, feeder.server_spec
        )
        self._shared = shared
        self._work, (self._sent, *_) = computation(
            self._client, shared, feeder.client_spec, program.client.initial_state
        )
        self._initial, _ = computation(lambda: state)

    def process(self, sizes: Sizes | None) -> tuple[Any, Any, Outcome]:
        """Return `initialize`, `next`, and the specs of its outcome.

        If the round's updates turn out not to have these `sizes`, it is not served.
        """
        feeder, received = self._feeder, self._sent
        aggregate: Callable[[Any], Any] = tff.federated_sum
        if sizes is not None:
            aggregate, received = self._concatenation(sizes)
        serve, (_, outcome) = computation(
            functools.partial(self._serve, sizes),
            self._state,
            feeder.server_spec,
            self._shared,
            received,
        )

        def one_round(state: Any, server: Any, clients: Any, client_states: Any) -> Any:
            shared = tff.federated_map(self._open, (state, server))
            done = tff.federated_map(
                self._work, (tff.federated_broadcast(shared), clients, client_states)
            )
            served = tff.federated_map(serve, (state, server, shared, aggregate(done[0])))
            return served[0], served[1], done[1], done[2]

        at_server = (self._state, feeder.server_spec)
        at_clients = (feeder.client_spec, self._program.client.initial_state)
        types = [tff.FederatedType(inputs.type_of(each), tff.SERVER) for each in at_server]
        types += [tff.FederatedType(inputs.type_of(each), tff.CLIENTS) for each in at_clients]
        initialize = tff.federated_computation(
            lambda: tff.federated_eval(self._initial, tff.SERVER)
        )
        return initialize, tff.federated_computation(one_round, *types), outcome

    def _client(self, shared: Shared, client: Client, state: Tree) -> Tree:
        program, inputs = self._program.client, client.inputs
        own = program.narrow(shared, inputs)
        carry = program.begin(own, state, inputs)
        for phase, batches in enumerate(client.phases):

            def step(
                at: Array, carry: Tree, phase: int = phase, batches: Batches = batches
            ) -> Tree:
                one = tree.map(lambda each: tf.gather(each, at), batches)
                return program.step(phase, own, carry, batch_of(one))

            carry = graphs.loop(tf.constant(0), tf.size(batches.sizes), step, carry)
        usable, term, report = program.end(own, state, carry, inputs)
        usable = tf.logical_and(usable, client.number >= 0)
        if program.streams:
            zero = tree.map(lambda spec: tf.zeros(spec.shape), self._program.sum_spec)
            return program.sum.add(zero, usable, term, inputs), report.summary, report.state
        colludes = inputs.attacks if program.attack.colludes else tf.constant(False)
        weight = report.summary[1]
        needed = ClientInputs({"aggregator": inputs.noise["aggregator"]}, {}, (), inputs.facts)
        sent = Sent(report.update, weight, client.number, colludes, needed)
        rows = tf.range(tf.cast(usable, tf.int32))
        return tree.map(lambda x: tf.gather(x[None], rows), sent), report.summary, report.state

    def _concatenation(self, sizes: Sizes) -> tuple[Callable[[Any], Any], Tree]:
        def join(some: Sent, more: Sent) -> Tree:
            return tree.map(lambda *each: tf.concat(each, 0), some, more)

        def report(sent: Sent) -> Tree:
            colluding = tf.reduce_sum(tf.cast(sent.colludes, tf.int32))
            found = [tf.size(sent.number) - colluding, colluding]
            # In the population's order. Rows of zeros make up the size, if that is the wrong one.
            rows = tf.concat([tf.argsort(sent.number), tf.fill([sum(sizes)], sum(found))], 0)
            rows = tf.ensure_shape(rows[: sum(sizes)], [sum(sizes)])
            padded = join(sent, tree.map(lambda x: tf.zeros((1, *x.shape[1:]), x.dtype), sent))
            fits = tf.reduce_all(tf.stack(found) == list(sizes))
            return tree.map(lambda each: tf.gather(each, rows), padded), fits

        sent = self._sent
        none = tff.tensorflow.computation(lambda: inputs.struct(inputs.zeros(sent), _of_any_length))
        joining, _ = computation(join, sent, sent)
        reporting, received = computation(report, sent)
        return lambda value: tff.federated_aggregate(
            value, none(), joining, joining, reporting
        ), received

    def _serve(
        self, sizes: Sizes | None, old: ServerState, server: Server, shared: Shared, received: Any
    ) -> tuple[ServerState, Outcome]:
        program, round = self._program, server.round
        is_finite = tf.constant(True)
        if sizes is None:
            served = program.server.is_served(received.updates)
        else:
            sent, served = received
            received = cohort = self._cohort(sizes, shared, sent)
            if all(sizes):
                for stacked in cohort.updates.values():
                    is_finite &= tf.reduce_all(tf.math.is_finite(stacked))
            if program.sums:
                received = self._summed(shared, cohort, sent.inputs, sum(sizes))
        proposal = program.server.apply(round, old, received, server.noise)
        metrics = dict(proposal.metrics)
        for phase, batches in enumerate(server.batches):
            for batch in batches:
                proposal = program.server.step(phase, round, proposal, batch)
                metrics |= proposal.metrics
        sound = program.server.is_sound(proposal)
        state, served, rejected = program.server.accept(old, proposal.state, served, sound)
        return state, Outcome(served, rejected, is_finite, metrics)

    def _cohort(self, sizes: Sizes, shared: Shared, sent: Sent) -> Cohort:
        """Return the usable updates, after any attackers have colluded."""
        client, cohort = self._program.client, Cohort(sent.update, sent.weight, sent.number)
        if all(sizes):
            honest = tf.argsort(tf.cast(sent.colludes, tf.int32), stable=True)[: sizes.honest]
            seen = tree.map(lambda each: tf.gather(each, honest), cohort)
            forged = client.attack.forge(sizes.colluding, shared.round, seen)
            updates = {
                name: tf.where(
                    tf.reshape(sent.colludes, [-1] + [1] * (len(own.shape) - 1)), forged[name], own
                )
                for name, own in sent.update.items()
                if name in forged
            }
            cohort = cohort._replace(updates=sent.update | updates)
        return cohort

    def _summed(self, shared: Shared, cohort: Cohort, needed: ClientInputs, count: int) -> Sum:
        client = self._program.client
        # A row of zeros is the first term, with no weight, so that there is a sum of none too.
        rows = tree.map(
            lambda x: tf.concat([tf.zeros((1, *x.shape[1:]), x.dtype), x], 0), (cohort, needed)
        )
        total = None
        for place in range(count + 1):
            one, inputs = tree.map(operator.itemgetter(place), rows)
            term = client.term(shared, one.updates, one.weights, inputs)
            total = client.sum.add(
                total or tree.map(tf.zeros_like, term), tf.constant(place > 0), term, inputs
            )
        assert total is not None
        return total


def _of_any_length(empty: Any) -> Array:
    return tf.compat.v1.placeholder_with_default(empty, (None, *empty.shape[1:]))
