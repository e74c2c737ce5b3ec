"""The workloads' models as a user writes them in PyTorch, for both fedreg and pfl."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, channels, filters, stride, norm):
        super().__init__()
        first, second = (
            normed(norm, channels, filters, 3, stride),
            normed(norm, filters, filters, 3),
        )
        self.body = nn.Sequential(first, nn.ReLU(), second)
        self.skip = nn.Identity() if stride == 1 else normed(norm, channels, filters, 1, stride)

    def forward(self, x):
        return torch.relu(self.body(x) + self.skip(x))


def normed(norm, channels, filters, size, stride=1):
    convolution = nn.Conv2d(channels, filters, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, norm(filters))


def linear():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 10))


def mlp():
    hidden = nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU()
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(200, 10))


def cnn():
    body = nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*body, nn.Flatten(), nn.Linear(9216, 128), nn.ReLU(), nn.Linear(128, 10))


def residual(norm, channels, widths):
    pairs = zip([widths[0], *widths], widths, strict=False)
    blocks = [Block(old, new, 1 + (old != new), norm) for old, new in pairs]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 10)
    return nn.Sequential(normed(norm, channels, widths[0], 3), nn.ReLU(), *blocks, *head)


def resnet():
    return residual(lambda filters: nn.GroupNorm(2, filters), 1, [16, 32, 64])


def resnet8(input_shape):
    return residual(nn.BatchNorm2d, input_shape[0], [16, 32, 64])


def resnet18():
    return residual(nn.BatchNorm2d, 1, [64, 64, 128, 128, 256, 256, 512, 512])


def train(model, loader, client_lr=0.05):
    optimizer = torch.optim.SGD(model.parameters(), client_lr)
    for x, y in loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
    return loss.item()


def state_dict(model, weights):
    """Return a workload's weights, which are in the order of its layers, in PyTorch's layout.

    A workload without any starts from PyTorch's own, under one seed.
    """
    if not weights:
        torch.manual_seed(0)
        return {name: value.numpy() for name, value in globals()[model]().state_dict().items()}

    def converted(name, value):
        if (model, name) == ("cnn", "dense0/kernel"):  # PyTorch has the channels first.
            value = value.reshape(144, 64, -1).swapaxes(0, 1).reshape(value.shape)
        return value.transpose(3, 2, 0, 1) if value.ndim == 4 else value.T

    pairs = zip(globals()[model]().state_dict(), weights.items(), strict=True)
    return {own: converted(name, value).copy() for own, (name, value) in pairs}
