"""Each client's own model: the weights that it keeps, and what fine-tuning makes of them."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fedreg import tree
from fedreg.data.clients import Clients
from fedreg.data.labels import some
from fedreg.engine.executors.stacks import nbytes, on_host
from fedreg.engine.program.parts import Parts
from fedreg.engine.program.records import ServerState
from fedreg.engine.program.round import Program
from fedreg.engine.program.validation import require_among
from fedreg.errors import PartError
from fedreg.machine import cores
from fedreg.protocol import Context, Kind, Tensors, Tree
from fedreg.simulation.setup.build import CompiledRound, RoundBuilder
from fedreg.simulation.state import State, client_states

SEED = 0
GROUP_BYTES, MOST_CLIENTS = 256 << 20, 256
"""So many clients are fine-tuned at a time, if their weights take no more than so many bytes."""
FRESH = -1
"""In place of a training client's index: a client that has no training rows."""
_SHARED: dict[Kind, Kind] = {"local": "trainable", "local-statistic": "statistic"}


class PersonalModels:
    """Makes the training clients' models from a state, and changes nothing in it."""

    def __init__(
        self,
        builder: RoundBuilder,
        training: Program,
        ctx: Context,
        evaluation: Parts,
        clients: Clients,
    ) -> None:
        """`evaluation` has the evaluation as its client update. Its phases are the fine-tuning."""
        assert clients.ids is not None
        self._builder, self._training, self._parts = builder, training, evaluation
        self._clients, self._ids = clients, clients.ids.tolist()
        kept = self._own(training.initial_state.weights, training.client.initial_state)
        # To the evaluation, a weight is local only if neither the server nor the client has it.
        kinds = {k: _SHARED.get(v, v) if k in kept else v for k, v in ctx.kinds.items()}
        size = max(1, nbytes(training.server.unfrozen(builder.weights)))
        group = min(len(clients), MOST_CLIENTS, max(cores(), GROUP_BYTES // size))
        self._ctx = replace(ctx, kinds=kinds, cohort_size=group)
        with evaluation.blame("client_update", "phases"):
            self.finetunes = bool(evaluation.client_update.phases(self._ctx))
        self._local = {k: builder.weights[k] for k, v in ctx.kinds.items() if v in _SHARED}
        self.has_global_model = not self._local

    def has_trained(self, state: State, client: int) -> bool:
        """Return whether training has had a say in what a client keeps."""
        if client == FRESH or not self._training.client.keeps_state:
            return client != FRESH
        return client_states(state).get(self._ids[client], None) is not None

    def each(self, state: State, clients: Sequence[int]) -> Iterator[Tensors]:
        """Yield, for each of some clients, the weights that it uses in place of the server's."""
        held, initial = client_states(state), self._training.client.initial_state

        def kept(client: int) -> Tensors:
            own = initial if client == FRESH else held.get(self._ids[client], initial)
            return self._local | self._own(state.weights, on_host(own))

        if not self.finetunes:
            yield from map(kept, clients)
            return
        program, planner, engine = self._finetuning
        # The state that it starts from outranks these, which only have to be there.
        server = ServerState({**program.initial_state.weights, **state.weights}, (), ())
        for start in range(0, len(clients), self._ctx.cohort_size):
            group = clients[start : start + self._ctx.cohort_size]
            whole = [{**state.weights, **kept(client)} for client in group]
            models = [{name: each[name] for name in program.client.initial_state} for each in whole]
            if places := [place for place, client in enumerate(group) if client != FRESH]:
                # Round 0 has streams of its own, so this never disturbs or repeats training's.
                plan = planner.plan(0, np.array(group)[places])
                output = engine.round(server, [models[place] for place in places], plan)
                for place, tuned in zip(places, output.client_states, strict=True):
                    models[place] = on_host(tuned)
            yield from (self._local | each for each in models)

    def _own(self, weights: Tensors, state: Tree) -> Tensors:
        own = self._builder.backend.put(self._training.client.own_state(state))
        return own_weights(self._training, weights, own, self._builder)

    @functools.cached_property
    def _finetuning(self) -> CompiledRound:
        likely = [np.arange(self._ctx.cohort_size)]
        return self._builder.build(self._ctx, self._parts, self._clients, SEED, likely)


def own_weights(training: Program, weights: Tensors, state: Tree, builder: RoundBuilder) -> Tensors:
    """Call the client update's `own_weights`, and check its result."""
    parts = training.parts
    with builder.backend.eagerly(), parts.blame("client_update", "own_weights"):
        own = dict(parts.client_update.own_weights(training.ctx, dict(weights), state))
        require_among("the result", builder.weights, own)
    return own


def unused_weights_notes(training: Program, builder: RoundBuilder, is_personal: bool) -> list[str]:
    """Say so if the score doesn't use what clients keep, where a reader might think that it did."""
    state, own = training.client.own_state(training.client.initial_state), {}
    if not tree.leaves(state):
        return []
    with contextlib.suppress(PartError):  # It is for a personal evaluation to refuse.
        own = own_weights(training, training.initial_state.weights, state, builder)
    if own and not is_personal:
        return [
            f"Each client keeps its own {some(list(own), most=4)}, which this score doesn't use."
        ]
    if is_personal and not own:
        return [
            "This score doesn't use what each client keeps. If that is its personal model, return "
            "it from the client update's own_weights."
        ]
    return []
