"""The built-in shifts, which give the clients different features."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fedreg import InputError
from fedreg.protocol import Context, Shift, option


class Rotate(Shift):
    """Turn the clients' images by different angles, as Ghosh et al. (2020) do."""

    angles: Literal[2, 4] = option(
        4, "The angles that share the full circle. Clients get them in turn."
    )

    def notes(self, ctx: Context) -> list[str]:
        angles = ", ".join(str(360 * each // self.angles) for each in range(self.angles))
        return [f"The clients' images are turned by these degrees in turn: {angles}."]

    def apply(
        self, x: NDArray[Any], client: int, clients: int, rng: np.random.Generator
    ) -> NDArray[Any]:
        if x.ndim < 3 or (self.angles == 4 and x.shape[1] != x.shape[2]):
            raise InputError(
                f"shift=rotate needs images, and square ones unless angles=2, but an example has "
                f"the shape {x.shape[1:]}. Set input_shape, or try shift=noise."
            )
        return np.rot90(x, client * 4 // self.angles, axes=(1, 2))


class AddNoise(Shift):
    """Add normal noise, which grows from the first client to the last (Li et al., 2022)."""

    shift_deviation: float = option(
        0.3, "The last client's standard deviation, where pixels run from 0 to 1.", above=0
    )

    def apply(
        self, x: NDArray[Any], client: int, clients: int, rng: np.random.Generator
    ) -> NDArray[Any]:
        noise = (
            self.shift_deviation * (client + 1) / clients * rng.standard_normal(x.shape, np.float32)
        )
        if x.dtype == np.uint8:
            return np.asarray(np.clip(np.round(x + 255 * noise), 0, 255), np.uint8)
        if x.dtype.kind != "f":
            raise InputError("shift=noise needs numbers or pixels, but these inputs are ids.")
        return np.asarray(x + noise, x.dtype)


BY_NAME = {"rotate": Rotate, "noise": AddNoise}
