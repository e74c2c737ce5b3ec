"""TensorFlow Federated as a back end."""

from collections.abc import Sequence
from typing import Any, Literal

try:
    import tensorflow_federated as tff
except ModuleNotFoundError as error:
    raise ImportError(
        "TFF has an environment of its own. fedreg.bench uses it by itself. For anything else, "
        "start Python with: python -m fedreg_tff"
    ) from error

from fedreg import InputError
from fedreg.engine.backend import Engine
from fedreg.engine.plan import PhaseShape
from fedreg.engine.program.round import Program
from fedreg.protocol import Model, Tensors
from fedreg_tf.backend import TensorFlowBackend
from fedreg_tff import reference
from fedreg_tff.engine import LoweredEngine
from fedreg_tff.reference.engine import ReferenceEngine


class FederatedBackend(TensorFlowBackend):
    """TensorFlow's parts, trained by TFF's executor on the CPU."""

    shares_programs = runs_host_clients = False

    def __init__(self, device: Literal["auto", "cpu", "gpu"], owns_process: bool) -> None:
        if device == "gpu":
            raise InputError("It runs on the CPU only. Use --device cpu or auto.")
        super().__init__("cpu", owns_process)

    def describe(self) -> dict[str, Any]:
        found = super().describe()
        return found | {"versions": {"tff": tff.__version__, **found["versions"]}}

    def precisions(self, model: Model) -> Sequence[str]:
        return ["float32"]

    def engine(
        self, program: Program, examples: Tensors, phases: Sequence[PhaseShape], execution: str
    ) -> Engine:
        update = program.parts.client_update
        if update.evaluates:  # Scoring is no part of what is compared, and TFF would be slow at it.
            scoring: Engine = super().engine(program, examples, phases, execution)
            return scoring
        is_own = isinstance(update, tuple(reference.CLIENT_UPDATES.values()))
        return (ReferenceEngine if is_own else LoweredEngine)(program, examples, phases)
