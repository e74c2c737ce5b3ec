"""Putting a run's record together: what is known before it runs, and then its outcome."""

import contextlib
import datetime
import json
import typing
from typing import Any

from fedreg import machine
from fedreg.config.run_config import RunConfig
from fedreg.config.settings import parse_key
from fedreg.harness.study.fairness import RATE
from fedreg.harness.study.spec import Run
from fedreg.notes import warning
from fedreg.protocol.roles import ROLES
from fedreg.registry.catalog import Catalog
from fedreg.results.record import Environment, Outcome, RunRecord
from fedreg.results.scoring import scored

_PREPARING = {name for name, role in ROLES.items() if role.prepares_data}


def now() -> str:
    """Return the time, in UTC."""
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


def environment_of(catalog: Catalog, command: str, study_file: str | None) -> Environment:
    """Describe the command. The frameworks' versions are in each run's `runtime`."""
    plugins = [
        {"name": plugin.name, "package": plugin.package, "version": plugin.version}
        for plugin in catalog.plugins
        if not plugin.error
    ]
    found = {
        "started": now(),
        "command": command,
        "study": study_file,
        **machine.describe(),
        "plugins": plugins,
    }
    return typing.cast(Environment, found)


def blank_record(run: Run, config: RunConfig) -> RunRecord:
    """Return a record with every field. Until it is filled in, it is that of a failed run."""
    empty: Any = dict
    bench, metric = config.bench, config.parts.get("metric")
    options = config.options()
    aggregator, buffer = config.parts["aggregator"], config.parts.get("buffer")
    equal_weights = _declares(config, "client_update", "weighs_equally")
    is_unweighted = equal_weights or (buffer and not buffer.declaration.weighted)
    return {
        "id": None,
        "label": run.label,
        "algorithm": config.algorithm,
        "mirrors": config.mirrors,
        "aggregator": aggregator.name,
        "backend": run.backend,
        "task": config.parts["task"].name,
        "seed": run.seed,
        "seeds": run.seeds,
        "device": None,
        "status": "failed",
        "error": None,
        "options": json.loads(json.dumps(options, default=_name_of)),
        "given": dict(run.given),
        "data_keys": [key for key in run.given if _roles(config, key) & _PREPARING],
        "rates": [k for k in options if k.endswith(RATE) and "evaluation" not in _roles(config, k)],
        "tuning": None,
        "weighted": False if is_unweighted else aggregator.declaration.weighted,
        "equal_weights": equal_weights,
        "random": _declares(config, "model", "draws_randomly"),
        "smooth": config.parts["model"].declaration.is_smooth is True,
        "asynchronous": config.is_asynchronous,
        "data": empty(),
        "rounds": 0,
        "scores": [],
        "better": None,
        "is_share": bool(metric and metric.declaration.bounds == (0, 1)),
        "scoring": {"score": bench.score, "target": bench.target, "baseline": bench.baseline},
        "score": None,
        "reached": None,
        "metrics": {},
        "history": [],
        "counters": {},
        "timing": empty(),
        "privacy": None,
        "notes": list(config.notes),
        "started": None,
        "machine": empty(),
        "runtime": {},
        "code": None,
        "stints": [],
        "weights": None,
        "picture": None,
        "clients_file": None,
    }


def filled(record: RunRecord, outcome: Outcome, code: str) -> RunRecord:
    """Return a record with its outcome. `code` is the hash that a run would get if made now."""
    notes = [*record["notes"], *outcome.get("notes", ())]
    if outcome.get("code", code) != code:
        notes.append(warning("some rounds were run with other code, versions or --device."))
    devices = dict.fromkeys(each["device_name"] for each in outcome.get("stints", ()))
    if len(devices) > 1:
        notes.append(warning(f"its rounds and its times are from {' and '.join(devices)}."))
    own: Any = {name: value for name, value in outcome.items() if name != "libraries"}
    return scored(record | own | {"notes": notes})


def _roles(config: RunConfig, key: str) -> set[str]:
    setting = parse_key(key.removeprefix(f"{config.algorithm}."))
    return {each.role for each in config.claimants(setting.name, setting.part)}


def _declares(config: RunConfig, role: str, method: str) -> bool:
    with contextlib.suppress(Exception):  # Its run will say what is wrong.
        return bool(getattr(config.parts[role].declared(), method)())
    return False


def _name_of(value: Any) -> str:
    return str(getattr(value, "__name__", value))
