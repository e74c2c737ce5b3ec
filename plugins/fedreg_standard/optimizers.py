"""Optimizers written against `xp`, which give the same steps on every back end."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from fedreg import tree
from fedreg.protocol import Tensors, Tree

Name: TypeAlias = Literal["sgd", "adam"]


@dataclass(frozen=True)
class SGD:
    """v = momentum * v + g; w -= rate * v."""

    rate: float
    momentum: float = 0.0

    def init(self, xp: Any, weights: Tensors) -> Tree:
        return tree.map(xp.zeros_like, weights) if self.momentum else {}

    def step(
        self, xp: Any, weights: Tensors, gradients: Tensors, state: Tree
    ) -> tuple[Tensors, Tree]:
        """Return the weights that have a gradient, and the next state."""
        if self.momentum:
            gradients = {name: self.momentum * state[name] + g for name, g in gradients.items()}
            state = {**state, **gradients}
        return {name: weights[name] - self.rate * g for name, g in gradients.items()}, state


@dataclass(frozen=True)
class Adam:
    """Adam (Kingma and Ba, 2015), with the bias correction folded into the rate."""

    rate: float
    beta1: float
    beta2: float
    epsilon: float = 1e-7

    def init(self, xp: Any, weights: Tensors) -> Tree:
        zeros = tree.map(xp.zeros_like, weights)
        return {"steps": xp.zeros((), dtype=xp.int32), "mean": zeros, "square": zeros}

    def step(
        self, xp: Any, weights: Tensors, gradients: Tensors, state: Tree
    ) -> tuple[Tensors, Tree]:
        """Return the weights that have a gradient, and the next state."""
        steps, mean, square = state["steps"] + 1, dict(state["mean"]), dict(state["square"])
        t = xp.astype(steps, xp.float32)
        rate = self.rate * xp.sqrt(1 - xp.pow(self.beta2, t)) / (1 - xp.pow(self.beta1, t))
        new = {}
        for name, g in gradients.items():
            mean[name] = self.beta1 * mean[name] + (1 - self.beta1) * g
            square[name] = self.beta2 * square[name] + (1 - self.beta2) * xp.square(g)
            new[name] = weights[name] - rate * mean[name] / (xp.sqrt(square[name]) + self.epsilon)
        return new, {"steps": steps, "mean": mean, "square": square}
