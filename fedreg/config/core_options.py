"""The options that belong to fedreg itself, and to no plugin's part."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from fedreg.config.settings import OptionId
from fedreg.errors import InputError
from fedreg.protocol.options import Part, option


class RunOptions(Part):
    """How rounds are planned and run."""

    mode: Literal["federated", "central", "local"] = option(
        "federated", "central pools all rows in one client; local trains the first client alone."
    )
    local: str | None = option(
        None,
        "Weights that never leave a client, joined by +: patterns such as dense2/*, or the groups "
        "@head, @body, @batch-norm and @all.",
    )
    frozen: str | None = option(
        None, "Weights that never change and are never sent, named as for local."
    )
    class_weight: Literal["balanced"] | None = option(
        None, "balanced makes a client's classes count alike in its training loss."
    )
    clients_per_round: int | Literal["all"] = option(
        10,
        "Clients in each round. It is the expected number under Poisson sampling, and the number "
        "at work in asynchronous rounds.",
        at_least=1,
    )
    client_settings: Path | None = option(
        None,
        "Options that differ between the clients: a CSV with a column client and one for each, or "
        "values to deal in turn, as in epochs:1+2+5.",
    )
    client_dropout: float = option(
        0.0, "The chance that a client of the cohort never answers.", at_least=0, at_most=1
    )
    devices: Literal["lognormal"] | Path | None = option(
        None,
        "The clients' speeds, which start the simulated clock. They are drawn, or read from a CSV "
        "with the columns client, seconds_per_example and, if you like, up_mbps and down_mbps.",
    )
    seconds_per_example: float = option(
        0.01, "The median device's time to process one example.", above=0, at_most=1e6
    )
    up_mbps: float | None = option(
        5.0, "The median device's upload rate; with none it takes no time.", at_least=1e-6
    )
    down_mbps: float | None = option(
        20.0, "The median device's download rate, likewise.", at_least=1e-6
    )
    device_sigma: float = option(
        1.0,
        "The standard deviation of the logarithms of the devices' speeds and rates.",
        at_least=0,
        at_most=10,
    )
    deadline: float | None = option(
        None, "Simulated seconds after which a client counts as absent.", above=0
    )
    noise_seed: int | None = option(
        None,
        "Draws a private run's noise and cohorts, for anyone to repeat, and so to undo. With none, "
        "on your own data, they come from a secret in your cache.",
        at_least=0,
        below=2**32,
    )
    shuffle: bool = option(True, "Reorder a client's rows for each epoch. false keeps file order.")
    drop_last: bool = option(
        False, "Train without an epoch's short last batch, unless it is the only one."
    )
    init: Path | Mapping[str, Any] | None = option(
        None,
        "Some or all starting weights: an .npz, .safetensors or .pt file, or from Python a dict.",
    )
    execution: Literal["auto", "lanes", "sequential", "vectorized", "eager"] = option(
        "auto",
        "lanes is a thread for each core, sequential one thread, and vectorized many clients at "
        "once. eager is one thread without compiling. auto is lanes on a CPU, and "
        "vectorized on a GPU.",
    )
    padding: bool = option(
        True, "Let a back end pad short batches. false is slower, for a part that can't use a mask."
    )
    precision: Literal["float32", "tf32", "bfloat16"] = option(
        "float32",
        "Round the inputs of the clients' matrix products and convolutions, for speed on a GPU.",
    )


class BenchOptions(Part):
    """How long the harness runs, what it keeps, and how it scores."""

    rounds: int = option(200, "Rounds to run.", at_least=1, at_most=10**9)
    eval_every: int = option(
        10, "Rounds between evaluations; 0 for none but the last round's.", at_least=0
    )
    time_limit: float | None = option(None, "Seconds after which a run is failed.", above=0)
    checkpoint_every: int | Literal["auto"] = option(
        "auto",
        "Rounds between checkpoints; 0 for none but the last round's. auto is about 10 seconds.",
        at_least=0,
    )
    reuse: Literal["exact", "any-code", "none"] = option(
        "exact", "Which saved runs to reuse or continue. any-code ignores changes to the code."
    )
    score: str = option("last", "The evaluation that counts: last, best, or last:K for a mean.")
    target: float | None = option(None, "A score: report the rounds, time and bytes to reach it.")
    baseline: str | None = option(
        None, "The label, algorithm or aggregator to compare with; none means the first."
    )
    save_personal: bool = option(
        True, "Save each client's own weights, which fedreg predict needs."
    )
    tensorboard: bool = option(False, "Write each evaluation for TensorBoard too.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch(r"last|best|last:[1-9][0-9]{0,8}", self.score):
            raise InputError(
                f"score={self.score!r} is not valid: expected last, best, or last:K, such as "
                "last:5 for the mean of the last five evaluations."
            )


DRAWN_DEVICES = ("seconds_per_example", "up_mbps", "down_mbps", "device_sigma")
"""The options of `devices=lognormal`."""
CORE: dict[str, type[Part]] = {"run": RunOptions, "bench": BenchOptions}
"""Every run has these beside its parts, as if they were two more roles."""
WITH_A_FLAG = {
    "aggregator": OptionId("run", "aggregator"),
    "data": OptionId("task", "data"),
    "test_data": OptionId("task", "test_data"),
    "rounds": OptionId("bench", "rounds"),
}
"""The bare names that stay fedreg's even if a part has such an option, so that their flags work."""


def idle_without(options: Mapping[str, Any], name: str) -> str | None:
    """Return the setting that an option of the run needs to have any effect, if that is lacking."""
    if name in DRAWN_DEVICES and options.get("devices") != "lognormal":
        return "devices=lognormal"
    is_idle = name == "deadline" and not options.get("devices")
    return "devices=lognormal, or a file of devices" if is_idle else None


def require_device(device: str) -> str:
    """Return `device` if it names one."""
    devices = ("auto", "cpu", "gpu")
    if device not in devices:
        raise InputError(f"Unknown device {device!r}. Choose from: {', '.join(devices)}.")
    return device
