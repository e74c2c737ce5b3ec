"""Finding JAX's GPUs, or the reason why it has none. JAX only logs that, and goes on without."""

import functools
import importlib.metadata
import logging
import logging.handlers
import re
from typing import Any

import jax


@functools.cache
def find_gpus() -> tuple[list[Any], str | None]:
    """Return the GPUs. If there are none but some were to be expected, also a sentence on why."""
    logger, kept = logging.getLogger("jax"), logging.handlers.BufferingHandler(capacity=1000)
    kept.setLevel(logging.WARNING)
    logger.addHandler(kept)
    try:
        jax.devices()
        causes = [str(r.exc_info[1]) if r.exc_info else r.getMessage() for r in kept.buffer]
    except RuntimeError as error:
        causes = [str(error)]
    finally:
        logger.removeHandler(kept)
    try:
        return jax.local_devices(backend="gpu"), None
    except RuntimeError:
        plugins = importlib.metadata.entry_points(group="jax_plugins").names
    if causes:
        return [], f"JAX could not start a GPU: {' '.join(causes[0].split()).rstrip('.')}."
    if any(re.search("cuda|rocm", name) for name in plugins):
        if platforms := jax.config.jax_platforms:  # type: ignore[attr-defined]
            return [], f"JAX has its GPU build, but JAX_PLATFORMS is {platforms}."
        return [], "JAX has its GPU build, but finds no GPU. See whether nvidia-smi lists one."
    return [], None
