"""The batches of `cd.baselines` beside those of TFF's own tasks, on the same examples."""

import collections
import inspect
import sys

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff

import tff_clientdata as cd
from tests.contract.model import examples

THEIRS = tff.simulation.baselines
WORDS = [f"w{number}" for number in range(40)] + ["é", "c++"]
RNG = np.random.default_rng(0)


def texts(count, separators):
    """Texts with unknown and empty words, of every length around the tasks' limits."""
    words = [*WORDS, "unseen", "other", "漢", ""]
    return [
        "".join(RNG.choice(separators) + word for word in RNG.choice(words, length % 24))[1:]
        for length in range(count)
    ]


def photo(height, width):
    image = RNG.integers(256, size=(height, width, 3), dtype=np.uint8)
    return collections.OrderedDict([("image/decoded", image), ("class", np.array([height]))])


PHOTOS = [photo(*size) for size in [(128, 128), (131, 200), (300, 129), (50, 77), (201, 90)]]
FEATURES = {
    "emnist": {"label": np.arange(23, dtype=np.int32), "pixels": RNG.random((23, 28, 28), "f")},
    "cifar100": {
        "coarse_label": np.zeros(9, np.int64),
        "image": RNG.integers(256, size=(9, 32, 32, 3), dtype=np.uint8)
        * np.tri(9, 1, -1, "B")[..., None, None],
        "label": np.arange(9),
    },
    "shakespeare": {"snippets": [bytes(range(256)), *(b"a" * n for n in (0, 3, 4, 5, 78, 79, 80))]},
    "stackoverflow": {
        "tags": texts(50, ["|"]),
        "title": texts(50, [" "])[::-1],
        "tokens": texts(50, [" "] * 9 + ["\t"]),
    },
}
TASKS = [
    ("emnist", "character_recognition", {}),
    ("emnist", "autoencoder", {}),
    ("cifar100", "image_classification", {}),
    ("cifar100", "image_classification", {"crop_height": 31, "crop_width": 1}),
    ("shakespeare", "character_prediction", {}),
    ("shakespeare", "character_prediction", {"sequence_length": 5}),
    ("stackoverflow", "word_prediction", {"vocab_size": 30}),
    ("stackoverflow", "word_prediction", {"sequence_length": 4, "num_out_of_vocab_buckets": 7}),
    ("stackoverflow", "tag_prediction", {"word_vocab_size": 41, "tag_vocab_size": 9}),
    ("landmark", "landmark_classification", {}),
]


def dataset_of(module):
    if module == "landmark":
        spec = [tf.TensorSpec([None, None, 3], tf.uint8), tf.TensorSpec([1], tf.int64)]
        signature = collections.OrderedDict(zip(PHOTOS[0], spec, strict=True))
        return tf.data.Dataset.from_generator(lambda: PHOTOS, output_signature=signature)
    return tf.data.Dataset.from_tensor_slices(collections.OrderedDict(FEATURES[module]))


@pytest.fixture(autouse=True)
def one_vocabulary(monkeypatch):
    theirs = sys.modules[tff.simulation.datasets.stackoverflow.get_synthetic.__module__]
    for module in (cd.stackoverflow, theirs):
        for name in ("get_synthetic_word_counts", "get_synthetic_tag_counts"):
            monkeypatch.setattr(module, name, lambda: dict.fromkeys(WORDS, 1))


def both(module, name, spec, **options):
    """Our task's datasets, and TFF's."""
    creators = (getattr(getattr(b, module), f"create_{name}_task") for b in (cd.baselines, THEIRS))
    return [create(spec, use_synthetic_data=True, **options).datasets for create in creators]


def batches(preprocess_fn, dataset, is_emnist=False):
    found = examples(preprocess_fn(dataset))
    return sorted(found, key=repr) if is_emnist else found  # TFF gives those in any order.


@pytest.mark.parametrize(("module", "name", "options"), TASKS)
def test_batches_equal_tffs_bit_for_bit(module, name, options):
    ours, theirs = both(module, name, THEIRS.ClientSpec(3, 4, 61, 1), **options)
    assert ours.element_type_structure == theirs.element_type_structure
    assert (ours.validation_data is None) == (theirs.validation_data is None)
    raw, is_emnist = dataset_of(module), module == "emnist"
    for fn in ["eval_preprocess_fn", "train_preprocess_fn"][: 1 if module == "landmark" else 2]:
        got, want = (batches(getattr(own, fn), raw, is_emnist) for own in (ours, theirs))
        assert got and got == want
    if module != "landmark":
        data = ours.train_data.preprocess(ours.train_preprocess_fn)
        first = data.client_ids[0]
        eager = examples(data.create_tf_dataset_for_client(first))
        assert examples(data.dataset_computation(first)) == eager


@pytest.mark.parametrize(("module", "name"), dict.fromkeys(task[:2] for task in TASKS))
def test_tasks_take_tffs_arguments(module, name):
    def arguments(library):
        found = inspect.signature(getattr(getattr(library, module), f"create_{name}_task"))
        return [(p.name, p.default) for p in found.parameters.values() if p.kind != p.KEYWORD_ONLY]

    assert arguments(cd.baselines) == arguments(THEIRS)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("emnist", "character_recognition"),
        ("cifar100", "image_classification"),
        ("shakespeare", "character_prediction"),
        ("stackoverflow", "word_prediction"),
    ],
)
def test_shuffles_equal_tffs_under_a_global_seed(module, name):
    """More examples than a shuffle's buffer holds, so that its default size shows."""
    ours, theirs = both(module, name, THEIRS.ClientSpec(2, 50, 150))
    raw = dataset_of(module).repeat().take(1100)

    def seeded(own):
        tf.random.set_seed(3)
        return batches(own.train_preprocess_fn, raw, module == "emnist")

    try:
        assert seeded(ours) == seeded(theirs)
    finally:
        tf.random.set_seed(None)


def test_random_crops_are_those_that_tff_draws():
    def drawn(own, raw):
        pairs = own.train_preprocess_fn(raw).unbatch().as_numpy_iterator()
        return {hash(x.tobytes()) for x, _ in pairs}

    spec = THEIRS.ClientSpec(200, 50, shuffle_buffer_size=1)
    options = {"crop_height": 31, "crop_width": 31, "distort_train_images": True}
    ours, theirs = both("cifar100", "image_classification", spec, **options)
    raw = dataset_of("cifar100").skip(8)
    assert len(got := drawn(ours, raw)) == 8 and got == drawn(theirs, raw)
    ours, theirs = both("landmark", "landmark_classification", spec)
    for example, count in [(photo(129, 129), 8), (photo(60, 141), 2)]:
        raw = tf.data.Dataset.from_tensors(example)
        assert len(got := drawn(ours, raw)) == count and got == drawn(theirs, raw)


def test_clients_are_sampled_and_special_tokens_numbered_as_in_tff():
    data = cd.TestClientData({str(number): [number] for number in range(30)})
    ours, theirs = (b.BaselineTaskDatasets(data, data) for b in (cd.baselines, THEIRS))
    for replace in (False, True):
        got, want = (own.sample_train_clients(9, replace, 5) for own in (ours, theirs))
        assert [*map(examples, got)] == [*map(examples, want)]
    characters = THEIRS.shakespeare.char_prediction_preprocessing
    assert cd.baselines.shakespeare.get_special_tokens() == characters.get_special_tokens()
    tokens = cd.baselines.stackoverflow.get_special_tokens(10, 3)
    want = THEIRS.stackoverflow.word_prediction_preprocessing.get_special_tokens(10, 3)
    assert tokens == tuple(getattr(want, name) for name in tokens._fields)


def test_batches_of_the_real_shakespeare_file_equal_tffs(real_data):
    data = cd.from_hdf5(real_data / "shakespeare_test.h5")
    ours, theirs = both("shakespeare", "character_prediction", THEIRS.ClientSpec(2, 4, 30, 1))
    pooled = data.create_tf_dataset_from_all_clients(seed=0)
    got, want = (batches(own.eval_preprocess_fn, pooled) for own in (ours, theirs))
    assert len(got) > 100 and got == want
    prepared = data.preprocess(ours.train_preprocess_fn)
    for client_id in data.client_ids[::90]:
        want = batches(theirs.train_preprocess_fn, data.create_tf_dataset_for_client(client_id))
        assert examples(prepared.create_tf_dataset_for_client(client_id)) == want
