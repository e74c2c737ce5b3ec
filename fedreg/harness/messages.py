"""What the command and a worker process tell each other, in messages and in a file of status.

The file says which round and which part's method the worker is in. Sending those would disturb a
short round's time, and a crash would lose them.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np

from fedreg.data.federated import Tested
from fedreg.saving import naming


class StartMessage(TypedDict):
    """What a new worker is told first."""

    backend: str
    device: str
    plugin: Mapping[str, str]
    """The back end's plugin, serialized."""
    fedreg: str
    """A hash of fedreg's source, which must be the worker's too."""
    python: str | None
    """As in `BackendEntry`."""


class RunRequest(TypedDict):
    """One run, for a worker to train."""

    plugins: list[Mapping[str, str]]
    config: dict[str, Any]
    seed: int
    rounds: int
    key: str
    """Of the run's fingerprint. Each checkpoint holds it."""
    data: dict[str, Any]
    """The names of the shared files."""
    tested: Tested
    init: str | None
    devices: str | None
    settings: str | None
    samples: int
    """How many samples to score a generator by."""
    directions: Mapping[str, str]
    saves_personal: bool
    beside_personal: bool
    seeds: tuple[int, int]
    """As in `Seeds`. They may be secret, so they are never saved."""
    transformed: Mapping[str, Any] | None
    """The arguments of `Transformed.opened`, if the data has a random transform."""
    is_inquiry: bool
    """If so, the worker only makes the model, and answers where it can run."""


class Assignment(NamedTuple):
    """All that a `WorkerProcess` needs for a job."""

    start: StartMessage
    request: RunRequest | None
    """None only to start the back end."""
    time_limit: float | None = None
    third_party: frozenset[int] = frozenset()
    """The third-party plugins that the worker loads for it, by identity."""
    third_party_parts: str = ""
    """To name if the worker is lost and can't say which part was at fault."""
    files: Sequence[str] = ()
    """The shared data that the worker needs."""


class WorkerEvent(NamedTuple):
    """What has happened in a worker since the last look."""

    kind: Literal[
        "idle",
        "ready",
        "begun",
        "evaluation",
        "checkpoint",
        "personal",
        "done",
        "skipped",
        "error",
        "quit",
    ]
    fields: dict[str, Any]
    attachment: bytes | None = None
    """Samples, or the final weights."""
    round: int = 0
    log: bytes = b""

    @property
    def is_last(self) -> bool:
        """Whether the run has ended."""
        return self.kind in ("done", "skipped", "error")

    @property
    def needs_reply(self) -> bool:
        """Whether the worker waits, with its clock stopped, until the command has answered."""
        return self.kind in ("begun", "evaluation", "checkpoint", "personal")


STATUS_FILE = "status"
_STATUS = np.dtype([("round", np.int64), ("part", "S2040")])


def mapped_status(scratch: Path) -> Any:
    """Map the file into the worker's memory. Windows can't delete it until that process ends."""
    return np.asarray(np.memmap(scratch / STATUS_FILE, _STATUS, "r+", shape=(1,)))


def clear_status(scratch: Path) -> None:
    """Write the file without ever shortening it, since a worker may have it mapped."""
    path = scratch / STATUS_FILE
    with naming(path), path.open("r+b" if path.exists() else "wb") as file:
        file.write(bytes(_STATUS.itemsize))


def read_status(scratch: Path) -> tuple[int, str]:
    """Return the round, and the words for the method, which are empty outside any."""
    (row,) = np.frombuffer((scratch / STATUS_FILE).read_bytes(), _STATUS)
    return int(row["round"]), row["part"].decode(errors="replace")
