import sys

import pytest
import tensorflow_federated as tff

import tff_clientdata as cd
from tests.contract.model import examples

BASELINES = tff.simulation.baselines
SPEC = BASELINES.ClientSpec(num_epochs=1, batch_size=4, shuffle_buffer_size=1)
TASKS = {
    "emnist": BASELINES.emnist.create_character_recognition_task,
    "emnist-autoencoder": BASELINES.emnist.create_autoencoder_task,
    "cifar100": BASELINES.cifar100.create_image_classification_task,
    "shakespeare": BASELINES.shakespeare.create_character_prediction_task,
    "stackoverflow-words": BASELINES.stackoverflow.create_word_prediction_task,
    "stackoverflow-tags": BASELINES.stackoverflow.create_tag_prediction_task,
}


@pytest.mark.parametrize("name", ["emnist", "shakespeare", "cifar100", "stackoverflow"])
def test_synthetic_data_has_tffs_ids_sizes_and_spec(name):
    ours, theirs = (getattr(m, name).get_synthetic() for m in (cd, tff.simulation.datasets))
    assert ours.client_ids == theirs.client_ids
    assert ours.element_type_structure == theirs.element_type_structure
    sizes = [len(theirs.create_tf_dataset_for_client(i)) for i in theirs.client_ids]
    assert ours.client_sizes().tolist() == sizes


def test_celeba_has_tffs_names():
    theirs = tff.simulation.datasets.celeba
    assert cd.celeba.ATTRIBUTE_NAMES == theirs.ATTRIBUTE_NAMES
    assert cd.celeba.IMAGE_NAME == theirs.IMAGE_NAME


@pytest.mark.parametrize("name", TASKS)
def test_a_baseline_task_runs_on_our_data(name, monkeypatch):
    module = name.partition("-")[0]
    ours, theirs = getattr(cd, module), getattr(tff.simulation.datasets, module)
    source = sys.modules[theirs.get_synthetic.__module__]
    for function in (n for n in dir(theirs) if n.startswith("get_synthetic")):
        monkeypatch.setattr(source, function, getattr(ours, function))
    datasets = TASKS[name](SPEC, SPEC, use_synthetic_data=True).datasets
    assert isinstance(datasets.train_data, cd.ClientData)

    def batches(dataset):
        # TFF's EMNIST tasks map with `deterministic=False`, which leaves the batches in any order.
        return sorted(examples(dataset), key=repr) if module == "emnist" else examples(dataset)

    data = datasets.train_data.preprocess(datasets.train_preprocess_fn)
    eager = {i: batches(data.create_tf_dataset_for_client(i)) for i in data.client_ids}
    assert all(eager.values())
    assert {i: batches(data.dataset_computation(i)) for i in data.client_ids} == eager
    assert batches(datasets.sample_train_clients(1, random_seed=0)[0]) in eager.values()
    assert examples(datasets.get_centralized_test_data())
    lines = []
    datasets.summary(print_fn=lines.append)
    assert "Federated" in "".join(lines)
