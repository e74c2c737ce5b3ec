"""Treating the rows of a table alike: their data, cohorts, tuning and numbers of updates."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fedreg.config.core_options import CORE, RunOptions
from fedreg.config.run_config import RunConfig
from fedreg.config.settings import OptionId, parse_key
from fedreg.harness.study.spec import Grid, Run
from fedreg.protocol import Recipe
from fedreg.protocol.roles import ROLES

RATE = "_lr"
"""The name of a learning rate ends in this."""


def tables_of(runs: Sequence[Run]) -> list[list[Run]]:
    """Return the runs that will be compared, by task."""
    tables: dict[str, list[Run]] = {}
    for run in (run for run in runs if not run.skipped):
        tables.setdefault(run.task, []).append(run)
    return list(tables.values())


def searches(runs: Sequence[Run], recipe_of: Callable[[str], Recipe]) -> dict[int, Grid]:
    """Return, by tuning group, the rates to try for a row that alone has no tuned ones."""
    found: dict[int, Grid] = {}
    for table in tables_of(runs):
        grid = next(filter(None, (_rates_tried(run) for run in table if run.candidates)), {})
        if not grid and any(run.config.is_tuned for run in table):
            grid = table[0].config.parts["task"].declaration.search
        for run in table if grid else ():
            config, is_public = run.config, run.config.parts["task"].declaration.is_public
            # Tuning would cost a private run its epsilon.
            if run.seed or run.candidates or config.is_tuned or (config.private and not is_public):
                continue
            options = {name: config.named(name) for name in grid}
            own = {name: grid[name] for name, each in options.items() if len(each) == 1}
            fixed = _by_name(recipe_of(config.algorithm).defaults)
            if own and not any(n in fixed or _is_set(config, options[n][0]) for n in own):
                found[run.tuning_group] = own
    return found


def _rates_tried(run: Run) -> Grid:
    tried: dict[str, dict[Any, None]] = {}
    for setting, _ in run.candidates:
        for key, value in setting.items():
            if key.endswith(RATE):
                tried.setdefault(parse_key(key).name, {})[value] = None
    return {name: list(values) for name, values in tried.items() if len(values) > 1}


def _by_name(defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {parse_key(key).name: value for key, value in defaults.items()}


def _is_set(config: RunConfig, option: OptionId) -> bool:
    part = config.parts[option.role]
    return option.name in part.given or part.has_own_default(option.name)


def under_one_condition(runs: Sequence[Run], recipe_of: Callable[[str], Recipe]) -> list[Run]:
    """Give every row of a table what one of them needs: a deal, unpooled data, or a sampler."""
    changed = {}
    for table in tables_of(runs):
        configs = [config for run in table if not run.seed for config in run.configs]
        is_personal = any(config.scored_model == "personal" for config in configs)
        needs = {config.unpooled for config in configs}
        unpooled = "rows" if "rows" in needs else any(needs)
        sampler = next(_needed_samplers(table), None)
        for run in table:
            new = replace(run, beside_personal=is_personal)
            if unpooled:
                new = new.with_each(functools.partial(_unpooled, unpooled))
            if sampler and _has_usual_sampler(run, recipe_of(run.config.algorithm)):
                new = new.with_each(lambda c: c.with_part("sampling", sampler))  # noqa: B023
            changed[id(run)] = new
    return [changed.get(id(run), run) for run in runs]


def _unpooled(how: bool | str, config: RunConfig) -> RunConfig:
    is_open = config.parts["task"].value("unpooled") is None
    return config.with_value(OptionId("task", "unpooled"), how) if is_open else config


def _needed_samplers(table: Sequence[Run]) -> Iterator[Any]:
    """Yield those that aggregators have chosen, as dp does."""
    for run in (run for run in table if not _chooses_sampler(run)):
        sampler, aggregator = (run.config.parts[role] for role in ("sampling", "aggregator"))
        if sampler.name.rpartition(":")[2] == _by_name(aggregator.declaration.defaults).get(
            "sampling"
        ):
            yield sampler


def _has_usual_sampler(run: Run, recipe: Recipe) -> bool:
    if "sampling" in _by_name(recipe.defaults):
        return False
    is_usual = run.config.parts["sampling"].name == ROLES["sampling"].default
    has_cohorts = run.config.run.mode == "federated" and not run.config.is_asynchronous
    return is_usual and has_cohorts and not _chooses_sampler(run)


def _chooses_sampler(run: Run) -> bool:
    keys = (*run.given, *(key for each in run.candidates for key in each.setting))
    return any(parse_key(key).name == "sampling" for key in keys)


def with_equal_updates(runs: Sequence[Run], population: Callable[[Run], int]) -> list[Run]:
    """Set the rounds that the user hasn't, so that a table's rows get equally many updates.

    That many are in a row's own rounds of whole cohorts. Where the rows differ in those, the task's
    usual rounds and cohort decide.
    """
    changed = {}
    for table in tables_of(runs):
        free = [run for run in table if "rounds" not in run.config.parts["bench"].given]
        sizes = {id(run): population(run) for run in free}
        budgets = {
            config.bench.rounds * _cohort(config.run.clients_per_round, sizes[id(run)])
            for run in free
            for config in run.configs
        }
        if len(budgets) > 1:
            budgets = {_usual_updates(table[0].config, max(sizes.values()))}
        for run in free:
            change = functools.partial(_with_updates, max(budgets), sizes[id(run)])
            changed[id(run)] = run.with_each(change)
    return [changed.get(id(run), run) for run in runs]


def _cohort(size: Any, population: int) -> int:
    return population if size == "all" else min(size, population)


def _usual_updates(config: RunConfig, population: int) -> int:
    task = config.parts["task"].declaration
    usual = _by_name({k: v for k, v in task.defaults.items() if parse_key(k).part in (None, *CORE)})
    rounds: int = usual.get("rounds", config.parts["bench"].options["rounds"].default)
    return rounds * _cohort(
        usual.get("clients_per_round", RunOptions.clients_per_round), population
    )


def _with_updates(updates: int, population: int, config: RunConfig) -> RunConfig:
    buffer, before = config.parts.get("buffer"), config.bench
    cohort = _cohort(config.run.clients_per_round, population)
    rounds = math.ceil(updates / (buffer.declared().buffer_size if buffer else cohort))
    if rounds == before.rounds:
        return config
    if before.eval_every and "eval_every" not in config.parts["bench"].given:
        every = max(1, round(before.eval_every * rounds / before.rounds))
        config = config.with_value(OptionId("bench", "eval_every"), every)
    return config.with_value(OptionId("bench", "rounds"), rounds)
