"""Google Landmarks' task: naming the landmark in a photo (Hsu, Qi and Brown, 2020)."""

from collections.abc import Mapping

import tensorflow as tf

from tff_clientdata.baselines import client_spec
from tff_clientdata.baselines.client_spec import ClientSpec
from tff_clientdata.baselines.tasks import BaselineTask, BaselineTaskDatasets, PreprocessFn
from tff_clientdata.hosted import gldv2
from tff_clientdata.hosted.download import CacheDir

IMAGE_SIZE = 128
"""The side of a crop."""

_BUFFER_SIZE, _EVAL_BATCH_SIZE = 3500, 64


def create_preprocess_fn(
    preprocess_spec: ClientSpec,
    is_training: bool,
    num_parallel_calls: int | None = tf.data.AUTOTUNE,
    debug_seed: int | None = None,
) -> PreprocessFn:
    """Makes batches of float32 (128, 128, 3) crops, from -1 to 1, and int64 classes of shape (1,).

    An image with a side under 128 pixels gives its central square, enlarged.

    Args:
        preprocess_spec: Epochs and batches. The shuffle buffer is 3,500 by default.
        is_training: Whether the crop is random and then flipped at random, instead of central.
        num_parallel_calls: As in `tf.data.Dataset.map`. It never changes the order.
        debug_seed: The seed of the shuffle, the crops and the flips.
    """
    spec, is_training = client_spec.checked(preprocess_spec), bool(is_training)
    # Calls that run at once would draw from a seeded stream in any order.
    parallel = num_parallel_calls if debug_seed is None else None
    crop_seed, flip_seed = (None, None) if debug_seed is None else (debug_seed + 1, debug_seed + 2)

    def convert(example: Mapping[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        image = example["image/decoded"]
        shape = tf.shape(image)[:2]
        side = tf.minimum(tf.reduce_min(shape), IMAGE_SIZE)
        corner = (shape - side) // 2
        if is_training:
            drawn = tf.random.uniform([2], 0, tf.int32.max, tf.int32, seed=crop_seed)
            corner = tf.where(side < IMAGE_SIZE, corner, drawn % (shape - side + 1))
        crop = image[corner[0] : corner[0] + side, corner[1] : corner[1] + side]
        crop = tf.image.resize(crop, [IMAGE_SIZE, IMAGE_SIZE])  # At that size, it only casts.
        if is_training:
            crop = tf.image.random_flip_left_right(crop, seed=flip_seed)
        return crop * (2 / 255) - 1, example["class"]

    def preprocess(dataset: tf.data.Dataset) -> tf.data.Dataset:
        crops = dataset.map(convert, parallel)  # First, so that the buffer holds no whole photos.
        return client_spec.epochs(crops, spec, _BUFFER_SIZE, debug_seed).batch(spec.batch_size)

    return preprocess


def create_landmark_classification_task(
    train_client_spec: ClientSpec,
    eval_client_spec: ClientSpec | None = None,
    use_gld23k: bool = False,
    cache_dir: CacheDir = None,
    use_synthetic_data: bool = False,
    debug_seed: int | None = None,
    *,
    allow_missing: bool = False,
) -> BaselineTask:
    """Returns the task of classifying crops of the photos. Its `test_data` is one dataset.

    Args:
        train_client_spec: Epochs and batches for training.
        eval_client_spec: The same for evaluation; by default one epoch in order, in batches of 64.
        use_gld23k: Whether to use the variant with 203 classes, instead of 2,028.
        cache_dir: As in `gldv2.load_data`; `None` for its default.
        use_synthetic_data: Whether to use `gldv2.get_synthetic()`, with no download.
        debug_seed: The seed of the shuffles, the crops and the flips.
        allow_missing: As in `gldv2.load_data`.
    """
    specs = client_spec.for_task(train_client_spec, eval_client_spec, _EVAL_BATCH_SIZE)
    train_fn = create_preprocess_fn(specs[0], True, debug_seed=debug_seed)
    eval_fn = create_preprocess_fn(specs[1], False, debug_seed=debug_seed)
    if use_synthetic_data:
        train = gldv2.get_synthetic()
        test = train.create_tf_dataset_for_client(train.client_ids[0])
    else:
        folder = "cache" if cache_dir is None else cache_dir
        train, test = gldv2.load_data(1, folder, use_gld23k, allow_missing=allow_missing)
    return BaselineTask(BaselineTaskDatasets(train, test, None, train_fn, eval_fn))
