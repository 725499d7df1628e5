"""Stack Overflow's two tasks: predicting the next word, and a post's tags (Reddi et al., 2021)."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

from tff_clientdata.base import arguments
from tff_clientdata.baselines import client_spec, vocabulary
from tff_clientdata.baselines.client_spec import ClientSpec
from tff_clientdata.baselines.tasks import BaselineTask, BaselineTaskDatasets, PreprocessFn
from tff_clientdata.hosted import stackoverflow
from tff_clientdata.hosted.download import CacheDir

_BUFFER_SIZE = 1000


class SpecialTokens(NamedTuple):
    """The ids of next-word prediction that are not words. `end_of_sentence` is the largest id."""

    padding: int
    out_of_vocab: list[int]
    beginning_of_sentence: int
    end_of_sentence: int


def get_special_tokens(vocab_size: int, num_out_of_vocab_buckets: int = 1) -> SpecialTokens:
    """Returns the ids that are not words, when the words have the ids 1 to `vocab_size`."""
    start = vocab_size + num_out_of_vocab_buckets + 1
    return SpecialTokens(0, list(range(vocab_size + 1, start)), start, start + 1)


def create_word_prediction_preprocess_fn(
    preprocess_spec: ClientSpec,
    vocab: Sequence[str],
    sequence_length: int = 20,
    num_out_of_vocab_buckets: int = 1,
    num_parallel_calls: int | None = None,
) -> PreprocessFn:
    """Makes batches of int64 ids, in which y is x shifted by one.

    A post's first `sequence_length` words follow the start id. The end id and padding follow them
    only if there are fewer.

    Args:
        preprocess_spec: Epochs and batches. The shuffle buffer is 1,000 by default.
        vocab: The words that have ids, from 1.
        sequence_length: The length of x and of y.
        num_out_of_vocab_buckets: How many ids the other words are hashed to.
        num_parallel_calls: As in `tf.data.Dataset.map`. It never changes the result.
    """
    spec, known = client_spec.checked(preprocess_spec), vocabulary.of("vocab", vocab)
    length = arguments.integer("sequence_length", sequence_length)
    buckets = arguments.integer("num_out_of_vocab_buckets", num_out_of_vocab_buckets)
    size = len(known.hashes)
    _, _, start, end = get_special_tokens(size, buckets)

    def convert(example: Mapping[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        words = _split(example["tokens"], " ")[:length]
        found = vocabulary.find(known, words)
        unknown = size + tf.strings.to_hash_bucket_fast(words, buckets)
        ids = tf.concat([[start], tf.where(found < 0, unknown, found) + 1, [end]], 0)
        ids = tf.ensure_shape(tf.pad(ids, [[0, length]])[: length + 1], [length + 1])
        return ids[:-1], ids[1:]

    def preprocess(dataset: tf.data.Dataset) -> tf.data.Dataset:
        examples = client_spec.epochs(dataset, spec, _BUFFER_SIZE)
        return examples.map(convert, num_parallel_calls).batch(spec.batch_size)

    return preprocess


def create_tag_prediction_preprocess_fn(
    preprocess_spec: ClientSpec,
    word_vocab: Sequence[str],
    tag_vocab: Sequence[str],
    num_parallel_calls: int | None = None,
) -> PreprocessFn:
    """Makes float32 batches: x is each known word's share of a post's, and y counts its tags.

    The words are those of `tokens` and `title`. A post with no known word has an x of zeros.

    Args:
        preprocess_spec: Epochs and batches. The shuffle buffer is 1,000 by default.
        word_vocab: The word of each column of x.
        tag_vocab: The tag of each column of y.
        num_parallel_calls: As in `tf.data.Dataset.map`. It never changes the result.
    """
    spec = client_spec.checked(preprocess_spec)
    words, tags = vocabulary.of("word_vocab", word_vocab), vocabulary.of("tag_vocab", tag_vocab)

    def convert(example: Mapping[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        text = tf.strings.join([example["tokens"], example["title"]], " ")
        counts = vocabulary.counts(words, _split(text, ""))
        shares = counts / tf.maximum(tf.reduce_sum(counts), 1.0)
        return shares, vocabulary.counts(tags, _split(example["tags"], "|"))

    def preprocess(dataset: tf.data.Dataset) -> tf.data.Dataset:
        examples = client_spec.epochs(dataset, spec, _BUFFER_SIZE)
        return examples.map(convert, num_parallel_calls).batch(spec.batch_size)

    return preprocess


def create_word_prediction_task(
    train_client_spec: ClientSpec,
    eval_client_spec: ClientSpec | None = None,
    sequence_length: int = 20,
    vocab_size: int = 10000,
    num_out_of_vocab_buckets: int = 1,
    cache_dir: CacheDir = None,
    use_synthetic_data: bool = False,
) -> BaselineTask:
    """Returns the task of predicting each next word. The held-out authors are `validation_data`.

    Args:
        train_client_spec: Epochs and batches for training.
        eval_client_spec: The same for evaluation; by default one epoch in order, in batches of 64.
        sequence_length: The length of x and of y.
        vocab_size: How many of the commonest words have ids.
        num_out_of_vocab_buckets: How many ids the other words are hashed to.
        cache_dir: As in `stackoverflow.load_data`. The vocabulary is kept there too.
        use_synthetic_data: Whether to use `stackoverflow.get_synthetic()` and its words, with no
            download.
    """
    specs = client_spec.for_task(train_client_spec, eval_client_spec, 64)
    words = _words(arguments.integer("vocab_size", vocab_size), cache_dir, use_synthetic_data)
    fns = [
        create_word_prediction_preprocess_fn(spec, words, sequence_length, num_out_of_vocab_buckets)
        for spec in specs
    ]
    return _task(fns, cache_dir, use_synthetic_data)


def create_tag_prediction_task(
    train_client_spec: ClientSpec,
    eval_client_spec: ClientSpec | None = None,
    word_vocab_size: int = 10000,
    tag_vocab_size: int = 500,
    cache_dir: CacheDir = None,
    use_synthetic_data: bool = False,
) -> BaselineTask:
    """Returns the task of predicting a post's tags. The held-out authors are `validation_data`.

    Args:
        train_client_spec: Epochs and batches for training.
        eval_client_spec: The same for evaluation; by default one epoch in order, in batches of 100.
        word_vocab_size: How many of the commonest words x has.
        tag_vocab_size: How many of the commonest tags y has.
        cache_dir: As in `stackoverflow.load_data`. The vocabularies are kept there too.
        use_synthetic_data: Whether to use `stackoverflow.get_synthetic()` with its words and tags,
            with no download.
    """
    specs = client_spec.for_task(train_client_spec, eval_client_spec, 100)
    num_words = arguments.integer("word_vocab_size", word_vocab_size)
    num_tags = arguments.integer("tag_vocab_size", tag_vocab_size)
    words = _words(num_words, cache_dir, use_synthetic_data)
    if use_synthetic_data:
        tags = list(stackoverflow.get_synthetic_tag_counts())
    else:
        tags = list(stackoverflow.load_tag_counts(cache_dir))
    fns = [create_tag_prediction_preprocess_fn(spec, words, tags[:num_tags]) for spec in specs]
    return _task(fns, cache_dir, use_synthetic_data)


def _split(text: tf.Tensor, separator: str) -> tf.Tensor:
    """Does `tf.strings.split` in one op. An empty separator stands for any whitespace."""
    return tf.raw_ops.StringSplitV2(input=[text], sep=separator).values


def _words(count: int, cache_dir: CacheDir, is_synthetic: bool) -> list[str]:
    if is_synthetic:
        return list(stackoverflow.get_synthetic_word_counts())[:count]
    return list(stackoverflow.load_word_counts(cache_dir, count))


def _task(fns: list[PreprocessFn], cache_dir: CacheDir, is_synthetic: bool) -> BaselineTask:
    if is_synthetic:
        train = held_out = test = stackoverflow.get_synthetic()
    else:
        train, held_out, test = stackoverflow.load_data(cache_dir)
    return BaselineTask(BaselineTaskDatasets(train, test, held_out, *fns))
