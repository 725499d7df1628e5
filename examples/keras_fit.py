"""Federated averaging in which each client calls Keras 3's fit. Any Keras backend will do."""

import digits
import keras
import numpy as np

import tff_clientdata as cd


def as_pair(batch):
    return batch["x"], batch["y"]


def main():
    args = digits.arguments(__doc__, rounds=8).parse_args()
    train, test = digits.load(args.store)
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input([64]), keras.layers.Dense(10, "softmax")])
    # Plain SGD has no state, which would otherwise pass from one client to the next.
    model.compile(keras.optimizers.SGD(0.5), "sparse_categorical_crossentropy")

    sampler = cd.sampling.Uniform(train, cohort_size=5, seed=0)
    for cohort in cd.cohorts(train, sampler, args.rounds, 10, wrap=True, transform=as_pair):
        start, trained = model.get_weights(), []
        for _, batches in cohort:
            model.set_weights(start)
            model.fit(
                (own for own in batches), steps_per_epoch=len(batches), shuffle=False, verbose=0
            )
            trained.append(model.get_weights())
        layers = zip(*trained, strict=True)
        model.set_weights([np.average(own, 0, cohort.num_examples) for own in layers])
    predicted = model.predict(test["x"], verbose=0).argmax(1)
    print(f"Test accuracy: {(predicted == test['y']).mean():.1%}")


if __name__ == "__main__":
    main()
