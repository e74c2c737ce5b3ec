"""The network with which Tramèr and Boneh (2021) train DP-SGD on Fashion-MNIST."""

from torch import nn


def net():
    first = nn.Conv2d(1, 16, 8, stride=2, padding=2), nn.Tanh(), nn.MaxPool2d(2, stride=1)
    second = nn.Conv2d(16, 32, 4, stride=2), nn.Tanh(), nn.MaxPool2d(2, stride=1)
    head = nn.Flatten(), nn.Linear(512, 32), nn.Tanh(), nn.Linear(32, 10)
    return nn.Sequential(*first, *second, *head)
