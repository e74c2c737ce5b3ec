"""Four algorithms whose steps are written in TensorFlow. Each equals its portable form."""
