"""Federated averaging in JAX: a whole cohort trains at once, under `vmap`."""

import digits
import jax
import jax.numpy as jnp

import tff_clientdata as cd

LEARNING_RATE = 0.3


def logits(weights, x):
    w1, b1, w2, b2 = weights
    return jax.nn.relu(x @ w1 + b1) @ w2 + b2


def loss(weights, batch, mask):
    """The mean over real examples. A step that is all padding has no gradient."""
    log_chances = jax.nn.log_softmax(logits(weights, batch["x"]))
    losses = -jnp.take_along_axis(log_chances, batch["y"][:, None], axis=1)[:, 0]
    return (losses * mask).sum() / jnp.maximum(mask.sum(), 1)


def train_client(weights, batches, masks):
    def step(weights, batch_and_mask):
        gradients = jax.grad(loss)(weights, *batch_and_mask)
        return jax.tree.map(lambda w, g: w - LEARNING_RATE * g, weights, gradients), None

    return jax.lax.scan(step, weights, (batches, masks))[0]


@jax.jit
def train_round(weights, features, mask, num_examples):
    trained = jax.vmap(train_client, in_axes=(None, 0, 0))(weights, features, mask)
    return jax.tree.map(lambda w: jnp.average(w, axis=0, weights=num_examples), trained)


def main():
    args = digits.arguments(__doc__).parse_args()
    train, test = digits.load(args.store)
    shapes = [(64, 64), (64,), (64, 10), (10,)]
    keys = jax.random.split(jax.random.key(0), len(shapes))
    weights = [0.1 * jax.random.normal(*pair) for pair in zip(keys, shapes, strict=True)]

    def accuracy():
        return float((logits(weights, test["x"]).argmax(1) == test["y"]).mean())

    sampler = cd.sampling.Uniform(train, cohort_size=10, seed=0)
    for cohort in cd.cohorts(train, sampler, range(args.rounds), batch_size=20, epochs=2):
        # Steps are rounded up to a power of two, so `jit` compiles for few shapes.
        features, mask = cohort.stacked(clients=len(cohort), bucket=True)
        weights = train_round(weights, features, mask, cohort.num_examples)
        print(f"Round {cohort.round_num + 1:2}/{args.rounds}  {accuracy():6.1%}", flush=True)
    print(f"Test accuracy: {accuracy():.1%}")


if __name__ == "__main__":
    main()
