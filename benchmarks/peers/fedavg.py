"""FedAvg of a 784-32-10 network over ten clients a round, in three frameworks.

Each trainer takes `feed`, a function from rounds of ids to rounds of `(client, batches)` pairs.
"""

import numpy as np

RATE = 0.05


def _initial():
    rng = np.random.default_rng(0)
    return [rng.normal(0, 0.05, shape).astype(np.float32) for shape in [(784, 32), (32, 10)]]


def _loop(job, feed, step):
    rounds = job.sample(3, 10)

    def run(meter):
        meter.units, server = len(rounds), _initial()
        for cohort in meter.waiting(feed(rounds)):
            trained = []
            for client, batches in meter.waiting(cohort):
                weights = server
                for batch in meter.waiting(batches):
                    meter.see(batch, client)
                    weights = step(weights, batch["x"], batch["y"])
                trained.append([np.asarray(layer) for layer in weights])
            # Clients are equally large, so the weighted mean is the mean.
            server = [np.mean(layers, axis=0) for layers in zip(*trained, strict=True)]

    return run


def in_tensorflow(job, feed):
    import tensorflow as tf

    @tf.function
    def step(weights, x, y):
        with tf.GradientTape() as tape:
            tape.watch(weights)
            logits = tf.nn.relu(tf.reshape(x, [-1, 784]) @ weights[0]) @ weights[1]
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits))
        return [w - RATE * g for w, g in zip(weights, tape.gradient(loss, weights), strict=True)]

    return _loop(job, feed, step)


def in_jax(job, feed):
    import jax

    def loss(weights, x, y):
        logits = jax.nn.relu(x.reshape(-1, 784) @ weights[0]) @ weights[1]
        return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(y, 10)).sum(1).mean()

    @jax.jit
    def step(weights, x, y):
        return [w - RATE * g for w, g in zip(weights, jax.grad(loss)(weights, x, y), strict=True)]

    return _loop(job, feed, lambda weights, x, y: step(weights, np.asarray(x), np.asarray(y)))


def in_tff(job, feed):
    """Waiting covers only making the datasets: TFF's runtime reads them in a process of its own."""
    import tensorflow as tf
    import tensorflow_federated as tff

    rounds = job.sample(2, 10)
    spec = next(feed(rounds))[0][1].element_spec

    def model():
        hidden = tf.keras.layers.Dense(32, "relu", use_bias=False, input_shape=[784])
        network = tf.keras.Sequential([hidden, tf.keras.layers.Dense(10, use_bias=False)])
        loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        return tff.learning.models.from_keras_model(network, loss, spec)

    optimizer = tff.learning.optimizers.build_sgdm(RATE)
    process = tff.learning.algorithms.build_weighted_fed_avg(model, optimizer)
    initial = process.initialize()

    def run(meter):
        state = initial
        for cohort in meter.waiting(feed(rounds)):
            state = process.next(state, [dataset for _, dataset in cohort]).state
            if meter.checking:
                meter.read(cohort)
        meter.units = len(rounds)

    return run
