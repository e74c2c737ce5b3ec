"""Each client's own model: the weights that it keeps, and what fine-tuning makes of them."""

import contextlib
import functools
import itertools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedreg import tree
from fedreg.data.federated import Clients
from fedreg.engine.executors.stacks import nbytes, on_host
from fedreg.engine.program.parts import Parts
from fedreg.engine.program.records import ServerState
from fedreg.engine.program.validation import require_among
from fedreg.errors import PartError
from fedreg.machine import cores
from fedreg.printing import some
from fedreg.protocol import Context, Kind, Server, Tensors, Tree
from fedreg.simulation.setup.build import CompiledRound, RoundBuilder
from fedreg.simulation.setup.client_settings import Settings
from fedreg.simulation.state import ClientStates, State, client_states, server_state

SEED = 0
GROUP_BYTES, MOST_CLIENTS = 256 << 20, 256
"""So many clients are fine-tuned at a time, if their weights take no more than so many bytes."""
FRESH = -1
"""In place of a training client's index: a client that has no training rows."""
_SHARED: dict[Kind, Kind] = {"local": "trainable", "local-statistic": "statistic"}


class PersonalModels:
    """Makes the training clients' models from a state, and changes nothing in it.

    A client first runs any phases that come `before_scoring`. `own_weights` then says which model
    it uses, and the evaluation may fine-tune that.
    """

    def __init__(
        self,
        builder: RoundBuilder,
        training: CompiledRound,
        ctx: Context,
        evaluation: Parts,
        clients: Clients,
        settings: Settings,
    ) -> None:
        """`evaluation` has the evaluation as its client update. Its phases are the fine-tuning."""
        assert clients.ids is not None
        self._builder, self._training, self._parts = builder, training, evaluation
        self._clients, self._ids, self._settings = clients, clients.ids.tolist(), settings
        self._program = program = training.program
        self._fresh = program.client.own_state(program.client.initial_state)
        kept, self._knows_itself = _own_weights(
            training, program.initial_state, self._fresh, FRESH, builder
        )
        # To the evaluation, a weight is local only if neither the server nor the client has it.
        kinds = {k: _SHARED.get(v, v) if k in kept else v for k, v in ctx.kinds.items()}
        size = max(1, nbytes(program.server.unfrozen(builder.weights)))
        self._group = min(len(clients), MOST_CLIENTS, max(cores(), GROUP_BYTES // size))
        self._ctx = replace(ctx, kinds=kinds, cohort_size=self._group)
        with evaluation.blame("client_update", "phases"):
            self._finetunes = bool(evaluation.client_update.phases(self._ctx))
        self._prepares = any(phase.before_scoring for phase in program.client.phases)
        self._prepared: tuple[Callable[[], State | None], list[Tree]] = lambda: None, []
        self._local = {k: builder.weights[k] for k, v in ctx.kinds.items() if v in _SHARED}
        self.has_global_model = not self._local and program.parts.client_update.has_global_model

    def has_trained(self, state: State, client: int) -> bool:
        """Return whether its rows have had a say in what a client keeps."""
        if client == FRESH or self._prepares or not self._program.client.keeps_state:
            return client != FRESH
        return client_states(state).get(self._ids[client], None) is not None

    def each(self, state: State, clients: Sequence[int]) -> Iterator[Tensors]:
        """Yield, for each of some clients, the weights that it uses in place of the server's."""
        server, states = server_state(state), self._states(state, clients)
        kept = (
            self._local | self._own(server, *each) for each in zip(states, clients, strict=True)
        )
        if not self._finetunes:
            yield from kept
            return
        tuning = self._finetuning.program
        # The state that it starts from outranks these, which only have to be there.
        idle = ServerState({**tuning.initial_state.weights, **state.weights}, (), ())
        whole = ({**state.weights, **own} for own in kept)
        models = ({name: each[name] for name in tuning.client.initial_state} for each in whole)
        yield from (
            self._local | each for each in self._after(self._finetuning, idle, clients, models)
        )

    def replaced(self, state: State, clients: Sequence[int]) -> Tensors:
        """Return those of the server's weights in whose place any of some clients has its own."""
        # Fine-tuning is slow, and changes the same weights for every client.
        models = self.each(state, clients[:1] if self._finetunes else clients)
        whole = {**self._builder.weights, **state.weights}
        return {name: whole[name] for own in models for name in own}

    def clusters(self, state: State, owners: Mapping[str, int]) -> dict[str, int]:
        """Return the `cluster_of` of some clients by id, if the client update has clusters."""
        parts = self._program.parts
        with parts.blame("client_update", "cluster_of"):
            if parts.client_update.cluster_of(self._fresh) is None:
                return {}
            found: Any = map(
                parts.client_update.cluster_of, self._states(state, [*owners.values()])
            )
            return dict(zip(owners, map(int, found), strict=True))

    def alike(self, state: State, owners: Mapping[str, int]) -> dict[str, int]:
        """Return, for some clients by id, a client that is known to have the same model."""
        if self._finetunes:
            return dict(owners)
        firsts: dict[int, int] = {}
        if clusters := self.clusters(state, owners):
            return {id: firsts.setdefault(each, owners[id]) for id, each in clusters.items()}
        return {
            id: c if self._knows_itself or self.has_trained(state, c) else FRESH
            for id, c in owners.items()
        }

    def _states(self, state: State, clients: Sequence[int]) -> Iterator[Tree]:
        """Yield each client's own state, as it is when the client is scored."""
        held = client_states(state)
        if not self._prepares:
            return (self._kept(held, client) for client in clients)
        # One evaluation asks several times, and each answer would take a pass over all the rows.
        if self._prepared[0]() is not state:
            everyone, server = range(len(self._ids)), server_state(state)._replace(aggregator=())
            kept = (self._kept(held, client) for client in everyone)
            prepared = list(self._after(self._preparing, server, everyone, kept))
            self._prepared = weakref.ref(state), prepared
        return (self._fresh if client == FRESH else self._prepared[1][client] for client in clients)

    def _kept(self, held: ClientStates, client: int) -> Tree:
        own = None if client == FRESH else held.get(self._ids[client], None)
        return self._fresh if own is None else self._program.client.own_state(on_host(own))

    def _after(
        self,
        compiled: CompiledRound,
        server: ServerState,
        clients: Sequence[int],
        states: Iterator[Tree],
    ) -> Iterator[Tree]:
        """Yield the states that a round leads to, for a few clients at a time."""
        for start in range(0, len(clients), self._group):
            group = clients[start : start + self._group]
            own = list(itertools.islice(states, len(group)))
            if places := [place for place, client in enumerate(group) if client != FRESH]:
                # Round 0 has streams of its own, so this never disturbs or repeats training's.
                plan = compiled.planner.plan(0, np.array(group)[places])
                output = compiled.engine.round(server, [own[place] for place in places], plan)
                for place, new in zip(places, output.client_states, strict=True):
                    own[place] = on_host(new)
            yield from own

    def _own(self, server: ServerState, state: Tree, client: int) -> Tensors:
        return own_weights(self._training, server, state, client, self._builder)

    @functools.cached_property
    def _finetuning(self) -> CompiledRound:
        return self._compiled(self._ctx, self._parts, False)

    @functools.cached_property
    def _preparing(self) -> CompiledRound:
        ctx = replace(self._program.ctx, cohort_size=self._group, precision="float32")
        return self._compiled(ctx, self._program.parts.for_clients_alone(), True)

    def _compiled(self, ctx: Context, parts: Parts, before_scoring: bool) -> CompiledRound:
        likely = [np.arange(self._group)]
        return self._builder.build(
            ctx,
            parts,
            self._clients,
            SEED,
            likely,
            settings=self._settings,
            before_scoring=before_scoring,
        )


def own_weights(
    training: CompiledRound, server: ServerState, state: Tree, client: int, builder: RoundBuilder
) -> Tensors:
    """Call the client update's `own_weights`, and check its result."""
    return _own_weights(training, server, state, client, builder)[0]


def _own_weights(
    training: CompiledRound, server: ServerState, state: Tree, client: int, builder: RoundBuilder
) -> tuple[Tensors, bool]:
    """Also return whether it may depend on who the client is."""
    program, backend = training.program, builder.backend
    state, facts = backend.put(state), training.planner.population.facts_of(max(client, 0))
    if client == FRESH:
        facts.counts[:] = 0
        facts.counts[0] = FRESH
    with backend.eagerly(), program.parts.blame("client_update", "own_weights"):
        identity = program.client.identity(backend.put(facts))
        ctx = replace(
            program.ctx, client=identity, server=Server(dict(server.weights), server.server)
        )
        own = dict(identity.update.own_weights(ctx, dict(server.weights), state))
        require_among("the result", builder.weights, own)
    return own, identity.is_consulted


def unused_weights_notes(
    training: CompiledRound, builder: RoundBuilder, is_personal: bool
) -> list[str]:
    """Say so if the score doesn't use what clients keep, where a reader might think that it did."""
    program = training.program
    state, own = program.client.own_state(program.client.initial_state), {}
    if not tree.leaves(state):
        return []
    with contextlib.suppress(PartError):  # It is for a personal evaluation to refuse.
        own = own_weights(training, program.initial_state, state, FRESH, builder)
    if own and not is_personal:
        return [
            f"Each client keeps its own {some(list(own), most=4)}, which this score doesn't use."
        ]
    if is_personal and not own and not program.parts.client_update.has_own_model:
        return [
            "This score doesn't use what each client keeps. If that is its personal model, return "
            "it from the client update's own_weights."
        ]
    return []
