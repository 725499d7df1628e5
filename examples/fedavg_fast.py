"""Federated averaging of a small model at its fastest on a CPU, in JAX.

Each core gets a share of the cohort, and trains it in one compiled call, client after client. So
the weights stay in the cache, and padding is never computed on. On a GPU, `fedavg_jax.py` fits
better: it trains all the clients at once.
"""

import os
from concurrent import futures

import digits
import jax
import jax.numpy as jnp
import numpy as np

import tff_clientdata as cd

jax.config.update("jax_cpu_enable_async_dispatch", False)  # A call runs in the thread that made it.


def logits(weights, x):
    w1, b1, w2, b2 = weights
    return jax.nn.relu(x @ w1 + b1) @ w2 + b2


def loss(weights, batch, mask):
    log_chances = jax.nn.log_softmax(logits(weights, batch["x"]))
    losses = -(log_chances * jax.nn.one_hot(batch["y"], log_chances.shape[1])).sum(1)
    return (losses * mask).sum() / mask.sum()


@jax.jit
def train_share(weights, batches, masks, num_clients, bounds, shares, learning_rate):
    """Returns the sum of some clients' trained weights, each times its share of the average.

    Client `i` has the batches from `bounds[i]` to `bounds[i + 1]`.
    """

    def step(number, own):
        batch = jax.tree.map(lambda array: array[number], batches)
        gradients = jax.grad(loss)(own, batch, masks[number])
        return jax.tree.map(lambda w, g: w - learning_rate * g, own, gradients)

    def add_client(i, total):
        trained = jax.lax.fori_loop(bounds[i], bounds[i + 1], step, weights)
        return jax.tree.map(lambda t, w: t + shares[i] * w, total, trained)

    return jax.lax.fori_loop(0, num_clients, add_client, jax.tree.map(jnp.zeros_like, weights))


@jax.jit
def add(trees):
    return jax.tree.map(lambda *arrays: sum(arrays), *trees)


def train_round(weights, cohort, learning_rate, pool, cores):
    """Returns the weights after one round."""
    total = cohort.num_examples.sum()

    def train(part):
        features, mask = part.stacked()
        # The real steps in one row. Lengths are filled up, so that `jit` compiles for few shapes.
        clients, steps = mask[:, :, 0].nonzero()
        length = 1 << len(steps).bit_length()
        real = np.resize(clients, length), np.resize(steps, length)
        batches = {name: array[real] for name, array in features.items()}
        bounds = np.resize([0, *part.num_steps.cumsum()], len(cohort) + 1)
        shares = np.resize(part.num_examples / total, len(cohort))
        return train_share(weights, batches, mask[real], len(part), bounds, shares, learning_rate)

    return add([*pool.map(train, cohort.split(min(cores, len(cohort))))])


def main():
    args = digits.arguments(__doc__).parse_args()
    train, test = digits.load(args.store)
    shapes = [(64, 64), (64,), (64, 10), (10,)]
    keys = jax.random.split(jax.random.key(0), len(shapes))
    weights = [0.1 * jax.random.normal(*pair) for pair in zip(keys, shapes, strict=True)]

    sampler, cores = cd.sampling.Uniform(train, cohort_size=10, seed=0), os.cpu_count()
    with futures.ThreadPoolExecutor(cores) as pool:
        for cohort in cd.cohorts(train, sampler, args.rounds, batch_size=20, epochs=2):
            weights = train_round(weights, cohort, 0.3, pool, cores)
    print(f"Test accuracy: {(logits(weights, test['x']).argmax(1) == test['y']).mean():.1%}")


if __name__ == "__main__":
    main()
