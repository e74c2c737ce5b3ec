"""FedAvg as a DrJAX program. DrJAX has no algorithms, so the client's loop is written here.

The data stays on the device, and a round steps only as long as its longest client.
"""

import drjax
import jax
import jax.numpy as jnp
import numpy as np
import serving
from serving import OPTIONS, WEIGHTS

BATCH, rng, held = OPTIONS["batch_size"], np.random.default_rng(0), serving.client_rows()
MOST_STEPS = -(-max(map(len, held)) // BATCH)
names = sorted({name.partition("/")[0] for name in WEIGHTS})
examples, weights = jax.device_put((serving.scaled("train"), WEIGHTS))


@jax.jit
def forward(weights, x):
    for name in names:
        kernel, bias = weights[f"{name}/kernel"], weights[f"{name}/bias"]
        if name.startswith("conv"):
            layout = "NHWC", "HWIO", "NHWC"
            x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "VALID", None, None, layout) + bias
        else:
            x = x.reshape(len(x), -1) @ kernel + bias
        x = x if name == names[-1] else jax.nn.relu(x)
        if name == "conv1":
            x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return x


def loss(weights, examples, rows):
    """A row of -1 is padding."""
    logits = jax.nn.log_softmax(forward(weights, examples["x"][rows]))
    each = -jnp.take_along_axis(logits, examples["y"][rows, None], axis=1)[:, 0]
    return jnp.sum(each * (rows >= 0)) / jnp.maximum(jnp.sum(rows >= 0), 1)


@jax.jit
@drjax.program(placements={"clients": OPTIONS["clients_per_round"]})
def averaged(weights, examples, batches, steps):
    def train(weights, batches):
        def step(index, weights):
            gradients = jax.grad(loss)(weights, examples, batches[index])
            return jax.tree.map(lambda w, g: w - OPTIONS["client_lr"] * g, weights, gradients)

        return jax.lax.fori_loop(0, steps, step, weights), jnp.sum(batches >= 0, dtype=jnp.float32)

    trained, sizes = drjax.map_fn(train, (drjax.broadcast(weights), batches))
    return {name: drjax.reduce_weighted_mean(each, sizes) for name, each in trained.items()}


def run(cohorts):
    global weights
    for cohort in cohorts:
        rows = np.full((len(cohort), MOST_STEPS * BATCH), -1, np.int32)
        for own, client in zip(rows, cohort, strict=True):
            own[: len(held[client])] = rng.permutation(held[client])
        steps = -(-max(len(held[client]) for client in cohort) // BATCH)
        weights = averaged(weights, examples, rows.reshape(len(cohort), -1, BATCH), steps)
    jax.block_until_ready(weights)


serving.serve(run, lambda: serving.accuracy(lambda x: forward(weights, x)))
