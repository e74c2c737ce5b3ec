"""Finding the LoRA adapters that peft has put into a module."""

from collections.abc import Iterator, Mapping
from typing import Any

from fedreg.engine import NotOnBackend
from fedreg.protocol import Adapter


def adapters_in(module: Any, tied: Mapping[str, str]) -> Iterator[Adapter]:
    """Yield the active ones. `tied` has each further name of a weight, with its first."""
    for path, layer in module.named_modules():
        if not hasattr(layer, "lora_A") or not hasattr(layer, "base_layer"):
            continue
        for name in (name for name in layer.active_adapters if name in layer.r):
            is_dense = name in layer.lora_A and layer.lora_A[name].weight.ndim == 2
            if not is_dense or layer.use_dora.get(name) or layer.lora_B[name].bias is not None:
                raise NotOnBackend(
                    f"The adapter of {path} is more than two matrices beside a dense layer, so "
                    "fedreg can't change its rank. Leave it out of target_modules."
                )
            base = f"{path}.base_layer.weight"
            is_tied = base in tied or base in tied.values()
            down, up = (f"{path}.{factor}.{name}.weight" for factor in ("lora_A", "lora_B"))
            is_transposed = bool(getattr(layer, "fan_in_fan_out", False))
            yield Adapter(
                None if is_tied else base,
                down,
                up,
                layer.r[name],
                layer.scaling[name],
                is_transposed,
            )
