"""What the command and a worker process send each other. All of it is plain data."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypedDict

from fedreg.data.clients import Tested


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
    samples: int
    """How many samples to score a generator by."""
    directions: Mapping[str, str]
    saves_personal: bool
    beside_personal: bool
    seeds: tuple[int, int]
    """As in `Seeds`. They may be secret, so they are never saved."""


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
