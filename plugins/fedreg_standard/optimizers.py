"""Optimizers and norms, written against `xp`, which give the same steps on every back end."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from fedreg import tree
from fedreg.protocol import Array, Schedule, Tensors, Tree, option


def schedule_of(rate: str) -> Any:
    """Declare the option that holds a learning rate's schedule."""
    return option(Schedule("constant"), f"A factor of {rate} for each round.")


@dataclass(frozen=True)
class SGD:
    """v = momentum * v + g; w -= rate * v."""

    rate: Array
    """The learning rate."""
    momentum: float = 0.0
    """The decay of v."""
    nesterov: bool = False
    """Whether the step is along g + momentum * v instead."""

    def init(self, xp: Any, weights: Tensors) -> Tree:
        return tree.map(xp.zeros_like, weights) if self.momentum else {}

    def step(
        self, xp: Any, weights: Tensors, gradients: Tensors, state: Tree
    ) -> tuple[Tensors, Tree]:
        """Return the weights that have a gradient, and the next state."""
        if self.momentum:
            state = {**state, **{k: self.momentum * state[k] + g for k, g in gradients.items()}}
            gradients = {
                name: g + self.momentum * state[name] if self.nesterov else state[name]
                for name, g in gradients.items()
            }
        return {name: weights[name] - self.rate * g for name, g in gradients.items()}, state


@dataclass(frozen=True)
class Adam:
    """Adam (Kingma and Ba, 2015), with the bias correction folded into the rate."""

    rate: Array
    """The learning rate."""
    beta1: float
    """The decay of the mean gradient."""
    beta2: float
    """The decay of the mean square."""
    epsilon: float = 1e-7
    """Added to the root of the mean square."""
    initial_square: float = 0.0
    """The mean square before the first step."""

    def init(self, xp: Any, weights: Tensors) -> Tree:
        zeros = tree.map(xp.zeros_like, weights)
        square = {name: zero + self.initial_square for name, zero in zeros.items()}
        return {"steps": xp.zeros((), dtype=xp.int32), "mean": zeros, "square": square}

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
            square[name] = self._next_square(xp, square[name], xp.square(g))
            new[name] = weights[name] - rate * mean[name] / (xp.sqrt(square[name]) + self.epsilon)
        return new, {"steps": steps, "mean": mean, "square": square}

    def _next_square(self, xp: Any, old: Array, new: Array) -> Array:
        return self.beta2 * old + (1 - self.beta2) * new


@dataclass(frozen=True)
class ClientAdam:
    """Adam as PyTorch has it, or with a `decay` AdamW (Loshchilov and Hutter, 2019).

    Epsilon is added after the bias correction, and each weight counts its own steps, since a phase
    may freeze some.
    """

    rate: Array
    decay: float = 0.0
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def init(self, xp: Any, weights: Tensors) -> Tree:
        zeros = tree.map(xp.zeros_like, weights)
        return {"steps": xp.zeros(len(weights), dtype=xp.float32), "mean": zeros, "square": zeros}

    def step(
        self, xp: Any, weights: Tensors, gradients: Tensors, state: Tree
    ) -> tuple[Tensors, Tree]:
        """Return the weights that have a gradient, and the next state."""
        mean, square, new = dict(state["mean"]), dict(state["square"]), {}
        names = sorted(mean)
        steps = state["steps"] + xp.asarray([name in gradients for name in names], dtype=xp.float32)
        roots = xp.sqrt(1 - xp.pow(self.beta2, steps))
        rates = self.rate * roots / (1 - xp.pow(self.beta1, xp.maximum(steps, 1.0)))
        epsilons = self.epsilon * roots
        for place, name in enumerate(names):
            if (g := gradients.get(name)) is None:
                continue
            mean[name] = self.beta1 * mean[name] + (1 - self.beta1) * g
            square[name] = self.beta2 * square[name] + (1 - self.beta2) * g * g
            kept = weights[name] * (1 - self.rate * self.decay) if self.decay else weights[name]
            new[name] = kept - rates[place] * mean[name] / (xp.sqrt(square[name]) + epsilons[place])
        return new, {"steps": steps, "mean": mean, "square": square}


class Yogi(Adam):
    """Adam whose second moment moves by a step that doesn't grow with it (Zaheer et al., 2018)."""

    def _next_square(self, xp: Any, old: Array, new: Array) -> Array:
        return old + (1 - self.beta2) * xp.sign(new - old) * new


@dataclass(frozen=True)
class Adagrad:
    """s += g^2; w -= rate * g / sqrt(s + epsilon)."""

    rate: Array
    """The learning rate."""
    epsilon: float
    """Added to s, under the root."""
    initial_square: float
    """s before the first step."""

    def init(self, xp: Any, weights: Tensors) -> Tree:
        return {name: xp.zeros_like(w) + self.initial_square for name, w in weights.items()}

    def step(
        self, xp: Any, weights: Tensors, gradients: Tensors, state: Tree
    ) -> tuple[Tensors, Tree]:
        """Return the weights that have a gradient, and the next state."""
        new, square = {}, dict(state)
        for name, g in gradients.items():
            square[name] = square[name] + xp.square(g)
            new[name] = weights[name] - self.rate * g / xp.sqrt(square[name] + self.epsilon)
        return new, square


Optimizer: TypeAlias = SGD | Adam | Adagrad


def norm(xp: Any, *tensors: Array) -> Array:
    """Return the norm of all the tensors' values together."""
    return xp.sqrt(sum((xp.sum(xp.square(tensor)) for tensor in tensors), 0.0))


def clipped(xp: Any, update: Tensors, limit: float) -> Tensors:
    """Return an update, scaled as a whole to a norm of at most `limit`."""
    scale = limit / xp.maximum(norm(xp, *update.values()), limit)
    return {name: scale * value for name, value in update.items()}
