"""The built-in generators and discriminators in TensorFlow."""

from fedreg_standard import gan_models
from fedreg_tf.layers import Layered


class GanMLP(Layered, gan_models.GanMLP): ...


class GanConv(Layered, gan_models.GanConv): ...
