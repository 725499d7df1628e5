"""How much of a client a task reads, and in what order."""

import dataclasses

import tensorflow as tf

from tff_clientdata.base import arguments


@dataclasses.dataclass(frozen=True)
class ClientSpec:
    """How a client's examples become batches: shuffle, repeat, take, and then batch.

    Batches run across epochs, and the last may be short. TFF's own `ClientSpec` is taken wherever
    this one is.

    Attributes:
        num_epochs: Passes over the client's examples.
        batch_size: Examples in a batch.
        max_elements: The most examples to take, over all epochs together; `None` for all.
        shuffle_buffer_size: `None` for the task's default, or 1 to keep the examples' order.
    """

    num_epochs: int
    batch_size: int
    max_elements: int | None = None
    shuffle_buffer_size: int | None = None

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            check = arguments.optional_integer if field.default is None else arguments.integer
            object.__setattr__(self, field.name, check(field.name, getattr(self, field.name)))


def checked(spec: ClientSpec, name: str = "preprocess_spec") -> ClientSpec:
    """Returns this library's `ClientSpec` for an argument that is one, or is TFF's."""
    try:
        return ClientSpec(*(getattr(spec, field.name) for field in dataclasses.fields(ClientSpec)))
    except AttributeError:
        raise arguments.refusal(name, "a ClientSpec", spec) from None


def for_task(
    train: ClientSpec, evaluation: ClientSpec | None, eval_batch_size: int
) -> tuple[ClientSpec, ClientSpec]:
    """Checks a task's two specs. Evaluation is one unshuffled epoch by default."""
    if evaluation is None:
        evaluation = ClientSpec(1, eval_batch_size, shuffle_buffer_size=1)
    return checked(train, "train_client_spec"), checked(evaluation, "eval_client_spec")


def epochs(
    dataset: tf.data.Dataset, spec: ClientSpec, default_buffer_size: int, seed: int | None = None
) -> tf.data.Dataset:
    """Shuffles, repeats and takes a client's examples as the spec says."""
    buffer_size = spec.shuffle_buffer_size or default_buffer_size
    if buffer_size > 1:
        dataset = dataset.shuffle(buffer_size, seed=seed)
    if spec.num_epochs > 1:
        dataset = dataset.repeat(spec.num_epochs)
    return dataset if spec.max_elements is None else dataset.take(spec.max_elements)
