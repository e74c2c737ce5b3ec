"""The record of a run, as results.json holds it and `Results.runs` gives it.

These are typed dicts, since users read them as plain dicts. A run that never got far enough to
have `data` or `timing` has an empty dict there.
"""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

Status: TypeAlias = Literal["ok", "diverged", "failed", "skipped"]
Evaluation: TypeAlias = dict[str, Any]
"""One row of a run's history: the round, the metrics by name, and the costs so far."""

SCORING = ("score", "target", "baseline")
"""The options that change how results are shown, but no run."""
SAVING = ("checkpoint_every", "reuse", "save_personal", "tensorboard")
"""The options that change what is read from the disk or written to it, but no figure."""
BOOKKEEPING = (*SCORING, *SAVING, "eval_every", "time_limit")
"""The options that have no effect on a run's weights."""


class Machine(TypedDict):
    """Where something ran."""

    platform: str
    processor: str
    cores: int
    python: str
    numpy: str
    fedreg: str


class Shard(TypedDict):
    """One share of a study, and what all the shares are to run."""

    number: int
    count: int
    study: str
    """A hash that all of a study's shards have."""
    rows: list[str]
    """The name of each of the whole study's rows."""
    owners: list[list[int]]
    """By row and by seed, the shard that runs it."""


class Source(TypedDict):
    """What a folder holds to repeat its study."""

    folder: str | None
    """That of its study file. None if there is an `obstacle`."""
    obstacle: str | None
    has_code: bool
    data: list[str]
    """The settings that name the files which it needs from outside."""


class Environment(Machine):
    """The command that made some results."""

    started: str
    command: str
    study: str | None
    plugins: list[dict[str, str]]
    libraries: NotRequired[list[str]]
    """All that the command and its runs imported, as `NAME==VERSION`."""
    source: NotRequired[Source]
    shard: NotRequired[Shard]


class Segment(Machine):
    """One process's work on a run. A resumed run has several. A back end may add more fields."""

    after_round: int
    contended: bool
    device_name: str
    precision: str
    versions: dict[str, str]
    execution: str
    threads: int


class DataSummary(TypedDict):
    """The data that a run had."""

    partition: str
    alpha: NotRequired[float]
    shards_per_client: NotRequired[int]
    clients: int
    train_examples: int
    test_examples: int
    test_clients: int | None
    classes: int
    notes: list[str]
    sha256: str
    source_sha256: str
    init_sha256: NotRequired[str]
    devices_sha256: NotRequired[str]
    settings_sha256: NotRequired[str]
    server_examples: NotRequired[int]


class SavedSpread(TypedDict):
    """The content of partition.json: some of the training clients, from the largest down."""

    clients: int
    """How many there are in all."""
    ids: list[str]
    sizes: list[int]
    counts: list[list[int]] | None
    """By client, its rows in each of the `groups` of labels."""
    groups: list[str]


class Scoring(TypedDict):
    """The values of the options in `SCORING`."""

    score: str
    target: float | None
    baseline: str | None


class Timing(TypedDict):
    """How long a run took."""

    compile_s: float
    round_ms: float
    train_s: float
    eval_s: float
    contended: bool


class PrivacyTerms(TypedDict):
    """What a run's epsilon means."""

    delta: float
    accountant: str
    neighbours: str
    unit: NotRequired[Literal["row"]]
    """It is there if an epsilon is for one row of a client's, and not for the whole client."""
    max_epsilon: float | None
    target_epsilon: NotRequired[float]
    target_rounds: NotRequired[int | None]
    """Under privacy for each row, the rounds that any client's target lasts for."""
    noise_multiplier: NotRequired[float]
    """The one that `target_epsilon` took."""
    is_secret: NotRequired[bool]
    """Whether the noise and the cohorts came from the user's secret, and not from a seed."""
    void: NotRequired[str]
    """Why the run has no guarantee, whatever its noise."""


class Trial(TypedDict):
    """One setting's mean score on validation data, over the seeds that were ok."""

    setting: dict[str, Any]
    score: float | None
    ok: int


class Tuning(TypedDict):
    """How a run's setting was chosen."""

    backend: str
    chosen: dict[str, Any] | None
    trials: list[Trial]


class RunRecord(TypedDict):
    """One run."""

    id: str | None
    label: str | None
    algorithm: str
    mirrors: str | None
    aggregator: str
    backend: str
    task: str
    seed: int
    seeds: int
    device: str | None
    status: Status
    error: str | None
    options: dict[str, Any]
    given: dict[str, Any]
    data_keys: NotRequired[list[str]]
    """Those of `given` that are the task's or the partition's."""
    rates: NotRequired[list[str]]
    """The keys of the learning rates that it trains with."""
    row: NotRequired[int]
    """In a shard, the place of its row in the whole study."""
    tuning: Tuning | None
    weighted: bool | None
    equal_weights: NotRequired[bool]
    """Whether the client update gives all clients the same weight."""
    smooth: NotRequired[bool]
    random: NotRequired[bool]
    """Whether the model draws the framework's own random numbers."""
    own_loss: NotRequired[str | None]
    """The class that defines the model's loss, unless that is the usual one."""
    asynchronous: NotRequired[bool]
    data: DataSummary
    rounds: int
    scores: list[str]
    better: str | None
    is_share: NotRequired[bool]
    """Whether the main metric runs from 0 to 1."""
    scoring: Scoring
    score: float | None
    reached: dict[str, float] | None
    metrics: dict[str, float | None]
    history: list[Evaluation]
    initial: NotRequired[Evaluation | None]
    """The evaluation before the first round, where the curves start."""
    counters: dict[str, int]
    timing: Timing
    privacy: PrivacyTerms | None
    pooled: NotRequired[list[str] | None]
    """What was computed from all clients' data, which voids any epsilon. None if it is unknown."""
    notes: list[str]
    started: str | None
    machine: Machine
    runtime: dict[str, Any]
    code: str | None
    stints: list[Segment]
    weights: str | None
    picture: str | None
    clients_file: NotRequired[str | None]
    scored_by: NotRequired[list[Any]]
    """In a report, all that decided which rows were scored, if not all were."""
    folder: NotRequired[str]
    """The name of its folder in a report that merges several. This and `home` are never saved."""
    home: NotRequired[str]
    """The path that `weights` and the other files start from."""
    missing: NotRequired[str | None]
    """In a report, a sentence on the runs that its study lacks. This is never saved."""


class Outcome(TypedDict, total=False):
    """The fields of a record that running fills in. Runs that differ in no other share them."""

    id: str | None
    device: str | None
    status: Status
    error: str | None
    rounds: int
    metrics: dict[str, float | None]
    history: list[Evaluation]
    initial: Evaluation | None
    counters: dict[str, int]
    timing: Timing
    notes: list[str]
    started: str | None
    machine: Machine
    runtime: dict[str, Any]
    code: str | None
    stints: list[Segment]
    weights: str | None
    picture: str | None
    clients_file: str | None
    own_loss: str | None
    libraries: list[str]
    """These go to the study's `Environment`, and not to the record."""


def option_of(run: RunRecord, role: str, name: str) -> Any:
    """Return an option's value. Its key has the role only if another part has that name too."""
    options = run["options"]
    return options.get(f"{role}.{name}", options.get(name))


def is_key_for(key: str, names: tuple[str, ...]) -> bool:
    """Return whether a saved key, with or without its algorithm and part, has one of some names."""
    return key.rpartition(".")[2] in names


def written(settings: Mapping[str, Any]) -> list[str]:
    """Return settings as `--set` takes them."""
    return [f"{key}={_spelt(value)}" for key, value in settings.items()]


def _spelt(value: Any) -> str:
    return str(value).lower().replace("e+", "e") if isinstance(value, bool | float) else str(value)
