"""Parts that an option implies, as `finetune_epochs=1` does `evaluation=personal`."""

from collections.abc import Iterator, Sequence
from typing import Any

from fedreg.config.run_config import PartConfig, RunConfig
from fedreg.config.settings import Setting
from fedreg.protocol.options import options_of
from fedreg.protocol.roles import (
    ROLES,
    Role,
    role_of,
)
from fedreg.registry.catalog import Catalog, Registered


def with_implied(catalog: Catalog, config: RunConfig, settings: Sequence[Setting]) -> RunConfig:
    """Swap in each part that a changed option implies, unless the user has chosen that role's."""
    chosen = {each.name for each in settings if not each.author}
    for role in (ROLES[name] for name in config.roles if name not in chosen):
        for entry, name, setting in implying(catalog, role, config, settings):
            if is_changed(entry, name, setting.value):
                own = catalog.name_of(entry)
                found = catalog.find(role.kind, own, config.backend or None)
                config = config.with_part(role.name, PartConfig(own, found))
    return config


def implying(
    catalog: Catalog, role: Role, config: RunConfig, settings: Sequence[Setting]
) -> Iterator[tuple[Registered, str, Setting]]:
    """Yield each part's option that `implies_part`, with its last setting, if no part has it."""
    for entry in catalog.entries(role.kind):
        part, prefixes = entry.known_class, (None, role.name, entry.entry.name)
        for name, option in options_of(part).items() if part else ():
            if part and option.implies_part and role_of(role.kind, part) == role.name:
                meant = [each for each in settings if each.name == name and each.part in prefixes]
                if meant and not config.named(name, meant[-1].part):
                    yield entry, name, meant[-1]


def is_changed(entry: Registered, name: str, value: Any) -> bool:
    """Return whether a value differs from the default of a part's option."""
    part = PartConfig(entry.entry.name, entry)
    return bool(part.with_value(name, value).value(name) != part.value(name))
