"""The loops that run a round in TensorFlow."""
