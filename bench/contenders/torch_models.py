"""The workloads' models as a user writes them in PyTorch, for both fedreg and pfl."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, channels, filters, stride):
        super().__init__()
        first, second = normed(channels, filters, 3, stride), normed(filters, filters, 3)
        self.body = nn.Sequential(first, nn.ReLU(), second)
        self.skip = nn.Identity() if stride == 1 else normed(channels, filters, 1, stride)

    def forward(self, x):
        return torch.relu(self.body(x) + self.skip(x))


def normed(channels, filters, size, stride=1):
    convolution = nn.Conv2d(channels, filters, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.GroupNorm(2, filters))


def linear():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 10))


def mlp():
    hidden = nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU()
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(200, 10))


def cnn():
    body = nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*body, nn.Flatten(), nn.Linear(9216, 128), nn.ReLU(), nn.Linear(128, 10))


def resnet():
    blocks = Block(16, 16, 1), Block(16, 32, 2), Block(32, 64, 2)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
    return nn.Sequential(normed(1, 16, 3), nn.ReLU(), *blocks, *head)


def state_dict(model, weights):
    """Return a workload's weights, which are in the order of its layers, in PyTorch's layout."""

    def converted(name, value):
        if (model, name) == ("cnn", "dense0/kernel"):  # PyTorch has the channels first.
            value = value.reshape(144, 64, -1).swapaxes(0, 1).reshape(value.shape)
        return value.transpose(3, 2, 0, 1) if value.ndim == 4 else value.T

    pairs = zip(globals()[model]().state_dict(), weights.items(), strict=True)
    return {own: converted(name, value).copy() for own, (name, value) in pairs}
