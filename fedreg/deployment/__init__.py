"""Running an exported run on real machines. A plugin brings the transport, and calls these."""

from fedreg.deployment.node import answer
from fedreg.deployment.server import Link, serve

__all__ = ["Link", "answer", "serve"]
