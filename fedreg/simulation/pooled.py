"""Listing what a run takes from all its clients' data at once, which voids an epsilon."""

from fedreg.config.run_config import RunConfig
from fedreg.simulation.loaded_task import LoadedTask

_CLASSES = "the list of classes (set class_names)"
_LABEL_SCALE = (
    "the label's mean and standard deviation (use a model that ignores ctx.data.label_mean and "
    "label_scale)"
)


def pooled_of(config: RunConfig, task: LoadedTask) -> list[str]:
    """Return each such thing, with the way to avoid it in brackets."""
    found = list(task.dataset.pooled)
    if task.has_pooled_classes:
        found.append(_CLASSES)
    if _may_use_label_scale(config, task):
        found.append(_LABEL_SCALE)
    return found


def _may_use_label_scale(config: RunConfig, task: LoadedTask) -> bool:
    """Every model is told the scale of labels that are numbers. Only a regression lists that."""
    dataset, kind = task.dataset, task.task.kind
    labels = dataset.train.columns.get("y")
    if labels is None or labels.dtype.kind != "f" or dataset.scaling != "pooled":
        return False
    if kind in ("ratings", "generation"):  # The built-in models of these don't train with it.
        return not config.parts["model"].is_built_in
    return kind != "regression"
