"""The built-in models."""

from types import SimpleNamespace

from fedreg_standard.models import gan, layers, networks, text

LAYERED: dict[str, type[layers.Layered]] = {
    "linear": networks.Linear,
    "mlp": networks.MLP,
    "cnn": networks.CNN,
    "lenet": networks.LeNet,
    "resnet8": networks.ResNet8,
    "resnet18": networks.ResNet18,
    "lstm": text.LSTM,
    "gan-mlp": gan.GanMLP,
    "gan-conv": gan.GanConv,
}
"""The models that are lists of layers, which each framework runs in its own way."""


def in_framework(runner: type[layers.Layered]) -> SimpleNamespace:
    """Return each of those models, under its class's name, with the methods of `runner`."""
    models = {
        model.__name__: type(model.__name__, (runner, model), {"__module__": runner.__module__})
        for model in LAYERED.values()
    }
    return SimpleNamespace(**models)
