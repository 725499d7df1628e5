"""Looking words up in a graph, without a lookup table.

A table is a resource: TFF cannot capture one, an iterator over one cannot be checkpointed, and
making one for each client costs more than reading the client. A binary search needs only constants.
"""

import collections
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tff_clientdata.base import arguments
from tff_clientdata.base.errors import InputError


class Vocabulary(NamedTuple):
    """Distinct words, known by 63-bit hashes.

    Attributes:
        hashes: The hash of each word, ascending.
        positions: Where each of them stood in the list that was given.
    """

    hashes: np.ndarray
    positions: np.ndarray


def of(name: str, words: Iterable[str | bytes]) -> Vocabulary:
    """Checks the argument `name`, and returns its words as a `Vocabulary`."""
    listed = [] if isinstance(words, str | bytes) else list(words)
    if not listed or not all(isinstance(word, str | bytes) for word in listed):
        raise arguments.refusal(name, "a list of one or more words", words)
    encoded = [word.encode() if isinstance(word, str) else word for word in listed]
    [(commonest, count)] = collections.Counter(encoded).most_common(1)
    if count > 1:
        raise InputError(f"{name} lists {commonest!r} {count} times. List each word once.")
    with tf.init_scope():
        hashes = _hashes(tf.constant(encoded)).numpy()
    order = hashes.argsort()
    return Vocabulary(hashes[order], order.astype(np.int64))


def find(vocabulary: Vocabulary, words: tf.Tensor) -> tf.Tensor:
    """Returns the position in the vocabulary of each of a vector of words, or -1, as int64."""
    (hashes, positions), wanted = vocabulary, _hashes(words)
    at = tf.minimum(tf.searchsorted(hashes, wanted), len(hashes) - 1)
    is_known = tf.equal(tf.gather(hashes, at), wanted)
    return tf.where(is_known, tf.gather(positions, at), tf.constant(-1, tf.int64))


def counts(vocabulary: Vocabulary, words: tf.Tensor) -> tf.Tensor:
    """Returns how often each word of the vocabulary is in a vector of words, as float32."""
    slots = tf.expand_dims(find(vocabulary, words) + 1, 1)  # Slot 0 takes the unknown words.
    size = tf.constant([len(vocabulary.hashes) + 1], tf.int64)
    return tf.scatter_nd(slots, tf.ones_like(words, tf.float32), size)[1:]


def _hashes(words: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(words, 2**63 - 1)
