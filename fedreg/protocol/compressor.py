"""Making a client's upload smaller."""

from collections.abc import Mapping

from fedreg.protocol.context import Context
from fedreg.protocol.options import option
from fedreg.protocol.parts import RunPart
from fedreg.protocol.records import ArraySpec, Noise, Tensors, Tree


class Compressor(RunPart):
    """Stands between any client update and any aggregator. It gets an update without statistics."""

    error_feedback: bool = option(
        False, "Let each client keep what was lost, and add it to its next update."
    )

    def init(self, ctx: Context, update: Tensors) -> Tree:
        """Return the state of a client that has sent nothing yet. `update` is one of zeros."""
        return ()

    def noise(self, ctx: Context, update: Mapping[str, ArraySpec]) -> Mapping[str, Noise]:
        """Declare arrays to draw for each client and round: `ctx.noise` in `compress`."""
        return {}

    def compress(self, ctx: Context, state: Tree, update: Tensors) -> tuple[Tensors, Tree]:
        """Return the update as the server decodes it, and the client's next state."""
        raise NotImplementedError

    def upload_bytes(self, ctx: Context, update: Mapping[str, ArraySpec]) -> int:
        """Return the size of one compressed update."""
        raise NotImplementedError
