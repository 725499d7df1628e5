"""EMNIST's two tasks: recognising characters, and reconstructing images (Reddi et al., 2021)."""

from collections.abc import Callable, Mapping

import tensorflow as tf

from tff_clientdata.baselines import client_spec, tasks
from tff_clientdata.baselines.client_spec import ClientSpec
from tff_clientdata.baselines.tasks import BaselineTask, BaselineTaskDatasets, PreprocessFn
from tff_clientdata.hosted import emnist
from tff_clientdata.hosted.download import CacheDir

_BUFFER_SIZE, _EVAL_BATCH_SIZE = 418, 64


def create_character_recognition_preprocess_fn(
    preprocess_spec: ClientSpec,
    num_parallel_calls: int | None = None,
    debug_seed: int | None = None,
) -> PreprocessFn:
    """Makes batches of float32 (28, 28, 1) images, whose background is 1.0, and int32 labels.

    Args:
        preprocess_spec: Epochs and batches. The shuffle buffer is 418 by default.
        num_parallel_calls: As in `tf.data.Dataset.map`. It never changes the result.
        debug_seed: The seed of the shuffle.
    """
    return _preprocess_fn(_image_and_label, preprocess_spec, num_parallel_calls, debug_seed)


def create_autoencoder_preprocess_fn(
    preprocess_spec: ClientSpec,
    num_parallel_calls: int | None = None,
    debug_seed: int | None = None,
) -> PreprocessFn:
    """Makes batches whose x and y are the same 784 float32 values: 1 minus each pixel.

    The arguments are those of `create_character_recognition_preprocess_fn`.
    """
    return _preprocess_fn(_ink_twice, preprocess_spec, num_parallel_calls, debug_seed)


def create_character_recognition_task(
    train_client_spec: ClientSpec,
    eval_client_spec: ClientSpec | None = None,
    model_id: str = "cnn_dropout",
    only_digits: bool = False,
    cache_dir: CacheDir = None,
    use_synthetic_data: bool = False,
    debug_seed: int | None = None,
) -> BaselineTask:
    """Returns the task of telling 62 characters apart, or 10 digits.

    Args:
        train_client_spec: Epochs and batches for training.
        eval_client_spec: The same for evaluation; by default one epoch in order, in batches of 64.
        model_id: `"cnn_dropout"`, `"cnn"` or `"2nn"`. The data are the same for each.
        only_digits: Whether to leave out the letters.
        cache_dir: As in `emnist.load_data`.
        use_synthetic_data: Whether every split is `emnist.get_synthetic()`, with no download.
        debug_seed: The seed of the shuffles.
    """
    tasks.check_model_id(model_id, ("cnn_dropout", "cnn", "2nn"))
    specs = client_spec.for_task(train_client_spec, eval_client_spec, _EVAL_BATCH_SIZE)
    fns = [create_character_recognition_preprocess_fn(s, debug_seed=debug_seed) for s in specs]
    return _task(fns, only_digits, cache_dir, use_synthetic_data)


def create_autoencoder_task(
    train_client_spec: ClientSpec,
    eval_client_spec: ClientSpec | None = None,
    only_digits: bool = False,
    cache_dir: CacheDir = None,
    use_synthetic_data: bool = False,
) -> BaselineTask:
    """Returns the task of reconstructing images. See `create_character_recognition_task`."""
    specs = client_spec.for_task(train_client_spec, eval_client_spec, _EVAL_BATCH_SIZE)
    fns = [create_autoencoder_preprocess_fn(spec) for spec in specs]
    return _task(fns, only_digits, cache_dir, use_synthetic_data)


def _task(
    fns: list[PreprocessFn], only_digits: bool, cache_dir: CacheDir, is_synthetic: bool
) -> BaselineTask:
    if is_synthetic:
        train = test = emnist.get_synthetic()
    else:
        train, test = emnist.load_data(only_digits, cache_dir)
    return BaselineTask(BaselineTaskDatasets(train, test, None, *fns))


def _preprocess_fn(
    convert: Callable[..., object], spec: ClientSpec, parallel: int | None, seed: int | None
) -> PreprocessFn:
    spec = client_spec.checked(spec)

    def preprocess(dataset: tf.data.Dataset) -> tf.data.Dataset:
        examples = client_spec.epochs(dataset, spec, _BUFFER_SIZE, seed)
        return examples.batch(spec.batch_size).map(convert, parallel)

    return preprocess


def _image_and_label(batch: Mapping[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
    return tf.expand_dims(batch["pixels"], -1), batch["label"]


def _ink_twice(batch: Mapping[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
    ink = 1 - tf.reshape(batch["pixels"], [-1, 28 * 28])
    return ink, ink
