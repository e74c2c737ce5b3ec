"""The user's own examples."""

from collections.abc import Mapping
from typing import Any, ClassVar

from fedreg.data import FileTask, TextTask
from fedreg_standard.tasks.generation import Generative


class Classification(FileTask):
    """Predict the classes of your own data, given with --data."""


class Regression(FileTask):
    """Predict a number from your own data, given with --data."""

    kind = "regression"
    defaults: ClassVar[Mapping[str, Any]] = {"run.model": "mlp", "client_update.client_lr": 0.01}


class Generation(FileTask, Generative):
    """Generate examples like your own, given with --data. Labels are optional."""


class Text(TextTask):
    """Classify your own texts, given with --data, or without labels predict each next token."""

    defaults: ClassVar[Mapping[str, Any]] = {
        "run.model": "transformer",
        "bench.rounds": 50,
        "client_update.batch_size": 16,
        "client_update.client_optimizer": "adam",
        "client_update.client_lr": 0.003,
    }
