"""All that is known of what earlier releases stored, so that it opens and resumes in this one."""

from collections.abc import Mapping
from typing import Any

from fedreg.results.record import RunRecord, is_key_for, option_of

CHANGED_DEFAULTS = ("holdout", "scaling")
"""The task's options whose defaults were others in release 2. Any effect shows in the data."""
_DATA_OPTIONS = ("data", "test_data", "partition", "clients", "alpha", "shards_per_client")
_UNSET_SPEC = {
    "baseline": None,
    "label_offset": 0,
    "vocab_size": 0,
    "pad_id": 0,
    "has_token_labels": False,
    "item_form": None,
}


def upgraded(run: RunRecord) -> RunRecord:
    """Return a record with the fields that reports need, and that its release may not have had."""
    options, metrics, data = run["options"], run["metrics"], run["data"]
    implied: Any = {
        "smooth": options.get("model") in ("linear", "mf"),
        "random": bool(options.get("dropout")),
        "equal_weights": options.get("weighting") == "uniform",
        "asynchronous": False,
        "own_loss": None,
        "pooled": None,
        "clients_file": None,
        "initial": None,
        "is_share": False,
        "rates": [k for k in options if k.endswith("_lr") and not k.startswith("evaluation.")],
        "data_keys": [key for key in run["given"] if is_key_for(key, _DATA_OPTIONS)],
    }
    if "scored_examples" in metrics:
        # Release 1 had no checksum of the scored rows, which are then known by what decided them.
        implied["scored_by"] = [
            metrics["scored_examples"],
            options.get("evaluation"),
            option_of(run, "evaluation", "eval_batch_size"),
            option_of(run, "run", "shuffle"),
            *map(data.get, ("test_clients", "partition", "alpha", "shards_per_client")),
        ]
    upgrade: RunRecord = implied | run
    return upgrade


def keyed_parts(parts: Mapping[str, Any]) -> dict[str, Any]:
    """Return each role's name and values as keys hash them. Release 1 had no role `sampling`."""
    name, values = parts["sampling"]
    if values:
        return dict(parts)
    run = parts["run"][1] | ({} if name == "fixed" else {"sampling": repr(name)})
    return {k: v for k, v in parts.items() if k != "sampling"} | {"run": [parts["run"][0], run]}


def keyed_spec(spec: Mapping[str, Any]) -> dict[str, Any]:
    """Return a `DataSpec` as keys hash it, without the unset fields that release 1 lacked."""
    return {name: value for name, value in spec.items() if (name, value) not in _UNSET_SPEC.items()}
