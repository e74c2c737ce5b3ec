"""TFF's own algorithms, on our cohorts, batches and initial weights."""

import collections
import functools
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from fedreg import tree
from fedreg.engine import NotOnBackend
from fedreg.engine.backend import RoundOutput
from fedreg.engine.plan import PhaseShape, Plan
from fedreg.engine.program.records import ServerState, Status, Summaries
from fedreg.engine.program.round import Program
from fedreg.protocol import Tensors, Tree
from fedreg_standard import ServerSGD
from fedreg_standard.aggregators.averages import WeightedMean
from fedreg_tff import reference
from fedreg_tff.engine import OnRuntime
from fedreg_tff.inputs import Client
from fedreg_tff.reference import models


class ReferenceEngine(OnRuntime):
    """Runs a `tff.learning.templates.LearningProcess`. The parts give only their options."""

    def __init__(self, program: Program, examples: Tensors, phases: Sequence[PhaseShape]) -> None:
        started = time.perf_counter()
        _require_plain(program)
        super().__init__(program, examples, phases)
        ctx, self._weights = program.ctx, tree.map(np.asarray, program.initial_state.weights)
        self._names = [sorted(ctx.select(self._weights, kind)) for kind in ("trainable", "frozen")]
        self._process = self._build()
        with self.runtime.installed():
            self._blank = self._process.initialize()
        # TFF compiles at the first call.
        self._next(program.initial_state, 0, [self.feeder.nobody])
        self.compile_s = time.perf_counter() - started

    def round(self, state: ServerState, client_states: Sequence[Tree], plan: Plan) -> RoundOutput:
        program, clients = self.program, self.feeder.clients(plan)[: len(plan.clients)]
        summaries = np.zeros((len(clients), *program.report_spec.summary.shape), np.float32)
        status, _, totals, counts = Summaries.of(summaries)
        status[:] = Status.EMPTY
        # TFF would give a client without a step a weight under `uniform`, so only these go to it.
        working = [member for member, each in enumerate(clients) if len(each.phases[-1].sizes)]
        if not working:
            return RoundOutput(state, summaries, client_states, False, False, {})
        new, measured = self._next(state, plan.round, [clients[member] for member in working])
        # TFF tells how many updates were finite, and their loss, but not whose they were.
        usable = int(measured["aggregator"]["mean_weight"]["usable"])
        status[working[:usable]] = Status.USABLE
        status[working[usable:]] = Status.DROPPED
        if not usable:
            return RoundOutput(state, summaries, client_states, False, False, {})
        loss = working[0], program.metric_names.index("loss")
        totals[loss] = measured["client_work"]["train"]["mean_loss"]
        counts[loss] = 1
        is_finite = all(np.isfinite(each).all() for each in tree.leaves(new))
        sound = is_finite and not measured["finalizer"]["update_non_finite"]
        new, served, rejected = program.server.accept(state, new, True, sound)
        return RoundOutput(new, summaries, client_states, served, rejected, {})

    def _build(self) -> Any:
        parts: Any = self.program.parts
        client, server, sgd = (
            parts.client_update,
            parts.server_update,
            tff.learning.optimizers.build_sgdm,
        )
        local = self.feeder.nobody.inputs.noise["client_update"]
        element = self._dataset(0, self.feeder.nobody).element_spec
        arguments = self.program.ctx, self._weights | local, element
        with parts.blame("model", "apply"):
            loss = models.traced_loss(*arguments)
        counting = tff.aggregators.add_measurements(
            tff.aggregators.SumFactory(), client_measurement_fn=_count_usable
        )
        mean = tff.aggregators.MeanFactory(weight_sum_factory=counting)
        weightings = tff.learning.ClientWeighting
        common = {
            "client_optimizer_fn": sgd(client.client_lr, client.client_momentum or None),
            "server_optimizer_fn": sgd(server.server_lr, server.server_momentum or None),
            "client_weighting": weightings.UNIFORM
            if client.weighting == "uniform"
            else weightings.NUM_EXAMPLES,
        }
        if isinstance(client, reference.ReferenceFedAvg):
            model = functools.partial(models.Averaged, *arguments, loss)
            return tff.learning.algorithms.build_weighted_fed_avg(
                model, model_aggregator=mean, **common
            )
        return tff.learning.algorithms.build_fed_recon(
            functools.partial(models.Reconstructed, *arguments, loss),
            loss_fn=lambda: models.predicted_loss,
            metrics_fn=models.loss_metrics,
            reconstruction_optimizer_fn=sgd(client.recon_lr),
            dataset_split_fn=_by_phase,
            model_aggregator_factory=mean,
            **common,
        )

    def _dataset(self, round: int, client: Client) -> Any:
        """Return a client's batches of all phases, each marked with whether it is of the last."""
        columns, sizes, seeds = tree.map(lambda *each: np.concatenate(each), *client.phases)
        is_query = np.arange(len(sizes)) >= len(sizes) - len(client.phases[-1].sizes)
        fields = {"size": sizes, "seed": seeds, "is_query": is_query}
        fields |= {"x": collections.OrderedDict(columns), "round": np.full_like(sizes, round)}
        update = self.program.parts.client_update
        if isinstance(update, reference.ReferenceReconstruction):
            for name, start in update.fresh_local(client.inputs.noise["client_update"]).items():
                fields[models.START + name] = np.broadcast_to(start, (len(sizes), *np.shape(start)))
        return tf.data.Dataset.from_tensor_slices(collections.OrderedDict(sorted(fields.items())))

    def _next(
        self, state: ServerState, round: int, clients: Sequence[Client]
    ) -> tuple[ServerState, Any]:
        (trainable, _), finalizer = self._names, self._blank.finalizer.copy()
        weights = ([np.asarray(state.weights[name]) for name in names] for names in self._names)
        if state.server:
            finalizer["accumulator"] = [np.asarray(state.server[name]) for name in trainable]
        theirs = self._blank._replace(
            global_model_weights=tff.learning.models.ModelWeights(*weights), finalizer=finalizer
        )
        with self.runtime.installed():
            output = self._process.next(theirs, [self._dataset(round, each) for each in clients])
        new = dict(zip(trainable, output.state.global_model_weights.trainable, strict=True))
        momentum = dict(zip(trainable, output.state.finalizer.get("accumulator", ()), strict=False))
        return ServerState(state.weights | new, momentum, state.aggregator), output.metrics


def _count_usable(weights: Any) -> Any:
    is_usable = tff.tensorflow.computation(lambda weight: tf.cast(weight > 0, tf.int32))
    count = tff.federated_sum(tff.federated_map(is_usable, weights))
    return tff.federated_zip(collections.OrderedDict(usable=count))


def _by_phase(batches: Any) -> tuple[Any, Any]:
    return batches.filter(lambda b: ~b["is_query"]), batches.filter(lambda b: b["is_query"])


def _require_plain(program: Program) -> None:
    """Refuse what TFF's process would pass over in silence."""
    parts: Any = program.parts
    client, server, kinds = parts.client_update, parts.server_update, program.ctx.kinds.values()
    is_sgd = type(server) is ServerSGD
    lacks = {
        "another aggregator than mean": type(parts.aggregator) is not WeightedMean,
        "another server update than server-sgd": not is_sgd,
        "client_settings": parts.differing,
        "another loss": parts["loss"],
        "an attack": program.client.attack.count,
        **dict.fromkeys([*parts.staged("batch"), *parts.staged("update")], True),
        "client_optimizer or gradient_clip": client.client_optimizer != "sgd"
        or client.gradient_clip,
        "labels for tokens": program.ctx.data.has_token_labels,
        "weight_decay": client.weight_decay,
        "a schedule": client.client_lr_schedule != "constant"
        or (is_sgd and server.server_lr_schedule != "constant"),
        "a function for weighting": callable(client.weighting),
        "a model with statistics": "statistic" in kinds or "local-statistic" in kinds,
        "a model with local weights": "local" in kinds
        and isinstance(client, reference.ReferenceFedAvg),
    }
    if asked := [what for what, is_asked in lacks.items() if is_asked]:
        raise NotOnBackend(f"TFF's own algorithm can't take {asked[0]}. fedreg's can, on tff too.")
