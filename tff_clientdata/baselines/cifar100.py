"""CIFAR-100's task: classifying images into 100 classes (Reddi et al., 2021)."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from tff_clientdata.base import arguments
from tff_clientdata.baselines import client_spec, tasks
from tff_clientdata.baselines.client_spec import ClientSpec
from tff_clientdata.baselines.tasks import BaselineTask, BaselineTaskDatasets, PreprocessFn
from tff_clientdata.hosted import cifar100
from tff_clientdata.hosted.download import CacheDir

_SIDE, _BUFFER_SIZE, _EVAL_BATCH_SIZE = 32, 500, 64
_MODELS = tuple(f"resnet{depth}" for depth in (18, 34, 50, 101, 152))


def create_preprocess_fn(
    preprocess_spec: ClientSpec,
    crop_shape: Sequence[int] = (32, 32, 3),
    distort_image: bool = False,
    num_parallel_calls: int | None = None,
) -> PreprocessFn:
    """Makes batches of float32 crops, each standardised on its own, and int64 fine labels.

    Args:
        preprocess_spec: Epochs and batches. The shuffle buffer is 500 by default.
        crop_shape: (height, width, 3), with sides from 1 to 32.
        distort_image: Whether the crop is random and then flipped at random, instead of central.
        num_parallel_calls: As in `tf.data.Dataset.map`. It never changes the order.
    """
    spec, distort = client_spec.checked(preprocess_spec), bool(distort_image)
    if not hasattr(crop_shape, "__len__") or list(crop_shape)[2:] != [3]:
        raise arguments.refusal("crop_shape", "(height, width, 3)", crop_shape)
    height = arguments.integer("The crop's height", crop_shape[0], maximum=_SIDE)
    width = arguments.integer("The crop's width", crop_shape[1], maximum=_SIDE)

    def convert(example: Mapping[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        image = tf.cast(example["image"], tf.float32)
        if distort:
            image = tf.image.random_flip_left_right(tf.image.random_crop(image, [height, width, 3]))
        else:
            image = tf.image.resize_with_crop_or_pad(image, height, width)
        return tf.image.per_image_standardization(image), example["label"]

    def preprocess(dataset: tf.data.Dataset) -> tf.data.Dataset:
        examples = client_spec.epochs(dataset, spec, _BUFFER_SIZE)
        return examples.map(convert, num_parallel_calls).batch(spec.batch_size)

    return preprocess


def create_image_classification_task(
    train_client_spec: ClientSpec,
    eval_client_spec: ClientSpec | None = None,
    model_id: str = "resnet18",
    crop_height: int = 24,
    crop_width: int = 24,
    distort_train_images: bool = False,
    cache_dir: CacheDir = None,
    use_synthetic_data: bool = False,
) -> BaselineTask:
    """Returns the task of classifying crops of the images.

    Args:
        train_client_spec: Epochs and batches for training.
        eval_client_spec: The same for evaluation; by default one epoch in order, in batches of 64.
        model_id: `"resnet18"`, or 34, 50, 101 or 152. The data are the same for each.
        crop_height: From 1 to 32.
        crop_width: From 1 to 32.
        distort_train_images: Whether training crops are random and flipped at random.
        cache_dir: As in `cifar100.load_data`.
        use_synthetic_data: Whether every split is `cifar100.get_synthetic()`, with no download.
    """
    tasks.check_model_id(model_id, _MODELS)
    specs = client_spec.for_task(train_client_spec, eval_client_spec, _EVAL_BATCH_SIZE)
    shape = crop_height, crop_width, 3
    train_fn = create_preprocess_fn(specs[0], shape, distort_train_images)
    eval_fn = create_preprocess_fn(specs[1], shape)
    if use_synthetic_data:
        train = test = cifar100.get_synthetic()
    else:
        train, test = cifar100.load_data(cache_dir)
    return BaselineTask(BaselineTaskDatasets(train, test, None, train_fn, eval_fn))
