"""From a task's data as it was read to the scaled rows that a run trains and is scored on."""

from dataclasses import replace

import numpy as np

from fedreg.data.holdout import with_rows_to_score
from fedreg.data.scaling import standardized
from fedreg.data.validation import checked
from fedreg.notes import warning
from fedreg.protocol import Dataset, Examples, Task
from fedreg.protocol.options import options_of

FAR = 10_000
"""Labels whose mean is over so many standard deviations from 0 are shifted."""
_FEATURE_SCALE = "the features' means and standard deviations (set scaling=client or scaling=none)"
_LABEL_SCALE = "the label's mean and standard deviation (set scaling=none)"


def with_test_data(task: Task, dataset: Dataset) -> Dataset:
    """Return `dataset` with the rows to score on as its test data, held out as the task says."""
    is_open = getattr(task, "scaling", "auto") == "auto" and dataset.scaling == "pooled"
    has_scale = dataset.standardize or task.kind == "regression" or not task.is_public
    if task.unpooled and is_open and has_scale:
        is_by_client = dataset.standardize and task.kind != "generation"
        dataset = replace(dataset, scaling="client" if is_by_client else "none")
    dataset, notes = checked(_near_zero(dataset)), []
    read, is_given = dataset.train, dataset.test is not None and task.score_on == "test"
    if is_given and (task.holdout != options_of(type(task))["holdout"].default or task.split_seed):
        notes.append("holdout and split_seed are unused, since test data is given.")
    dataset = with_rows_to_score(task, dataset)
    spec, labels, pooled = dataset.spec, dataset.train.columns.get("y"), list(dataset.pooled)
    if labels is not None and labels.dtype.kind == "f" and labels.size:
        mean, scale = labels.mean(dtype=np.float64), labels.std(dtype=np.float64)
        if dataset.scaling == "pooled":
            spec = replace(spec, label_mean=float(mean), label_scale=float(scale) or 1.0)
            pooled += [_LABEL_SCALE] if task.kind == "regression" else []
        else:
            spec = replace(spec, baseline=float(mean))
            if max(abs(mean), scale) > 10:
                notes.append(
                    warning(
                        f"with scaling={dataset.scaling} the labels are not scaled, and they "
                        f"are about {max(abs(mean), scale):.3g} in size. Give them in units that "
                        "make them about 1, or lower client_lr."
                    )
                )
    if "x" in dataset.train.columns:
        spec = replace(spec, is_scaled=bool(dataset.train.columns["x"].dtype == np.uint8))
    if dataset.scaling == "pooled":
        pooled[:0] = [_FEATURE_SCALE] if dataset.standardize else []
        dataset = standardized(dataset, in_place=dataset.train is not read)  # Then it is a copy.
    return replace(dataset, spec=spec, notes=(*dataset.notes, *notes), pooled=tuple(pooled))


def _near_zero(dataset: Dataset) -> Dataset:
    """float32 would blur labels that are close together and far from 0, such as times."""
    labels = np.asarray(dataset.train.columns.get("y", ()))
    if labels.dtype != np.float64 or not labels.size or dataset.scaling != "pooled":
        return dataset
    offset = float(np.round(labels.mean()))
    if "x" not in dataset.train.columns or not abs(offset) > FAR * labels.std() > 0:
        return dataset

    def shifted(rows: Examples) -> Examples:
        return replace(rows, columns={**rows.columns, "y": np.asarray(rows.columns["y"]) - offset})

    note = f"The labels are counted from {offset:.17g}, to keep their precision."
    return replace(
        dataset,
        train=shifted(dataset.train),
        test=None if dataset.test is None else shifted(dataset.test),
        spec=replace(dataset.spec, label_offset=offset),
        notes=(*dataset.notes, note),
    )
