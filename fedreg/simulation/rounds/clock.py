"""The simulated clock: how long each client takes. Nothing ever sleeps."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg.config.core_options import RunOptions
from fedreg.errors import InputError
from fedreg.streams import Purpose, Streams

DIGITS = 9
"""Times are rounded to a nanosecond, so that 0.1 + 0.2 ties with 0.3."""
BYTES_IN_A_MEGABIT = 125_000


class Devices(NamedTuple):
    """Each training client's device. A link that costs no time has an infinite rate."""

    seconds_per_example: NDArray[Any]
    up_mbps: NDArray[Any]
    down_mbps: NDArray[Any]


def devices_of(options: RunOptions, ids: NDArray[Any], seed: int) -> Devices | None:
    """Draw or read a run's devices, if it has any. Data that is pooled lies on no device."""
    if options.devices is None and options.deadline:
        raise InputError("deadline does nothing without devices=lognormal, or a file of devices.")
    if options.devices is None or options.mode == "central":
        return None
    if isinstance(options.devices, Path):
        from fedreg.data.devices_file import read_devices  # pyarrow is slow to import.

        return Devices(**read_devices(options.devices, ids.tolist()))
    drawn = Streams(seed).at(Purpose.DEVICES).standard_normal((len(ids), 2))
    slowness, link = np.exp(options.device_sigma * drawn.T)
    up, down = ((rate or np.inf) * link for rate in (options.up_mbps, options.down_mbps))
    return Devices(options.seconds_per_example * slowness, up, down)


class Clock:
    """Times the clients' work. Without devices, all work takes no time."""

    def __init__(self, devices: Devices | None, deadline: float | None) -> None:
        self._devices, self.is_running = devices, devices is not None
        self.deadline = deadline if self.is_running else None

    def seconds(
        self, clients: NDArray[Any], bytes_down: Any, examples: NDArray[Any], bytes_up: Any
    ) -> NDArray[Any]:
        """Return the time that each client takes to download, process examples and upload."""
        if self._devices is None:
            return np.zeros(len(clients))
        speed, up, down = (each[clients] for each in self._devices)
        link = (bytes_down / down + bytes_up / up) / BYTES_IN_A_MEGABIT
        return np.asarray(np.round(speed * examples + link, DIGITS))

    def is_late(self, seconds: NDArray[Any]) -> NDArray[Any]:
        """Return whether each of these times misses the deadline."""
        return seconds > (self.deadline or np.inf)

    def wait(self, seconds: NDArray[Any]) -> float:
        """Return how long the server waits for clients that all start together."""
        return min(float(seconds.max(initial=0)), self.deadline or np.inf)


def later(time: float, seconds: float) -> float:
    """Return the time after some seconds."""
    return round(time + seconds, DIGITS)
