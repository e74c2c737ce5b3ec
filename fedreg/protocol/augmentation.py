"""Random changes to the training examples."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, ClassVar, get_type_hints

from fedreg.errors import InputError
from fedreg.protocol.context import Context
from fedreg.protocol.options import options_of
from fedreg.protocol.records import Noise, Tensors
from fedreg.protocol.stages import BatchStage


class Augmentation(BatchStage):
    """Changes each batch that a client trains on, on the device. Test rows never meet it."""

    def apply(self, ctx: Context, batch: Tensors) -> Tensors:
        """Return the columns that it changes, with the shapes and types that they had."""
        raise NotImplementedError


class Chain(Augmentation):
    """Several augmentations, one after another. It has the options of all of them."""

    links: ClassVar[Sequence[type[Augmentation]]] = ()

    def notes(self, ctx: Context) -> Sequence[str]:
        return [note for link in self._made() for note in link.notes(ctx)]

    def noise(self, ctx: Context) -> Mapping[str, Noise]:
        return {
            f"{place}/{name}": each
            for place, link in enumerate(self._made())
            for name, each in link.noise(ctx).items()
        }

    def apply(self, ctx: Context, batch: Tensors) -> Tensors:
        changed: Tensors = {}
        for place, link in enumerate(self._made()):
            noise = {name: ctx.noise[f"{place}/{name}"] for name in link.noise(ctx)}
            changed |= link.apply(replace(ctx, noise=noise), batch | changed)
        return changed

    def _made(self) -> list[Any]:
        made = [link() for link in self.links]
        for link in made:  # Past the parsing, since a run-time option may be an array here.
            vars(link).update({name: getattr(self, name) for name in options_of(type(link))})
        return made


def chain_of(links: Sequence[type[Augmentation]]) -> type[Chain]:
    """Return the part that stands for several, as `crop+flip` does."""
    options: dict[str, Any] = {}
    types: dict[str, Any] = {}
    for link in dict.fromkeys(links):
        for each in fields(link):
            if each.name in options:
                raise InputError(
                    f"Two of the augmentations have the option {each.name}. Rename one."
                )
            options[each.name], types[each.name] = copy.copy(each), get_type_hints(link)[each.name]
    kinds = [kind for kind in Chain.task_kinds if all(kind in link.task_kinds for link in links)]
    members = {
        "links": tuple(links),
        "task_kinds": kinds,
        "__annotations__": types,
        "__module__": __name__,
        **options,
    }
    return type("+".join(link.__name__ for link in links), (Chain,), members)
