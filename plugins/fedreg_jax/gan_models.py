"""The built-in generators and discriminators in JAX."""

from fedreg_jax.layers import Layered
from fedreg_standard import gan_models


class GanMLP(Layered, gan_models.GanMLP): ...


class GanConv(Layered, gan_models.GanConv): ...
