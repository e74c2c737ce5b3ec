"""FedAdam, FedYogi and FedAdagrad: FedAvg with an adaptive optimizer on the server."""

from fedreg.protocol import Array, Recipe, option
from fedreg_standard.algorithms.fedavg import ServerOptimizer
from fedreg_standard.optimizers import Adagrad, Adam, Yogi

RECIPES = [
    Recipe(
        name=f"fed{optimizer.lower()}",
        description=f"FedAvg with {optimizer} on the server.",
        server_update=f"server-{optimizer.lower()}",
        citation=(
            "Reddi, Charles, Zaheer, Garrett, Rush, Konečný, Kumar and McMahan. Adaptive Federated "
            "Optimization. ICLR 2021."
        ),
    )
    for optimizer in ("Adam", "Yogi", "Adagrad")
]


class ServerAdam(ServerOptimizer):
    """Adam, with bias correction, on the pseudo-gradient."""

    server_lr = 0.01
    beta1: float = option(0.9, "The decay of the mean gradient.", at_least=0, below=1)
    beta2: float = option(0.99, "The decay of the mean square.", at_least=0, below=1)
    epsilon: float = option(1e-3, "Added to the root of the mean square.", above=0, run_time=True)

    def optimizer(self, rate: Array) -> Adam:
        return Adam(rate, self.beta1, self.beta2, self.epsilon)


class ServerYogi(ServerAdam):
    """Yogi, with bias correction, on the pseudo-gradient."""

    initial_accumulator: float = option(1e-6, "The mean square before round 1.", at_least=0)

    def optimizer(self, rate: Array) -> Yogi:
        return Yogi(rate, self.beta1, self.beta2, self.epsilon, self.initial_accumulator)


class ServerAdagrad(ServerOptimizer):
    """Adagrad on the pseudo-gradient."""

    server_lr = 0.01
    epsilon: float = option(
        1e-6, "Added to the sum of squares, under the root.", above=0, run_time=True
    )
    initial_accumulator: float = option(0.0, "The sum of squares before round 1.", at_least=0)

    def optimizer(self, rate: Array) -> Adagrad:
        return Adagrad(rate, self.epsilon, self.initial_accumulator)
