"""TensorFlow Federated's own algorithms, on Keras models and tf.data, as in its tutorials."""

import collections
import functools

import serving
import tensorflow as tf
import tensorflow_federated as tff

from fedreg_tff.runtime import Runtime  # TFF's executor, kept off the network.

options, weights, held = serving.OPTIONS, serving.WEIGHTS, serving.clients()
sgd, layers = tff.learning.optimizers.build_sgdm, tf.keras.layers
IS_RECON = serving.CASE["algorithm"] == "reconstruction"
tf.keras.utils.set_random_seed(0)


@functools.cache
def dataset_of(client):
    x, y = (held[client][name] for name in ("item" if IS_RECON else "x", "y"))
    rows = collections.OrderedDict(x=x, y=y[:, None])
    data = tf.data.Dataset.from_tensor_slices(rows)
    # Reconstruction reads the batches twice, for support and query, so they must stay as they are.
    return data.shuffle(len(y), reshuffle_each_iteration=not IS_RECON, seed=0).batch(
        options["batch_size"]
    )


def classifier():
    names, stack = (
        sorted({name.partition("/")[0] for name in weights}),
        [tf.keras.Input((28, 28, 1))],
    )
    for name in names:
        width, relu = len(weights[f"{name}/bias"]), None if name == names[-1] else "relu"
        stack += [layers.Flatten()] * (name == "dense0")
        is_conv = name.startswith("conv")
        stack += [
            layers.Conv2D(width, 3, activation=relu) if is_conv else layers.Dense(width, relu)
        ]
        stack += [layers.MaxPool2D()] * (name == "conv1")
    return tf.keras.Sequential(stack)


def averaging():
    def model():
        loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        return tff.learning.models.from_keras_model(classifier(), loss, dataset_of(0).element_spec)

    names = sorted(weights, key=lambda name: name.replace("kernel", "a"))
    process = tff.learning.algorithms.build_weighted_fed_avg(
        model, sgd(options["client_lr"]), sgd(1.0)
    )
    return process, [weights[name] for name in names]


def reconstruction():
    models, table = tff.learning.models, weights["items/embedding"]

    def fresh(shape, dtype=None):
        # Keras's own initializer would give every user the same vector.
        return tf.random.uniform(shape, -0.05, 0.05)

    def model():
        items = layers.Embedding(*table.shape)
        user = layers.Dense(1, use_bias=False, kernel_initializer=fresh)
        network = tf.keras.Sequential([tf.keras.Input((), dtype=tf.int32), items, user])
        return models.ReconstructionModel.from_keras_model_and_layers(
            network,
            global_layers=[items],
            local_layers=[user],
            input_spec=dataset_of(0).element_spec,
        )

    split = models.ReconstructionModel.build_dataset_split_fn(
        options["recon_epochs"], options["recon_steps"], 1, options["steps"], split_dataset=True
    )
    process = tff.learning.algorithms.build_fed_recon(
        model,
        loss_fn=tf.keras.losses.MeanSquaredError,
        server_optimizer_fn=sgd(options["server_lr"]),
        client_optimizer_fn=sgd(options["client_lr"]),
        reconstruction_optimizer_fn=sgd(options["recon_lr"]),
        dataset_split_fn=split,
    )
    return process, [table]


def run(cohorts):
    global state, metrics
    for cohort in cohorts:
        state, metrics = process.next(state, [dataset_of(client) for client in cohort])


def result():
    if IS_RECON:
        return float(metrics["client_work"]["train"]["loss"])
    network = classifier()
    process.get_model_weights(state).assign_weights_to(network)
    return serving.accuracy(network)


for client in range(len(held)):
    dataset_of(client)
(process, start), runtime = reconstruction() if IS_RECON else averaging(), Runtime()
with runtime.installed():
    first = tff.learning.models.ModelWeights(start, [])
    state, metrics = process.set_model_weights(process.initialize(), first), {}
    serving.serve(run, result)
