"""A run's evaluations as a log that TensorBoard shows."""

import importlib.util
import time
from collections.abc import Iterable
from pathlib import Path

from fedreg.errors import InputError
from fedreg.results.record import BOOKKEEPING, Evaluation, RunRecord, is_key_for, option_of, written
from fedreg.saving import naming, safe

FOLDER, FILES = "tensorboard", "events.out.tfevents.{}.fedreg"


def require_installed() -> None:
    """Refuse to go on without TensorBoard."""
    if importlib.util.find_spec("tensorboard") is None:
        raise InputError("--tensorboard needs TensorBoard. Install fedreg's extra 'tensorboard'.")


class Log:
    """One run's. It does nothing unless the run has the option `tensorboard`."""

    def __init__(self, out: Path, run: RunRecord, id: str) -> None:
        self._is_on = option_of(run, "bench", "tensorboard") is True
        given = {k: v for k, v in run["given"].items() if not is_key_for(k, (*BOOKKEEPING, "data"))}
        row = safe(run["label"] or "-".join([run["algorithm"], *written(given)]))
        folder = out / FOLDER / option_of(run, "task", "score_on") / row / id
        self._path = folder / FILES.format(time.time_ns())

    def start(self, history: Iterable[Evaluation]) -> None:
        """Begin with the evaluations so far, in place of any that an earlier try wrote."""
        if not self._is_on:
            return
        self._path.parent.mkdir(parents=True, exist_ok=True)
        for old in self._path.parent.glob(FILES.format("*")):
            old.unlink()
        self._append(file_version="brain.Event:2")
        for row in history:
            self.add(row)

    def add(self, row: Evaluation) -> None:
        """Add an evaluation, with its round as the step."""
        if self._is_on:
            figures = {name: each for name, each in row.items() if each is not None}
            step = figures.pop("round")
            values = [{"tag": name, "simple_value": each} for name, each in figures.items()]
            self._append(step=step, summary={"value": values})

    def _append(self, **fields: object) -> None:
        # Its own file writer would import TensorFlow.
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        with naming(self._path), self._path.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())
