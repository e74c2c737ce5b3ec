"""The built-in tasks."""

from fedreg_standard.tasks.classification import Classification
from fedreg_standard.tasks.digits import Digits
from fedreg_standard.tasks.fashion_mnist import FashionMNIST

__all__ = ["Classification", "Digits", "FashionMNIST"]
