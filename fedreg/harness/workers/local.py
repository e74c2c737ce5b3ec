"""This machine's workers, which start while the command reads the data."""

from collections.abc import Callable
from pathlib import Path
from typing import Self

from fedreg import machine
from fedreg.errors import InputError
from fedreg.harness.messages import StartMessage
from fedreg.harness.workers.debugging import WorkerThread
from fedreg.harness.workers.process import WorkerProcess, interpreter


class LocalWorkers:
    """So many workers. With several, each has a GPU of its own if there are any."""

    def __init__(
        self, count: int, device: str, folder: Path, say: Callable[[str], None], debug: bool = False
    ) -> None:
        self._device, self._say, kind = device, say, WorkerThread if debug else WorkerProcess
        self._gpus = [] if device == "cpu" else list(machine.gpus())
        if 0 < len(self._gpus) < count:
            say(f"With one run a GPU, {len(self._gpus)} go at a time. For more, add --device cpu.")
        places = (self._gpus[:count] if count > 1 else []) or [""] * count
        self.workers = [kind(folder / f"worker-{n}", folder, gpu) for n, gpu in enumerate(places)]
        self._used: dict[str, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self.workers:
            worker.stop()

    def start(self, start: StartMessage) -> None:
        """Have the workers import a back end, unless its environment may first have to be made."""
        for worker in self.workers[: 0 if start["python"] else machine.cores()]:
            worker.warm_up(start)

    def device_of(self, start: StartMessage) -> str:
        """Return the device that a back end will use, or `auto` where no GPU is known of."""
        name = start["backend"]
        if name not in self._used:
            interpreter(start["python"], self._say)
            self._used[name] = self._device
            try:
                if self._device == "gpu" or self._gpus:
                    self._used[name] = self.workers[0].started_device(start)
            except InputError:
                if self._device == "gpu":  # Otherwise its own runs fail, and the others go on.
                    raise
        return self._used[name]
