"""TFF's builders of datasets with a chosen mix of examples."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from tff_clientdata.base import seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import tf
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.sources.source import source_of


def build_dataset_mixture(
    a: tf.data.Dataset, b: tf.data.Dataset, a_probability: float, seed: seeds.Seed = None
) -> tf.data.Dataset:
    """Pairs the examples of two datasets in order, and keeps one of each pair at random.

    The result is as long as the shorter dataset. Every pass over it draws anew; under a seed, the
    passes are those of TFF.

    Args:
        a: A dataset.
        b: A dataset of the same structure and dtypes.
        a_probability: The chance of keeping the example from `a`.
        seed: What the draws depend on.
    """
    if isinstance(a_probability, numbers.Real) and not 0 <= float(a_probability) <= 1:
        raise InputError(f"a_probability must be from 0 to 1, not {a_probability!r}.")
    if seed is None or isinstance(seed, np.integer):  # TensorFlow reads NumPy's as other seeds.
        seed = seeds.check_seed(seed)
    generator = tf.random.Generator.from_seed(seed)

    def keep_one(from_a: Any, from_b: Any) -> Any:
        return tf.cond(generator.uniform([]) < a_probability, lambda: from_a, lambda: from_b)

    return tf.data.Dataset.zip((a, b)).map(keep_one)


def build_single_label_dataset(
    dataset: tf.data.Dataset, label_key: Any, desired_label: Any
) -> tf.data.Dataset:
    """Returns, in order, the examples with one label.

    Args:
        dataset: Of dicts or tuples.
        label_key: The key or index of the label, a scalar.
        desired_label: The value to keep.
    """
    spec = dataset.element_spec
    dtype = spec[label_key].dtype
    if (
        dtype.is_integer
        and isinstance(desired_label, numbers.Integral)
        and not dtype.min <= int(desired_label) <= dtype.max
    ):  # It would wrap around, and select another label.
        raise InputError(
            f"desired_label={desired_label} is outside the range of {label_key!r}, a {dtype.name}."
        )

    def has_label(*parts: Any) -> tf.Tensor:
        example = parts if type(spec) is tuple else parts[0]
        return tf.equal(example[label_key], desired_label)

    return dataset.filter(has_label)


def build_synthethic_iid_datasets(
    client_data: ClientData,
    client_dataset_size: int,
    shuffle_buffer_size: int = 10000,
    *,
    seed: seeds.LegacySeed = None,
) -> tf.data.Dataset:
    """Pools and shuffles all examples, and cuts them into an endless series of equal clients.

    The name is spelt as in TFF. Examples mix only as far as the buffer reaches; for clients that
    are IID whatever the data's size, use `client_data.repartition(partition.IID(...))`.

    Args:
        client_data: The examples.
        client_dataset_size: The number of examples in each new client.
        shuffle_buffer_size: How many examples are shuffled together.
        seed: What the order depends on.

    Returns:
        A dataset of windows: each item has the element's structure, with a dataset in place of
        each feature. `tf.data.Dataset.zip(item)` makes it a dataset of examples.
    """
    source_of(client_data, "client_data")
    pooled = client_data.create_tf_dataset_from_all_clients(seed)
    shuffle_seed = None if seed is None else int(np.random.RandomState(seed).randint(1, 2**31))
    return pooled.shuffle(shuffle_buffer_size, shuffle_seed).repeat().window(client_dataset_size)
