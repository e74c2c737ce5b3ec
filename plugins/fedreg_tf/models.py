"""The built-in classifiers in TensorFlow."""

import tensorflow as tf

from fedreg.protocol import Array, Context, Tensors
from fedreg_standard import models
from fedreg_tf.layers import Layered


class Classifier(Layered):
    def loss(self, ctx: Context, outputs: Array, batch: Tensors) -> Array:
        # The default loss, as one operation: a small step's time goes mostly to dispatching them.
        operation = tf.raw_ops.SparseSoftmaxCrossEntropyWithLogits
        return operation(features=outputs, labels=batch["y"])[0]


class Linear(Classifier, models.Linear): ...


class MLP(Classifier, models.MLP): ...


class CNN(Classifier, models.CNN): ...


class LeNet(Classifier, models.LeNet): ...
