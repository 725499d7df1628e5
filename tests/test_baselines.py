"""The baseline tasks without TFF. `tests/tff/test_baselines.py` compares them with TFF's."""

from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

import tff_clientdata as cd
from tff_clientdata.tfdata.purity import fingerprint

B = cd.baselines
IN_ORDER = B.ClientSpec(1, 100, shuffle_buffer_size=1)
TASKS = {
    B.emnist.create_character_recognition_task: ([28, 28, 1], [], "float32", "int32"),
    B.emnist.create_autoencoder_task: ([784], [784], "float32", "float32"),
    B.cifar100.create_image_classification_task: ([24, 24, 3], [], "float32", "int64"),
    B.shakespeare.create_character_prediction_task: ([80], [80], "int64", "int64"),
    B.stackoverflow.create_word_prediction_task: ([20], [20], "int64", "int64"),
    B.landmark.create_landmark_classification_task: ([128, 128, 3], [1], "float32", "int64"),
}


def batches(preprocess_fn, **features):
    data = cd.TestClientData({"a": features}).preprocess(preprocess_fn)
    dataset = data.create_tf_dataset_for_client("a")
    return [(x.tolist(), y.tolist()) for x, y in dataset.as_numpy_iterator()]


@pytest.mark.parametrize("create", TASKS, ids=lambda create: create.__name__)
def test_a_task_gives_batches_of_its_spec(create):
    x_shape, y_shape, x_dtype, y_dtype = TASKS[create]
    spec = tf.TensorSpec([None, *x_shape], x_dtype), tf.TensorSpec([None, *y_shape], y_dtype)
    task = create(B.ClientSpec(3, 2, max_elements=3), use_synthetic_data=True)
    [client] = task.datasets.sample_train_clients(1, random_seed=0)
    pooled = task.datasets.get_centralized_test_data()
    assert (
        task.datasets.element_type_structure == client.element_spec == pooled.element_spec == spec
    )
    assert len(next(iter(client))[0]) == 2
    assert np.array_equal(
        next(iter(pooled))[0], next(iter(task.datasets.get_centralized_test_data()))[0]
    )
    with pytest.raises(AttributeError, match="Build a model"):
        task.model_fn()


@pytest.mark.parametrize("create", [*TASKS, B.stackoverflow.create_tag_prediction_task])
def test_a_tasks_conversion_is_pure_so_that_clients_share_its_trace(create):
    dataset = mock.Mock()
    dataset.batch.return_value = dataset
    create(IN_ORDER, use_synthetic_data=True).datasets.train_preprocess_fn(dataset)
    assert fingerprint(dataset.map.call_args.args[0], is_strict=True) is not None


def test_max_elements_counts_over_all_epochs_and_batches_run_across_them():
    fn = B.emnist.create_character_recognition_preprocess_fn(B.ClientSpec(3, 2, 5, 1))
    got = batches(fn, pixels=np.ones((3, 28, 28), np.float32), label=np.arange(3))
    assert [y for _, y in got] == [[0, 1], [2, 0], [1]]


def test_snippets_are_cut_into_pieces_that_do_not_span_them():
    [(x, y)] = batches(B.shakespeare.create_preprocess_fn(IN_ORDER, 3), snippets=["dhé", "", "l\r"])
    assert x == [[88, 1, 2], [87, 89, 0], [88, 89, 0], [88, 3, 86]]
    assert y == [[1, 2, 87], [89, 0, 0], [89, 0, 0], [3, 86, 89]]


def test_a_post_ends_only_if_it_has_room():
    fn = B.stackoverflow.create_word_prediction_preprocess_fn(IN_ORDER, ["a", "b"], 3)
    [(x, y)] = batches(fn, tokens=["b", "a zz", "a b a", "b b b a"])
    assert x == [[4, 2, 5], [4, 1, 3], [4, 1, 2], [4, 2, 2]]
    assert y == [[2, 5, 0], [1, 3, 5], [1, 2, 1], [2, 2, 2]]


def test_tags_are_predicted_from_the_shares_of_known_words():
    fn = B.stackoverflow.create_tag_prediction_preprocess_fn(IN_ORDER, ["a", "b"], ["c", "c++"])
    [(x, y)] = batches(fn, tokens=["a  zz\ta", ""], title=["b a", "zz"], tags=["go|c++", ""])
    assert (x, y) == ([[0.75, 0.25], [0, 0]], [[0, 1], [0, 0]])
    task = B.stackoverflow.create_tag_prediction_task(IN_ORDER, None, 7, 5, None, True)
    assert [own.shape[1] for own in task.datasets.element_type_structure] == [7, 5]
    task.datasets.summary((lines := []).append)
    assert lines[3].split() == ["Validation", "Federated", "3"]


def test_training_crops_reach_every_place_both_ways_and_follow_their_seed():
    rows, columns = np.indices((129, 130))
    image = np.stack([rows, columns, rows], -1).astype(np.uint8)[None]

    def corners(seed):
        fn = B.landmark.create_preprocess_fn(B.ClientSpec(150, 150), True, debug_seed=seed)
        [(x, _)] = fn(tf.data.Dataset.from_tensor_slices({"image/decoded": image, "class": [[0]]}))
        return np.rint((x.numpy()[:, 0, 0, :2] + 1) * 127.5).tolist()

    assert set(map(tuple, corners(0))) == {(r, c) for r in (0, 1) for c in (0, 1, 2, 127, 128, 129)}
    assert corners(0) == corners(0) != corners(1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: B.ClientSpec(0, 1), "num_epochs"),
        (lambda: B.ClientSpec(1, 2.5), "batch_size"),
        (lambda: B.ClientSpec(1, 1, max_elements=-1), "max_elements"),
        (lambda: B.emnist.create_autoencoder_task({"batch_size": 2}), "train_client_spec"),
        (lambda: B.emnist.create_character_recognition_task(IN_ORDER, None, "mlp"), "model_id"),
        (lambda: B.cifar100.create_image_classification_task(IN_ORDER, crop_width=33), "width"),
        (lambda: B.cifar100.create_preprocess_fn(IN_ORDER, (24, 24)), "crop_shape"),
        (lambda: B.shakespeare.create_character_prediction_task(IN_ORDER, None, 0), "sequence_len"),
        (lambda: B.stackoverflow.create_word_prediction_preprocess_fn(IN_ORDER, []), "vocab"),
        (lambda: B.stackoverflow.create_word_prediction_preprocess_fn(IN_ORDER, ["a"] * 2), "once"),
    ],
)
def test_bad_arguments_are_refused_before_any_download(call, message, monkeypatch):
    for module in (cd.emnist, cd.cifar100, cd.shakespeare):
        monkeypatch.delattr(module, "load_data")
    with pytest.raises(cd.InputError, match=message):
        call()
