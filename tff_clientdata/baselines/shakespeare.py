"""Shakespeare's task: predicting the next character (McMahan et al., 2017)."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tff_clientdata.base import arguments
from tff_clientdata.baselines import client_spec
from tff_clientdata.baselines.client_spec import ClientSpec
from tff_clientdata.baselines.tasks import BaselineTask, BaselineTaskDatasets, PreprocessFn
from tff_clientdata.hosted import shakespeare
from tff_clientdata.hosted.download import CacheDir

CHAR_VOCAB = bytes.fromhex(
    "64 68 6c 70 74 78 40 44 48 4c 50 54 58 20 24 28 2c 30 34 38 63 67 6b 6f 73 77 43 47 4b"
    "4f 53 57 5b 5f 23 27 2f 33 37 3b 3f 62 66 6a 6e 72 76 7a 42 46 4a 4e 52 56 5a 22 26 2a"
    "2e 32 36 3a 0a 61 65 69 6d 71 75 79 41 45 49 4d 51 55 59 5d 21 25 29 2d 31 35 39 0d"
).decode()
"""The characters that have the ids 1 to 86."""

VOCAB_LENGTH = len(CHAR_VOCAB) + 4
"""The number of ids, and so of a model's outputs."""

_PADDING, _UNKNOWN, _START, _END = 0, *range(len(CHAR_VOCAB) + 1, VOCAB_LENGTH)
_ID_OF_BYTE = np.array(
    [CHAR_VOCAB.find(chr(byte)) + 1 or _UNKNOWN for byte in range(256)], np.int64
)
_BUFFER_SIZE, _EVAL_BATCH_SIZE = 50, 32


def get_special_tokens() -> tuple[int, int, int, int]:
    """Returns the ids of padding, an unknown byte, a snippet's start and its end: 0, 87, 88, 89."""
    return _PADDING, _UNKNOWN, _START, _END


def create_preprocess_fn(
    preprocess_spec: ClientSpec, sequence_length: int = 80, num_parallel_calls: int | None = None
) -> PreprocessFn:
    """Makes batches of int64 ids, in which y is x shifted by one.

    A snippet's bytes are wrapped in the start and end ids, padded, and cut into pieces of
    `sequence_length + 1`, which neither overlap nor span snippets.

    Args:
        preprocess_spec: Epochs and batches. The shuffle buffer, 50 by default, and `max_elements`
            count snippets, while `batch_size` counts pieces.
        sequence_length: The length of x and of y.
        num_parallel_calls: As in `tf.data.Dataset.map`. It never changes the result.
    """
    spec = client_spec.checked(preprocess_spec)
    width = arguments.integer("sequence_length", sequence_length) + 1

    def cut(example: Mapping[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        codes = tf.cast(tf.io.decode_raw(example["snippets"], tf.uint8), tf.int32)
        ids = tf.concat([[_START], tf.gather(_ID_OF_BYTE, codes), [_END]], 0)
        pieces = tf.reshape(tf.pad(ids, [[0, -tf.size(ids) % width]]), [-1, width])
        return pieces[:, :-1], pieces[:, 1:]

    def preprocess(dataset: tf.data.Dataset) -> tf.data.Dataset:
        snippets = client_spec.epochs(dataset, spec, _BUFFER_SIZE)
        return snippets.map(cut, num_parallel_calls).unbatch().batch(spec.batch_size)

    return preprocess


def create_character_prediction_task(
    train_client_spec: ClientSpec,
    eval_client_spec: ClientSpec | None = None,
    sequence_length: int = 80,
    cache_dir: CacheDir = None,
    use_synthetic_data: bool = False,
) -> BaselineTask:
    """Returns the task of predicting each next character of a role's lines.

    Args:
        train_client_spec: Epochs and batches for training.
        eval_client_spec: The same for evaluation; by default one epoch in order, in batches of 32.
        sequence_length: The length of x and of y.
        cache_dir: As in `shakespeare.load_data`.
        use_synthetic_data: Whether every split is `shakespeare.get_synthetic()`, with no download.
    """
    specs = client_spec.for_task(train_client_spec, eval_client_spec, _EVAL_BATCH_SIZE)
    fns = [create_preprocess_fn(spec, sequence_length) for spec in specs]
    if use_synthetic_data:
        train = test = shakespeare.get_synthetic()
    else:
        train, test = shakespeare.load_data(cache_dir)
    return BaselineTask(BaselineTaskDatasets(train, test, None, *fns))
