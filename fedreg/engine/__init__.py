"""What a back end is made of. Only the names in `__all__` are public."""

from fedreg.engine.backend import Backend, Guest
from fedreg.engine.executors.eager import EagerEngine
from fedreg.errors import BelongsElsewhere, NotOnBackend
from fedreg.streams import globally_seeded

__all__ = ["Backend", "BelongsElsewhere", "EagerEngine", "Guest", "NotOnBackend", "globally_seeded"]
