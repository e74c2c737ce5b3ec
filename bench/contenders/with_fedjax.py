"""FedJAX's own FedAvg, on a Haiku model."""

import fedjax
import haiku as hk
import jax
import serving

options, weights = serving.OPTIONS, serving.WEIGHTS
datasets = [fedjax.ClientDataset(columns) for columns in serving.clients()]
names = sorted({name.partition("/")[0] for name in weights})


def forward(batch):
    x = batch["x"]
    for name in names:
        width = len(weights[f"{name}/bias"])
        if name.startswith("conv"):
            x = jax.nn.relu(hk.Conv2D(width, 3, padding="VALID", name=name)(x))
            x = hk.max_pool(x, (1, 2, 2, 1), (1, 2, 2, 1), "VALID") if name == "conv1" else x
        else:
            x = hk.Linear(width, name=name)(hk.Flatten()(x))
            x = x if name == names[-1] else jax.nn.relu(x)
    return x


model = fedjax.create_model_from_haiku(
    hk.transform(forward),
    sample_batch=next(iter(datasets[0].batch(batch_size=1))),
    train_loss=lambda batch, logits: fedjax.metrics.unreduced_cross_entropy_loss(
        batch["y"], logits
    ),
)
algorithm = fedjax.algorithms.fed_avg.federated_averaging(
    fedjax.model_grad(model),
    fedjax.optimizers.sgd(options["client_lr"]),
    fedjax.optimizers.sgd(1.0),
    fedjax.ShuffleRepeatBatchHParams(batch_size=options["batch_size"], seed=0),
)
start = {name: {"w": weights[f"{name}/kernel"], "b": weights[f"{name}/bias"]} for name in names}
state, key = algorithm.init(jax.device_put(start)), jax.random.PRNGKey(0)


def run(cohorts):
    global state
    for cohort in cohorts:  # The model draws nothing, so one key will do.
        state, _ = algorithm.apply(state, [(client, datasets[client], key) for client in cohort])
    jax.block_until_ready(state.params)


predict = jax.jit(lambda params, x: model.apply_for_eval(params, {"x": x}))
serving.serve(run, lambda: serving.accuracy(lambda x: predict(state.params, x)))
